"""A request as a vector, for a head and for an index of examples."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from etude.core.errors import AttemptError, EtudeError
from etude.core.messages import Message
from etude.models.embedding import EmbeddingModel, embedder

Vectors = NDArray[np.float32]

_FILE, _WEIGHTS = "encoder.json", "encoder"
_GATHER_SECONDS = 0.002


def question_of(messages: Sequence[Message]) -> str:
    """What the person said: the newest message first, since an encoder reads only the start of a long text."""
    return "\n".join(message.text for message in reversed(messages) if message.speaker == "human")


@dataclass(frozen=True, slots=True)
class Encoder:
    model: EmbeddingModel
    prefix: str = ""
    """What all train questions began with. It says nothing, and would crowd out the rest."""
    suffix: str = ""

    @classmethod
    def of(cls, model: EmbeddingModel, questions: Sequence[str]) -> Self:
        prefix = _shared_start(questions)
        return cls(model, prefix, _shared_start([one[len(prefix) :][::-1] for one in questions])[::-1])

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        encoder = TypeAdapter(Encoder).validate_json((folder / _FILE).read_bytes())
        own = encoder.model.name == _WEIGHTS
        return replace(encoder, model=EmbeddingModel(str(folder / _WEIGHTS))) if own else encoder

    def save(self, folder: Path) -> None:
        """Weights that are not on the hub go with it."""
        stored = self
        if Path(self.model.name).is_absolute():
            shutil.copytree(self.model.name, folder / _WEIGHTS, ignore=shutil.ignore_patterns(".*"))
            stored = replace(self, model=EmbeddingModel(_WEIGHTS))
        (folder / _FILE).write_bytes(TypeAdapter(Encoder).dump_json(stored, indent=2))

    def text(self, question: str) -> str:
        return question.removeprefix(self.prefix).removesuffix(self.suffix).encode(errors="replace").decode()

    def embed(self, questions: Sequence[str]) -> Vectors:
        return embedder(self.model).texts([self.text(question) for question in questions])


class BatchedEncoder:
    """Questions that arrive together are embedded together. For one event loop."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._waiting: list[tuple[str, asyncio.Future[Vectors]]] = []
        self._worker: asyncio.Task[None] | None = None
        embedder(encoder.model)  # so that an encoder that cannot be had stops the run, and is no error of an attempt

    async def embed(self, question: str) -> Vectors:
        done: asyncio.Future[Vectors] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await done

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)
            batch, self._waiting = self._waiting, []
            try:
                vectors = await asyncio.to_thread(self._encoder.embed, [question for question, _ in batch])
            except Exception as error:
                failure = error if isinstance(error, EtudeError) else AttemptError(f"embedding failed: {error!r}")
                for done in (done for _, done in batch if not done.done()):
                    done.set_exception(failure)
            else:
                for (_, done), vector in zip(batch, vectors, strict=True):
                    if not done.done():
                        done.set_result(vector)


def _shared_start(texts: Sequence[str]) -> str:
    """In whole words."""
    start = os.path.commonprefix(list(texts))  # noqa: RUF071
    return start[: max(start.rfind(" "), start.rfind("\n")) + 1] if len(set(texts)) > 1 else ""
