"""What a layout or the reader of a published format returns, and the plainest layout."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from etude.core.errors import InputError
from etude.files.rows import Row
from etude.tasks.guess_columns import guess_reference
from etude.tasks.guess_grading import Grading
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table, is_empty

Cells = dict[str, Any]


class LeftOutError(Exception):
    """The row cannot be a task. The message says why, in words that fit every such row."""


@dataclass(frozen=True, slots=True)
class Flags:
    """What the user has said outright. A layout gets the columns by their keys."""

    prompt: Sequence[str] = ()
    reference: str | None = None
    layout: str | None = None
    match: str | None = None
    decimal: str | None = None
    system: str | None = None


@dataclass(frozen=True, slots=True)
class Found:
    layout: str
    fields: Mapping[str, str]
    """To the keys of their columns."""
    note: str = ""
    inputs: Sequence[str] = ()
    """The columns that the model sees, where the layout knows them."""
    frame: str = "{}"
    """The template, around the place of the inputs."""
    grading: Grading | None = None
    """Where the layout knows it."""
    used: Collection[str] = ()
    """Further columns that it reads."""


class Layout:
    """A row as it is. Other layouts rewrite its cells, or add some."""

    names: ClassVar[tuple[str, ...]] = ("table",)
    """Several, where one row does not show how it is to be read."""
    takes: ClassVar[tuple[str, ...]] = ()
    """The starts of the names of its own fields."""

    def __init__(self, settings: TaskSettings, table: Table, keys: Mapping[str, str], project: Path | None) -> None:
        """`keys` leads from the settings' fields to their columns."""
        self.settings, self.table, self.keys, self.project = settings, table, keys, project
        self.reference = keys.get("reference", "reference")

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        """Its columns, judged on the whole table. Raises InputError where it fits, but in more than one way."""
        reference = flags.reference or guess_reference(table, flags.prompt)
        return Found("table", {"reference": reference}) if reference else None

    @property
    def adds(self) -> Collection[str]:
        """The columns that `ask` makes for a template."""
        return ()

    def ask(self, row: Row) -> Cells:
        """New cells for the prompt. It needs no other row and no answer, so it serves unlabelled rows too."""
        return {}

    def answer(self, row: Row) -> Cells:
        """New cells for the reference, of the row as the file has it. They take the place of those of `ask`."""
        if is_empty(row.values.get(self.reference)):
            raise LeftOutError("there is no reference")
        return {}


@dataclass(frozen=True, slots=True)
class Published:
    table: Table
    """One task a row."""
    fields: Mapping[str, str]
    template: str | None
    notes: tuple[str, ...]
    """What `etude init --from` tells the user. It also writes the settings below."""
    max_tokens: int
    env: str = "answer"
    options: Mapping[str, Any] = field(default_factory=dict)

    def complete(self, settings: TaskSettings) -> TaskSettings:
        """The user's settings, with the format's own where they say nothing."""
        template = settings.template or (None if "prompt" in settings.fields else self.template)
        return settings.model_copy(update={"fields": {**self.fields, **settings.fields}, "template": template})


def text_in(row: Row, key: str) -> str:
    """A cell that must hold text, with LF line ends."""
    value = row.values.get(key)
    if not isinstance(value, str) or not value.strip():
        raise InputError(f'{row.where}: "{key}" must be text, and not empty. Fill it in, or remove the row.')
    return value.replace("\r\n", "\n")
