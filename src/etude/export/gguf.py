"""One GGUF file in 16 bits, for the Llama architecture."""

from __future__ import annotations

import copy
import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.export.source import Source
from etude.export.usage import CHAT_TEMPLATE, GGUF, NAME, OLLAMA, Usage, llama_server
from etude.files.writing import saving, write_text
from etude.models.loading import load_model

if TYPE_CHECKING:
    from gguf import GGUFWriter
    from torch import Tensor

_ROPES = ("default", "linear", "llama3")  # those that only divide each frequency by a constant
_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_NEVER_MERGED = -1e9
_STOP_IDS = "tokenizer.ggml.eos_token_ids"


def write(source: Source, folder: Path) -> Usage:
    import gguf
    import numpy as np

    with saving(folder.parent), closing(gguf.GGUFWriter(folder / GGUF, "llama")) as writer:
        _add_shape(writer, source.outline.config)
        _add_vocabulary(writer, source)
        _add_chat(writer, source)
        writer.add_name(NAME)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        for name, tensor in _tensors(load_model(source.checkpoint)):
            writer.add_tensor(name, tensor.numpy().astype(np.float16 if tensor.ndim > 1 else np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    write_text(folder / CHAT_TEMPLATE, source.template)
    return Usage(
        what="the whole model as one GGUF file in 16 bits, which `llama-quantize` can make smaller",
        library="gguf",
        vllm=[
            "pip install vllm-gguf-plugin",
            f"vllm serve ./{GGUF} --tokenizer {shlex.quote(source.checkpoint.location)} --served-model-name {NAME} "
            f"--chat-template {CHAT_TEMPLATE}",
        ],
        ollama=OLLAMA,
        llama_cpp=[llama_server(GGUF)],
        weights=f"./{GGUF}",
    )


def read(source: Source, folder: Path, _options: dict[str, Any]) -> tuple[Any, Any]:
    """With the base model's tokenizer and configuration: transformers reads neither from the file as llama.cpp does."""
    from gguf import GGUFReader
    from transformers import AutoModelForCausalLM, GenerationConfig

    fields, tokenizer = GGUFReader(folder / GGUF).fields, copy.copy(source.chat.tokenizer)
    tokenizer.chat_template, ends = fields["tokenizer.chat_template"].contents(), fields[_STOP_IDS].contents()
    model = AutoModelForCausalLM.from_pretrained(folder, gguf_file=GGUF, config=source.outline.config, dtype="float32")
    model.generation_config = GenerationConfig(eos_token_id=ends, pad_token_id=ends[0])
    return model, tokenizer


def _add_shape(writer: GGUFWriter, config: Any) -> None:
    if config.model_type != "llama":
        raise _unconvertible(f"the architecture {config.model_type}")
    if (rope := config.rope_parameters.get("rope_type", "default")) not in _ROPES:
        raise _unconvertible(f"{rope} position scaling")
    if config.hidden_act != "silu" or getattr(config, "quantization_config", None):
        raise _unconvertible("quantised weights" if config.hidden_act == "silu" else "another activation")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _tensors(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Output weights that are tied to the embeddings are left out, and llama.cpp then ties them too."""
    import gguf
    import torch

    config, size = model.config, model.config.head_dim
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = parameter.detach()
        if ".q_proj." in name or ".k_proj." in name:  # transformers rotates a head's two halves, llama.cpp neighbours
            tensor = tensor.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        yield str(names.get_name(name, try_suffixes=(".weight", ".bias"))), tensor
    if config.rope_parameters.get("rope_type", "default") != "default":
        unscaled = config.rope_parameters["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        yield "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq


def _add_vocabulary(writer: GGUFWriter, source: Source) -> None:
    """llama.cpp splits text by a named rule, so only tokenizers that follow one are taken."""
    from gguf import TokenType

    tokenizer, size = source.chat.tokenizer, source.outline.config.vocab_size
    backend = getattr(tokenizer, "backend_tokenizer", None)
    described = json.loads(backend.to_str()) if backend else {"model": {}}
    if described["model"].get("type") != "BPE":
        raise _unconvertible("a tokenizer that is not BPE")
    by_id = {id: token for token, id in tokenizer.get_vocab().items()}
    tokens = [by_id.get(id, f"[PAD{id}]") for id in range(size)]
    types = [TokenType.NORMAL if id in by_id else TokenType.UNUSED for id in range(size)]
    for id, added in tokenizer.added_tokens_decoder.items():
        types[id : id + 1] = [TokenType.CONTROL if added.special else TokenType.USER_DEFINED]

    merges = described["model"]["merges"]
    if described["model"]["byte_fallback"]:
        writer.add_tokenizer_model("llama")
        # llama.cpp joins the neighbours whose union has the best score, which is that of its earliest merge.
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks[token]) if token in ranks else _NEVER_MERGED for token in tokens])
        writer.add_add_space_prefix(tokenizer.tokenize(f"{by_id[source.chat.end_of_turn]}a")[1].startswith("▁"))
        raw = {f"<0x{byte:02X}>" for byte in range(256)}
        types = [TokenType.BYTE if token in raw else kind for token, kind in zip(tokens, types, strict=False)]
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_rule(described))
        writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_token_list(tokens)
    writer.add_token_types(types[:size])


def _rule(described: Mapping[str, Any]) -> str:
    splitter = described["pre_tokenizer"] or {}
    normalised = described["normalizer"] not in (None, {"type": "Sequence", "normalizers": []})
    match None if normalised else splitter.get("pretokenizers", [splitter]):
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
            return "gpt-2"
        case [{"individual_digits": True}, {"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
            return "smollm"
        case [{"pattern": {"Regex": pattern}}, {"type": "ByteLevel", "use_regex": False}] if pattern == _LLAMA_3:
            return "llama-bpe"
    raise _unconvertible("a tokenizer that splits text in a way of its own")


def _add_chat(writer: GGUFWriter, source: Source) -> None:
    tokenizer, chat = source.chat.tokenizer, source.chat
    start = chat.end_of_turn if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    writer.add_bos_token_id(start)
    end = chat.end_of_turn if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    writer.add_eos_token_id(end)
    writer.add_eot_token_id(chat.end_of_turn)
    # Ollama reads the list. llama.cpp has one more key, and knows the usual names of other stop tokens.
    writer.add_array(_STOP_IDS, sorted(source.stop_ids))
    if further := source.stop_ids - {end, chat.end_of_turn}:
        writer.add_eom_token_id(min(further))
    if tokenizer.unk_token_id is not None:
        writer.add_unk_token_id(tokenizer.unk_token_id)
    # Etude sends what the template writes and nothing more.
    writer.add_add_bos_token(tokenizer.encode("a")[0] == chat.prompt([Message("user", "a")])[0] == start)
    writer.add_add_eos_token(False)
    writer.add_chat_template(source.template)


def _unconvertible(what: str) -> InputError:
    return InputError(
        f"Etude writes GGUF for the Llama architecture, and this model has {what}. Export it with "
        "--format merged, and run llama.cpp's convert_hf_to_gguf.py on that folder"
    )
