"""A tokenizer as llama.cpp reads it. It splits text by a named rule, so only tokenizers that follow one are taken."""

import json
from collections.abc import Mapping
from typing import Any

from gguf import GGUFWriter, TokenType

from etude.core.messages import Message
from etude.export.usage import Unconvertible
from etude.models.chat import ChatFormat

_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_NEVER_MERGED = -1e9


def add_vocabulary(writer: GGUFWriter, chat: ChatFormat, size: int) -> None:
    """Raises Unconvertible, naming what is in the way."""
    tokenizer = chat.tokenizer
    backend = getattr(tokenizer, "backend_tokenizer", None)
    described = json.loads(backend.to_str()) if backend else {"model": {}}
    if described["model"].get("type") != "BPE":
        raise Unconvertible("a tokenizer that is not BPE")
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
        writer.add_add_space_prefix(tokenizer.tokenize(f"{by_id[chat.end_of_turn]}a")[1].startswith("▁"))
        raw = {f"<0x{byte:02X}>" for byte in range(256)}
        types = [TokenType.BYTE if token in raw else kind for token, kind in zip(tokens, types, strict=False)]
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_rule(described))
        writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_token_list(tokens)
    writer.add_token_types(types[:size])
    _add_chat(writer, tokenizer, chat)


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
    raise Unconvertible("a tokenizer that splits text in a way of its own")


def _add_chat(writer: GGUFWriter, tokenizer: Any, chat: ChatFormat) -> None:
    start = chat.end_of_turn if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    writer.add_bos_token_id(start)
    writer.add_eos_token_id(chat.end_of_turn if tokenizer.eos_token_id is None else tokenizer.eos_token_id)
    writer.add_eot_token_id(chat.end_of_turn)
    if tokenizer.unk_token_id is not None:
        writer.add_unk_token_id(tokenizer.unk_token_id)
    # Etude sends what the template writes and nothing more.
    writer.add_add_bos_token(tokenizer.encode("a")[0] == chat.prompt([Message("user", "a")])[0] == start)
    writer.add_add_eos_token(False)
    writer.add_chat_template(chat.template)
