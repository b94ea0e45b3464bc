"""GGUF files, through llama.cpp."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from etude.core.errors import InputError
from etude.models.loading import reading
from etude.models.networks.loading import Loaded, Weights
from etude.models.networks.passes import (
    Array,
    Ids,
    Output,
    Pass,
    Vocabulary,
    chat_messages,
    common_prefix,
    shared_prefixes,
)
from etude.models.networks.sources import Source, extra

_WINDOW = 4096
"""Unless the entry says otherwise, since llama.cpp sets aside the KV cache for a whole window."""
_GPU_LAYERS = -1  # all


def gguf_path(source: Source, file: str | None) -> Path:
    if file:
        return source.file(file)
    if source.on_hub or not Path(source.location).is_file():
        raise InputError(f'{source.location} is not a GGUF file. Give the path of one, or name it in "gguf_file"')
    return Path(source.location)


def gguf_metadata(path: Path) -> dict[str, Any]:
    """Read without the weights. GGUF has no tables, so a value may be JSON in a string."""
    with reading(path):
        metadata = dict(extra("llama_cpp", "gguf").Llama(str(path), vocab_only=True, verbose=False).metadata)
    for key, text in metadata.items():
        with suppress(ValueError):
            metadata[key] = json.loads(text)
    return metadata


def load_gguf(weights: Weights, file: str | None) -> Loaded:
    if weights.adapter:
        raise InputError("the llama backend takes no adapter. Merge it into the GGUF file")
    path, window, library = gguf_path(weights.source, file), weights.window or _WINDOW, extra("llama_cpp", "gguf")
    with reading(path):
        layers = 0 if weights.device == "cpu" else _GPU_LAYERS
        llama = library.Llama(str(path), n_ctx=window, n_gpu_layers=layers, verbose=False)
        trained = library.llama_model_n_ctx_train(llama.model)
        loaded = Loaded(_Network(library, llama), _Vocabulary(library, llama), window, path.stat().st_size)
    return loaded if weights.window else replace(loaded, window=min(window, trained))


class _Network:
    """Passes run in sorted order, and each keeps what it has in common with the last in the KV cache."""

    def __init__(self, library: Any, llama: Any) -> None:
        self._library, self._llama = library, llama
        self._cached: Ids = ()

    def run(self, passes: Sequence[Pass]) -> list[Output]:
        values = {one: self._read(one) for one in sorted(set(passes), key=lambda one: one.ids + one.continuation)}
        return [Output(values[one], len(one)) for one in passes]

    def shared(self, passes: Sequence[Pass]) -> int:
        return shared_prefixes(one.ids + one.continuation for one in passes)

    def _read(self, one: Pass) -> Array:
        if one.labels:
            return self._logits_after(one.ids)[list(one.labels)]
        steps = enumerate(one.continuation)
        return np.array(
            [log_softmax(self._logits_after(one.ids + one.continuation[:at]))[token] for at, token in steps]
        )

    def _logits_after(self, ids: Ids) -> Array:
        kept, self._cached = common_prefix(self._cached, ids[:-1]), ()
        self._llama.n_tokens = kept  # `eval` drops the rest of the cache
        self._llama.eval(ids[kept:])
        self._cached = ids
        logits = self._library.llama_get_logits_ith(self._llama.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._llama.n_vocab(),)).astype(float)


class _Vocabulary(Vocabulary):
    def __init__(self, library: Any, llama: Any) -> None:
        vocabulary = library.llama_model_get_vocab(llama.model)
        marked = library.LLAMA_TOKEN_ATTR_CONTROL | library.LLAMA_TOKEN_ATTR_USER_DEFINED
        special = (
            token for token in range(llama.n_vocab()) if library.llama_vocab_get_attr(vocabulary, token) & marked
        )
        names = {token: library.llama_vocab_get_text(vocabulary, token).decode(errors="replace") for token in special}
        super().__init__(name for name in names.values() if name.strip())
        self._llama, self._formatter = llama, None
        if template := llama.metadata.get("tokenizer.chat_template"):
            self._formatter = extra("llama_cpp.llama_chat_format", "gguf").Jinja2ChatFormatter(
                "{% set enable_thinking = false %}" + template,
                eos_token=names.get(llama.token_eos(), ""),
                bos_token=names.get(llama.token_bos(), ""),
            )

    def encode(self, text: str, *, framed: bool = False) -> Ids:
        return tuple(self._llama.tokenize(text.encode(), add_bos=framed, special=True))

    def chat(self, *turns: str) -> str | None:
        return str(self._formatter(messages=chat_messages(turns)).prompt) if self._formatter else None
