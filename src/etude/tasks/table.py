"""A whole task file, with its columns under one spelling, and what its cells mean.

CSV has only text where JSON and Parquet have types, and both must give the same task.
"""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic_core import from_json

from etude.core.errors import InputError
from etude.envs.answer.words import fold
from etude.files.rows import Row, column_key
from etude.files.tables import read_rows

Mark = Literal[".", ","]

_MAX_COLUMNS = 2000
"""Over all rows, since each column is looked up in every row."""
_SAMPLE = 300

_MAX_LITERAL = 1_000_000
_NO_LITERAL = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_ARRAY = re.compile(rf"\[(?:\s*+(?:{_QUOTED.pattern}))++\s*\]")
_WHOLE = re.compile(r"(-?\d+)\.0+")

_SPACE = " '\u2019\u00a0\u202f"
_FIGURE = re.compile(
    rf"(?P<before>[-+\u2212]?[$€£]?\s?)(?P<digits>\d(?:[\d.,{_SPACE}]*\d)?)(?P<after>\s?[^\d\s]{{0,4}})"
)
_WRITTEN: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_SPACE}]\d{{3}})+)(?:\.\d+)?"),
    ",": re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[.{_SPACE}]\d{{3}})+)(?:,\d+)?"),
}
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_IN_PROSE = re.compile(r"(?<![\d.,])\d+(?:[.,]\d+)++")


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    columns: Mapping[str, str]
    """From each column's key to its name as the file first spells it. A row of JSON need not have them all."""
    rows: tuple[Row, ...]
    """Their values are under the columns' keys."""

    @classmethod
    def read(cls, path: Path, note: Callable[[str], None] = lambda _: None) -> Self:
        """`note` hears what reading takes and leaves out."""
        return cls.of(path, read_rows(path, note))

    @classmethod
    def of(cls, path: Path, given: Iterable[Row]) -> Self:
        columns: dict[str, str] = {}
        rows = []
        for row in given:
            cells = row.cells()
            if not cells.keys() <= columns.keys():
                for name in row.values:
                    columns.setdefault(column_key(name), name.strip())
                if len(columns) > _MAX_COLUMNS:
                    raise InputError(f"{row.where}: there are over {_MAX_COLUMNS:,} columns. Remove the unused ones.")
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


@dataclass(slots=True)
class Source:
    """A file or folder of tasks. It is read once, however many formats look at it, or not at all."""

    path: Path
    env: str = ""
    """The environment that the tasks are for, where the settings name one."""
    read: Table | None = None

    @property
    def table(self) -> Table:
        self.read = self.read or Table.read(self.path)
        return self.read

    def has(self, *columns: str) -> bool:
        return self.table.columns.keys() >= set(columns)


def is_empty(value: object) -> bool:
    """Zero and false are values."""
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_label(value: object) -> str:
    """Text to compare by. One empty cell makes pandas save a column's 7 as 7.0."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def as_answer(value: object) -> str:
    """Equal for references that differ only in case or spacing. `etude.splits` holds hashes of it."""
    return " ".join(as_label(value).casefold().split())


def as_whole(value: object) -> str:
    """As `as_label`, and also where 7.0 was saved as text."""
    label = as_label(value)
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def as_json(value: object) -> Any:
    """The array or object that a text cell spells, else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):  # also for lone surrogates, and past 200 levels
            return from_json(value)
    return value


def as_literal(value: object) -> Any:
    """As `as_json`, and also from the way that pandas saves a list, an object or a NumPy array in a cell."""
    parsed = as_json(value)
    if not isinstance(parsed, str) or not (text := parsed.strip()).startswith(("[", "{")) or len(text) > _MAX_LITERAL:
        return parsed
    if _ARRAY.fullmatch(text):  # it has no commas, and Python would join its texts
        text = f"[{', '.join(_QUOTED.findall(text))}]"
    with suppress(*_NO_LITERAL), warnings.catch_warnings(action="ignore"):
        return as_json(json.dumps(ast.literal_eval(text)))
    return parsed


def as_list(value: object) -> list[Any]:
    """The items of a list, of a cell that spells one, or of a text with `|` between them."""
    if isinstance(parsed := as_literal(value), list):
        return parsed
    return [item.strip() for item in value.split("|") if item.strip()] if isinstance(value, str) else [value]


def most(values: Iterable[Any], test: Callable[[Any], object], share: float = 0.9) -> bool:
    """Not all: one mistyped cell should be reported by its line, not change how the whole file is read."""
    given = [value for value in values if not is_empty(value)]
    return sum(bool(test(value)) for value in given) > share * len(given)


def distinct_labels(values: Iterable[object]) -> list[str]:
    """Sorted, each in its commonest spelling. A list counts as each of its items."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    counts = Counter(as_label(item) for item in items if not is_empty(item))
    labels: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        labels.setdefault(fold(label), label)
    return [labels[key] for key in sorted(labels)]


def with_point(text: str) -> str:
    """A number with a decimal comma, as in 1234.5. Any other text stays as it is."""
    figure = _FIGURE.fullmatch(text.strip())
    if not figure or not _WRITTEN[","].fullmatch(figure["digits"]):
        return text
    return figure["before"] + re.sub(f"[.{_SPACE}]", "", figure["digits"]).replace(",", ".") + figure["after"]


def guess_mark(table: Table, key: str, inputs: Sequence[str]) -> Mark:
    """Whether a column's 1.234 is near one or near a thousand: by all of its numbers, or else by the `inputs`' own."""
    cells = [(cell.strip(), row.where) for row in table.rows if isinstance(cell := row.values.get(key), str)]
    if not most((text for text, _ in cells), _FIGURE.fullmatch):
        return "."
    figures = {figure["digits"]: where for text, where in reversed(cells) if (figure := _FIGURE.fullmatch(text))}
    if len(sure := _sure(figures)) == 2:
        both = " and ".join(f"{digits} ({figures[digits]})" for digits in sure.values())
        raise InputError(
            f"{table.quoted([key])} has both decimal points and decimal commas: {both}. "
            "Write them all one way, or name the right mark with --decimal . or --decimal ,"
        )
    doubtful = [digits for digits in figures if len(_marks(digits)) == 2 and {".", ","} & set(digits)]
    if sure or not doubtful:
        return next(iter(sure), ".")
    prose = (number for name in inputs for cell in table.values(name) for number in _IN_PROSE.findall(str(cell)))
    if len(marks := _beside_whole_numbers(doubtful, figures) or set(_sure(prose))) == 1:
        return marks.pop()
    raise InputError(
        f"{figures[doubtful[-1]]}: cannot tell whether the mark in {doubtful[-1]} is a decimal one or parts thousands, "
        f"and no number in {table.quoted([key])} shows it. Name the decimal mark with --decimal . or --decimal ,"
    )


def _marks(digits: str) -> list[Mark]:
    return [mark for mark, written in _WRITTEN.items() if written.fullmatch(digits)]


def _sure(figures: Iterable[str]) -> dict[Mark, str]:
    """For each mark, a number that can be read with it alone."""
    return {marks[0]: digits for digits in figures if len(marks := _marks(digits)) == 1}


def _beside_whole_numbers(doubtful: Sequence[str], figures: Iterable[str]) -> set[Mark]:
    """Who writes 4500 does not part thousands. Who writes 17, and not 17.000, does not write 1.2 as 1.200."""
    whole = [digits for digits in figures if digits.isdigit()]
    if any(len(digits) > 3 for digits in whole):
        return {mark for mark in _OTHER for digits in doubtful if mark in digits}
    return {_OTHER[mark] for mark in _OTHER for digits in doubtful if whole and mark in digits and digits[-1] == "0"}
