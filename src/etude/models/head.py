"""A classifier on a text encoder, which answers in place of a language model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit, softmax

from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.core.words import label_list
from etude.models.encoder import BatchedEncoder, Encoder, Vectors, question_of
from etude.models.faults import RefusedError

_LABELS, _WEIGHTS = "head.json", "head.safetensors"


@dataclass(frozen=True, slots=True)
class Head:
    """Its logits are calibrated: for a softmax over the labels or, with `several`, for a sigmoid on each."""

    encoder: Encoder
    labels: Sequence[str]
    several: bool
    weight: Vectors
    """Labels, features."""
    bias: Vectors

    @classmethod
    def load(cls, folder: Path) -> Self:
        about, arrays = json.loads((folder / _LABELS).read_bytes()), load_file(folder / _WEIGHTS)
        return cls(Encoder.load(folder), about["labels"], about["several"], arrays["weight"], arrays["bias"])

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        (folder / _LABELS).write_text(json.dumps({"labels": self.labels, "several": self.several}), encoding="utf-8")
        arrays = {"weight": self.weight, "bias": self.bias}
        save_file({name: np.ascontiguousarray(one, np.float32) for name, one in arrays.items()}, folder / _WEIGHTS)

    def logits(self, vector: Vectors) -> Vectors:
        return self.weight @ vector + self.bias

    def answer(self, logits: Vectors) -> tuple[str, float]:
        """The reply, and the chance that it is wholly right."""
        if not self.several:
            return self.labels[int(logits.argmax())], float(softmax(logits).max())
        chosen = [label for label, logit in zip(self.labels, logits, strict=True) if logit > 0]
        return label_list(chosen), float(expit(np.abs(logits)).prod())


class HeadModel:
    capacity = 256

    def __init__(self, head: Head) -> None:
        self._head, self._encoder = head, BatchedEncoder(head.encoder)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        if not (question := question_of(messages)).strip():
            raise RefusedError("this policy is a classifier, and the request has no user's text to classify")
        reply, confidence = self._head.answer(self._head.logits(await self._encoder.embed(question)))
        return [Completion(Message("assistant", reply), confidence=confidence)] * len(seeds)
