"""Each kind of tokenizer and of Llama must give in llama.cpp the tokens and probabilities that it gives here."""

import json
import shutil

import pytest
import torch
from gguf import GGUFReader
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, GenerationConfig, LlamaConfig, PreTrainedTokenizerFast

from etude import Message
from etude.export.gguf import _LLAMA_3
from etude.models.chat import ChatFormat
from tests.llama_server import llama_server
from tests.projects import etude, questions, write_project
from tests.tiny import CHATML

TEXT = "It's 12345 o'clock:  SELECT name, COUNT(*) FROM cafés WHERE price > 10.50;\n\n\tThe rain in Spain stays. "
SPECIAL = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>"]
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False)
WHOLE = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
SCALED = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
KINDS = {
    "gpt-2": ([BYTES], {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "smollm": ([pre_tokenizers.Digits(individual_digits=True), BYTES], {"tie_word_embeddings": True}),
    "llama 3": (
        [pre_tokenizers.Split(Regex(_LLAMA_3), "isolated"), WHOLE],
        {"rope_parameters": SCALED | {"rope_theta": 500.0, "original_max_position_embeddings": 32}},
    ),
    "llama 2": (None, {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}),
}


def trained(splitters):
    """Without splitters, in SentencePiece's manner."""
    tokenizer, alphabet = Tokenizer(models.BPE(byte_fallback=not splitters)), BYTES.alphabet() if splitters else []
    spaces = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters) if splitters else spaces
    tokenizer.decoder = decoders.ByteLevel() if splitters else decoders.ByteFallback()
    options = {"vocab_size": len(alphabet) + 90, "special_tokens": SPECIAL, "initial_alphabet": alphabet}
    tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(show_progress=False, **options))
    described = json.loads(tokenizer.to_str())
    vocabulary = described["model"]["vocab"]
    vocabulary |= {} if splitters else {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    template = "{{ bos_token }}" + CHATML
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(described)), chat_template=template, **names
    )


def project(folder, splitters, shape):
    tokenizer = trained(splitters)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(vocab_size=len(tokenizer) + 3, num_hidden_layers=2, **sizes, **shape)
    ).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2 if parameter.ndim > 1 else 1)
    model.save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    write_project(folder, questions(), model={"name": "base"})
    return model, tokenizer


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
@pytest.mark.parametrize("kind", KINDS)
def test_llama_server_reads_and_predicts_as_the_model_does(tmp_path, kind):
    model, tokenizer = project(tmp_path, *KINDS[kind])
    [command] = etude(tmp_path, "policy", "export", tmp_path / "out", "--format", "gguf")["commands"]["llama.cpp"]
    text = f"{TEXT}In Spain's cafes 東京 2345"
    ids = list(ChatFormat(tokenizer).prompt([Message("user", text)]))
    with llama_server(command, tmp_path / "out") as server:
        prompt = server.post("/apply-template", json={"messages": [{"role": "user", "content": text}]}).json()["prompt"]
        assert server.post("/tokenize", json={"content": prompt, "add_special": True}).json()["tokens"] == ids
        expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
        # A token that is whole text, since the server says nothing of half a character.
        request = {
            "prompt": ids,
            "n_predict": 1,
            "n_probs": 5,
            "logit_bias": [[tokenizer.convert_tokens_to_ids("a"), 99]],
        }
        top = server.post("/completion", json=request).json()["completion_probabilities"][0]["top_logprobs"]
    assert top[0]["id"] == expected.argmax()
    assert [one["logprob"] for one in top] == pytest.approx([expected[one["id"]].item() for one in top], abs=0.05)


def test_a_tokenizer_that_llama_cpp_would_get_wrong_is_refused(tmp_path):
    project(tmp_path, [pre_tokenizers.Punctuation(), BYTES], {})
    error = etude(tmp_path, "policy", "export", tmp_path / "out", "--format", "gguf", status=2)["error"]
    assert ("splits text" in error, "convert_hf_to_gguf.py" in error) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_file_passes_its_check_and_holds_every_stop_token(tmp_path, kind):
    project(tmp_path, *KINDS[kind])
    GenerationConfig(eos_token_id=[1, 2, 3]).save_pretrained(tmp_path / "base")
    check = etude(tmp_path, "policy", "export", tmp_path / "out", "--format", "gguf")["check"]
    assert (check["against"], check["replies"], "llama.cpp was not run" in check["scope"]) == ("policy", 1, True)
    fields = GGUFReader(tmp_path / "out" / "model.gguf").fields
    keys = ("eos_token_ids", "eos_token_id", "eom_token_id")
    assert [fields[f"tokenizer.ggml.{key}"].contents() for key in keys] == [[1, 2, 3], 3, 1]
