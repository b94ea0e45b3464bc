"""The model to train, with a tokenizer that has the markers, and documents as a stream of its tokens."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from etude.files.writing import saving
from etude.logs.documents import END, NAMES, Markers
from etude.models.loading import Checkpoint, load_model, load_tokenizer
from etude.train.pretrain.settings import Size

_TOKENIZER_BYTES = 100 * 2**20
_AT_ONCE = 64
_HEAD = 64


def new_model(corpus: Path, size: Size, context: int, markers: Markers) -> tuple[Any, Any]:
    tokenizer = _train_tokenizer(corpus, size.vocabulary, markers)
    config: Any = LlamaConfig.from_dict(
        {
            "vocab_size": len(tokenizer),
            "hidden_size": size.width,
            "intermediate_size": size.feed_forward,
            "num_hidden_layers": size.layers,
            "num_attention_heads": size.width // _HEAD,
            "max_position_embeddings": context,
            "tie_word_embeddings": True,
        }
    )
    return _for_chat(LlamaForCausalLM(config), tokenizer, markers)


def earlier_model(folder: Path, context: int | None, markers: Markers) -> tuple[Any, Any]:
    checkpoint = Checkpoint(str(folder), device="cpu")  # which keeps it in float32; the trainer moves it
    model, tokenizer = load_model(checkpoint), load_tokenizer(checkpoint)
    tokenizer.add_tokens([END, *markers.tokens], special_tokens=True)
    if len(tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(tokenizer))
    model.config.max_position_embeddings = context or model.config.max_position_embeddings
    return _for_chat(model, tokenizer, markers)


def documents(path: Path) -> Iterator[str]:
    with path.open("rb") as lines:
        yield from (orjson.loads(line)["doc"] for line in lines)


def pack(texts: Iterable[str], tokenizer: Any, path: Path) -> NDArray[np.uint32]:
    """`<|endoftext|>`, then every document with another after it. The stream stays on disk."""
    end, texts = tokenizer.convert_tokens_to_ids(END), iter(texts)
    with saving(path.parent), path.open("wb") as file:
        file.write(np.uint32(end).tobytes())
        while batch := list(islice(texts, _AT_ONCE)):
            for encoded in tokenizer.backend_tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                file.write(np.array([*encoded.ids, end], np.uint32).tobytes())
    return np.memmap(path, np.uint32, "r")


def _train_tokenizer(path: Path, vocabulary: int, markers: Markers) -> Any:
    """Byte-level BPE, from an even sample of a large corpus. It holds both schemes' markers, to serve either."""
    special = list(dict.fromkeys([END, *markers.tokens, *(t for name in NAMES for t in Markers.of(name, {}).tokens)]))
    sample = islice(documents(path), 0, None, path.stat().st_size // _TOKENIZER_BYTES + 1)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary, min_frequency=2, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    marker = re.compile("|".join(map(re.escape, special)))  # the trainer would spend merges on their letters
    tokenizer.train_from_iterator((text for document in sample for text in marker.split(document)), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END, bos_token=END, pad_token=END)


def _for_chat(model: Any, tokenizer: Any, markers: Markers) -> tuple[Any, Any]:
    """No token closes a reply in the documents, so sampling stops at whatever marker opens the next turn."""
    tokenizer.chat_template, tokenizer.eos_token = markers.chat_template(), END
    tokenizer.model_max_length = model.config.max_position_embeddings
    end, stops = tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(list(markers.after_a_reply))
    model.config.bos_token_id = model.config.eos_token_id = end
    model.generation_config = GenerationConfig(bos_token_id=end, eos_token_id=stops, pad_token_id=end)
    return model, tokenizer
