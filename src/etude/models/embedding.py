"""Sentence embeddings. The model's own files say how it pools, and which prefixes it wants."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etude.models.loading import Checkpoint, check_tokenizer, loading, pick_device

_loading_one = threading.Lock()


@dataclass(frozen=True, slots=True)
class EmbeddingModel:
    name: str
    """A hub id, or an absolute folder."""
    revision: str | None = None


class Embedder:
    """Vectors have length one. Text past the model's window is ignored."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        with loading(checkpoint) as options:
            import torch
            from sentence_transformers import SentenceTransformer

            device, exact = pick_device(checkpoint.device), {"dtype": torch.float32}
            self.model: Any = SentenceTransformer(checkpoint.location, device=device, model_kwargs=exact, **options)
            if hasattr(self.model.tokenizer, "added_tokens_decoder"):  # static embeddings have another kind
                check_tokenizer(self.model.tokenizer)
        self._turn = threading.Lock()  # a tokenizer cannot be shared between threads

    def texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """For texts of one kind, which are compared with each other."""
        with self._turn:
            return np.asarray(self.model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False))

    def documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with self._turn:
            return np.asarray(self.model.encode_document(texts, normalize_embeddings=True, show_progress_bar=False))

    def query(self, text: str) -> NDArray[np.float32]:
        with self._turn:
            return np.asarray(self.model.encode_query(text, normalize_embeddings=True, show_progress_bar=False))


def embedder(model: EmbeddingModel) -> Embedder:
    """It is loaded once, however many threads ask."""
    with _loading_one:
        return _load(model)


@lru_cache(maxsize=4)
def _load(model: EmbeddingModel) -> Embedder:
    return Embedder(Checkpoint(model.name, model.revision))
