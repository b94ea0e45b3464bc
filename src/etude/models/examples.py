"""An index of verified train rows, and a model that is shown the nearest ones before each question."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from etude.core.messages import Message, ToolSpec, from_chat, to_chat
from etude.core.sampling import Completion, Decoding, Model
from etude.core.tasks import GROUP_ASKED, wording
from etude.models.encoder import BatchedEncoder, Encoder, Vectors, question_of
from etude.models.tool_tags import spell_unanswered

ROWS, VECTORS = "examples.jsonl", "vectors.safetensors"
NEAREST = 5
MOST_CHARACTERS = 4000
"""Of the examples before one question."""


@dataclass(frozen=True, slots=True)
class Example:
    messages: tuple[Message, ...]
    """A request without its system text, and the turns that answered it."""
    group: str

    @property
    def size(self) -> int:
        return sum(len(one.text) + sum(len(call.arguments) for call in one.tool_calls) for one in self.messages)


class Index:
    def __init__(self, encoder: Encoder, examples: Sequence[Example], vectors: Vectors) -> None:
        self.encoder, self.examples, self.vectors = encoder, examples, vectors
        self._groups = np.array([one.group for one in examples])
        self._asking: defaultdict[str, list[str]] = defaultdict(list)
        for one in examples:
            self._asking[wording([question_of(one.messages)])].append(one.group)

    @classmethod
    def load(cls, folder: Path) -> Self:
        rows = map(json.loads, (folder / ROWS).read_bytes().splitlines())
        examples = [Example(tuple(map(from_chat, row["messages"])), row["group"]) for row in rows]
        return cls(Encoder.load(folder), examples, load_file(folder / VECTORS)["vectors"])

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        rows = ({"messages": [*map(to_chat, one.messages)], "group": one.group} for one in self.examples)
        (folder / ROWS).write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
        save_file({"vectors": self.vectors}, folder / VECTORS)

    def nearest(self, question: str, vector: Vectors, group: str) -> list[Example]:
        """The nearest last. None is of this group, nor of one that has the very question."""
        likeness = self.vectors @ vector
        likeness[np.isin(self._groups, [group, *self._asking.get(wording([question]), [])])] = -np.inf
        found, room = [], MOST_CHARACTERS
        for at in np.argsort(-likeness, kind="stable")[:NEAREST]:
            if np.isfinite(likeness[at]) and (example := self.examples[at]).size <= room:
                found.append(example)
                room -= example.size
        return found[::-1]


class ModelWithExamples:
    """They follow the system text as earlier turns, in place of any worked examples of a skill."""

    def __init__(self, model: Model, index: Index) -> None:
        self._model, self._index, self._encoder = model, index, BatchedEncoder(index.encoder)

    @property
    def capacity(self) -> int:
        return self._model.capacity

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        start = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
        sent = tuple(messages)
        if not any(message.speaker == "system" for message in messages[start:]):  # a retry has them already
            question = question_of(messages)
            nearest = self._index.nearest(question, await self._encoder.embed(question), GROUP_ASKED.get())
            shown = (replace(turn, speaker="system") for one in nearest for turn in spell_unanswered(one.messages))
            sent = (*messages[:start], *shown, *messages[start:])
        return [replace(one, sent=one.sent or sent) for one in await self._model.sample(sent, tools, decoding, seeds)]
