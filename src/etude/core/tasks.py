"""A task, and the dealing of groups of tasks to train, dev and test."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from etude.core.hashing import digest
from etude.core.messages import Message

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")

GROUP_ASKED: ContextVar[str] = ContextVar("group_asked", default="")
"""That of the task being attempted. A model sees only messages, yet must show the task no example of its own group."""

_Part = TypeVar("_Part", bound=str)


@dataclass(frozen=True)
class Task:
    """Two tasks are equal when they ask and expect the same, wherever they were read and however they are split."""

    id: str
    messages: tuple[Message, ...]
    """The prompt, with the project's system text and template applied."""
    reference: Any = None
    """A JSON value, as the file has it. Cells of a CSV file are text."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The row's other columns, for the environment."""
    group: str = field(default="", compare=False)
    split: Split | None = field(default=None, compare=False)
    root: Path = field(default=Path(), compare=False)
    """The folder of the task's file. Paths in `fields` are relative to it."""
    source: str = field(default="", compare=False)
    """Its file and line, for error messages."""
    subject: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What the row itself asks, without the project's wording. Splits go by it."""

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        return self.messages[-1].text

    @cached_property
    def digest(self) -> str:
        return digest(self)


def wording(texts: Iterable[str]) -> str:
    """A digest that ignores letter case, spacing and how accents are encoded."""
    return digest([" ".join(unicodedata.normalize("NFC", text.casefold()).split()) for text in texts])[:12]


def task_set(tasks: Sequence[Task]) -> str:
    """A digest of the tasks, whatever their order."""
    return digest(sorted(task.digest for task in tasks))


def first_of(splits: Iterable[Split | None]) -> Split | None:
    """Where tasks go that must share a split: what was trained on cannot be held out, nor what has decided be test."""
    return min(filter(None, splits), key=SPLITS.index, default=None)


def assign_splits(
    sizes: Mapping[str, int], shares: Mapping[Split, float], known: Mapping[str, Split]
) -> dict[str, Split]:
    """The split of each group of `sizes`. Those that are not `known` are dealt."""
    return _deal(sizes, shares, {group: known[group] for group in sizes if group in known}, salt="split")


def hold_back(tasks: Sequence[Task], share: float, most: float = math.inf) -> tuple[list[Task], list[Task]]:
    """The tasks to learn from, and about `share` of them, or `most`, in whole groups, to choose among candidates on."""
    share = min(share, most / max(len(tasks), 1))
    parts = _deal(Counter(task.group for task in tasks), {"learn": 1 - share, "held": share}, {}, salt="hold back")
    return [t for t in tasks if parts[t.group] == "learn"], [t for t in tasks if parts[t.group] == "held"]


def shuffled(tasks: Iterable[Task]) -> list[Task]:
    """In an order that their ids alone decide, so that any start of it is a random sample."""
    return sorted(tasks, key=lambda task: digest("shuffle", task.id))


def _deal(
    sizes: Mapping[str, int], shares: Mapping[_Part, float], settled: Mapping[str, _Part], salt: str
) -> dict[str, _Part]:
    """In hash order, each open group goes to the part that is least full for its share."""
    parts = dict(settled)
    filled: Counter[_Part] = Counter()
    for group, part in settled.items():
        filled[part] += sizes[group]
    wanted = [part for part in shares if shares[part] > 0]
    for group in sorted(sizes.keys() - settled.keys(), key=lambda group: digest(salt, group)):
        parts[group] = min(wanted, key=lambda part: filled[part] / shares[part])
        filled[parts[group]] += sizes[group]
    return parts
