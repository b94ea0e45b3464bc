"""One problem."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from etude.core.hashing import digest
from etude.core.messages import Message

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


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
