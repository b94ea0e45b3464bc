"""A whole task file, with its columns under one spelling."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from etude.core.errors import InputError
from etude.files.rows import Row, column_key
from etude.files.tables import read_rows

MAX_COLUMNS = 2000
"""Over all rows, since each column is looked up in every row."""
_SAMPLE = 300


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    columns: Mapping[str, str]
    """From each column's key to its name as the file first spells it. A row of JSON need not have them all."""
    rows: tuple[Row, ...]
    """Their values are under the columns' keys."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.of(path, read_rows(path))

    @classmethod
    def of(cls, path: Path, given: Iterable[Row]) -> Self:
        columns: dict[str, str] = {}
        rows = []
        for row in given:
            cells = row.cells()
            if not cells.keys() <= columns.keys():
                for name in row.values:
                    columns.setdefault(column_key(name), name.strip())
                if len(columns) > MAX_COLUMNS:
                    raise InputError(f"{row.where}: there are over {MAX_COLUMNS:,} columns. Remove the unused ones.")
            rows.append(Row(cells, row.where))
        return cls(path, columns, tuple(rows))

    def key(self, name: str, named_by: str) -> str:
        """The key of a column that a setting or a flag names."""
        if column_key(name) not in self.columns:
            raise InputError(f'{named_by} names "{name}", which is no column of {self.path.name}. {self.listing}')
        return column_key(name)

    def values(self, key: str) -> list[Any]:
        return [row.values.get(key) for row in self.rows]

    def sample(self) -> Self:
        """Evenly spread rows: enough to tell what a column holds."""
        return replace(self, rows=self.rows[:: len(self.rows) // _SAMPLE + 1])

    def without(self, keys: Collection[str | None]) -> Self:
        return replace(self, columns={key: name for key, name in self.columns.items() if key not in keys})

    def quoted(self, keys: Iterable[str]) -> str:
        return ", ".join(f'"{self.columns[key]}"' for key in keys)

    @property
    def folder(self) -> Path:
        """Paths in its cells are relative to it."""
        return self.path.absolute() if self.path.is_dir() else self.path.absolute().parent

    @property
    def listing(self) -> str:
        return f"Its columns are: {', '.join(self.columns.values())}."
