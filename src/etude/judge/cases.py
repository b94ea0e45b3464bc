"""What a judge is asked, as text within a limit of characters, and what it answers."""

import json
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.tasks import Task

_LABELS = {"system": "System", "human": "User", "agent": "Assistant", "environment": "Environment"}
_WEIGHT = 8
_LEAST = 200
_SMALLEST_LIMIT = 200
_GAP = " [...] "


@dataclass(frozen=True)
class Case:
    """One attempt by itself. It never holds a verdict, or another attempt."""

    messages: tuple[Message, ...]
    rubric: str = ""
    reference: str = ""

    @classmethod
    def of(cls, transcript: Transcript, rubric: str, task: Task | None, reference: str = "") -> Self:
        """A task's own `rubric` field is added to the project's."""
        own = rubric_text(task.fields.get("rubric")) if task else ""
        return cls((*transcript.prompt, *transcript.all_turns), "\n".join(filter(None, [rubric, own])), reference)

    @cached_property
    def key(self) -> str:
        """Equal for cases that read alike, whatever their reasoning and the ids of their tool calls."""
        return digest(whole(self.messages), self.rubric, self.reference)


@dataclass(frozen=True, slots=True)
class Opinion:
    value: float | None
    """From 0 to 1. None only from a rule that blames the environment."""
    notes: str = ""
    tokens: int | None = 0
    shortened: bool = False
    environment_fault: bool = False


class Scorer(Protocol):
    name: str
    version: str
    """A digest of all that decides its opinion of a case."""
    batch_size: int
    needs_rubric: bool
    """Whether it can tell what counts as good only from a rubric or a reference."""

    def score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        """In order, from any thread. An AttemptError is about its case alone; after any other, none can succeed."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Shown:
    text: str
    shortened: bool


def references(task: Task) -> list[str]:
    """A list accepts any of its items."""
    given = task.reference if isinstance(task.reference, list) else [task.reference]
    texts = (one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in given if one is not None)
    return list(dict.fromkeys(texts))


def rubric_text(rubric: object) -> str:
    """From text, or a list of points, which a CSV cell holds as JSON. Raises ValueError for anything else."""
    if isinstance(rubric, str) and rubric.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            rubric = json.loads(rubric)
    if rubric is None or isinstance(rubric, str):
        return (rubric or "").strip()
    if isinstance(rubric, list) and all(isinstance(point, str) for point in rubric):
        return "\n".join(f"- {point.strip()}" for point in rubric if point.strip())
    raise ValueError("a rubric is text, or a list of texts")


def whole(messages: Sequence[Message]) -> str:
    return _join(_blocks(messages), sys.maxsize)


def show(messages: Sequence[Message], limit: int) -> Shown:
    """The conversation without its reasoning. Every cut is marked.

    One that is too long has every message cut to one length, the greatest that fits, by dropping its middle; the first
    request and the last reply may be eight times as long. Where that length would be under 200 characters, whole
    messages are left out of the middle first.
    """
    blocks = _blocks(messages)
    if _size(blocks, limit) <= limit:
        return Shown(_join(blocks, limit), shortened=False)
    most = bisect_right(range(1, len(blocks) + 1), limit, key=lambda count: _size(_ends(blocks, count), _LEAST))
    kept = _ends(blocks, most)
    length = bisect_right(range(1, limit), limit, key=lambda length: _size(kept, length))
    return Shown(_join(kept, length), shortened=True)


def limits(messages: Sequence[Message], limit: int) -> Iterator[int]:
    """The limit, and then ever lower ones, for a model whose window turns out to be too small."""
    yield limit
    limit = min(limit, _size(_blocks(messages), limit))
    while (limit := limit * 3 // 4) >= _SMALLEST_LIMIT:
        yield limit


def cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = max(0, length - len(_GAP)) // 2
    return f"{text[:half]}{_GAP}{text[len(text) - half :]}"[:length]


def indented(text: str) -> str:
    """Only a label starts a line, so that a reply cannot pose as a turn of the user."""
    return "\n  ".join(text.splitlines())


@dataclass(frozen=True, slots=True)
class _Block:
    label: str
    text: str
    weight: int = 1

    def size(self, length: int) -> int:
        return len(self.label) + len(": \n") + min(len(self.text), self.weight * length)


def _blocks(messages: Sequence[Message]) -> list[_Block]:
    blocks = [_block(message) for message in messages]
    labels = [block.label for block in blocks]
    first = labels.index("User") if "User" in labels else 0
    last = max((index for index, label in enumerate(labels) if label == "Assistant"), default=first)
    return [replace(block, weight=_WEIGHT) if index in (first, last) else block for index, block in enumerate(blocks)]


def _block(message: Message) -> _Block:
    calls = (f"calls {call.name}({call.arguments})" for call in message.tool_calls)
    text = message.answer if message.role == "assistant" else message.text.strip()
    return _Block(_LABELS[message.speaker or "system"], indented("\n".join(filter(None, [text, *calls]))))


def _ends(blocks: Sequence[_Block], count: int) -> list[_Block]:
    """That many from the two ends, and the first request and the last reply, with a note for each run left out."""
    kept, gap = [], 0
    for index, block in enumerate(blocks):
        if block.weight == 1 and count // 2 <= index < len(blocks) - (count + 1) // 2:
            gap += 1
            continue
        kept += [*_left_out(gap), block]
        gap = 0
    return [*kept, *_left_out(gap)]


def _left_out(count: int) -> list[_Block]:
    return [_Block("Messages left out", str(count))] if count else []


def _size(blocks: Sequence[_Block], length: int) -> int:
    return sum(block.size(length) for block in blocks)


def _join(blocks: Sequence[_Block], length: int) -> str:
    return "\n".join(f"{one.label}: {cut(one.text, one.weight * length)}" for one in blocks)
