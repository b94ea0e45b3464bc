"""What the reader of a published format is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.files.rows import Row
from etude.ingest.settings import TaskSettings
from etude.ingest.table import Table


@dataclass(frozen=True)
class Source:
    path: Path
    env: str = ""
    """The environment that the tasks are for, where the settings name one."""

    @cached_property
    def table(self) -> Table:
        """Read once, however many formats look at it."""
        return Table.read(self.path)

    def has(self, *columns: str) -> bool:
        return self.table.columns.keys() >= set(columns)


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
