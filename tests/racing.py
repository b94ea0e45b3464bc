"""Labelled rows for a race, a server that reads examples, and an encoder that needs no download."""

import json
import random

from tests.projects import served, write_project

TOPICS = {"cards": "card pin chip", "loans": "loan rate debt", "travel": "visa trip hotel"}
FILLER = [f"w{number}" for number in range(60)]


def save_encoder(folder):
    """A BERT with random weights, under which texts that share words are alike."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", *" ".join(TOPICS.values()).split(), *FILLER]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=64, **shape))
    model.embeddings.word_embeddings.weight.data.normal_()
    model.embeddings.word_embeddings.weight.data[-len(FILLER) :] *= 0.01
    model.save_pretrained(folder)
    return folder


def message(topics, dice):
    words = [word for topic in topics for word in dice.sample(TOPICS[topic].split(), 2)]
    return " ".join([*dice.sample(FILLER, 3), *words])


def tickets(train=60, dev=30, test=9, seed=0):
    dice, topics = random.Random(seed), list(TOPICS)
    return [
        {"id": f"{split}-{at}", "prompt": message([topics[at % 3]], dice), "reference": topics[at % 3]}
        | {"split": split, "group": f"{split}-{at}"}
        for split, size in {"train": train, "dev": dev, "test": test}.items()
        for at in range(size)
    ]


def imitate(body):
    """Answers as the last example does. Without one it rambles, or gives the first label that it is held to."""
    if shown := [one["content"] for one in body["messages"] if one["role"] == "assistant"]:
        return shown[-1]
    return json.dumps({"answer": next(iter(TOPICS))}) if "response_format" in body else "I cannot say."


def race_project(folder, server, encoder, rows=None, match="choice", **train):
    tables = {"tasks": {"choices": list(TOPICS)}, "env": {"match": match}, "model": served(server)}
    return write_project(folder, rows or tickets(), train={"method": "auto", "encoder": str(encoder)} | train, **tables)
