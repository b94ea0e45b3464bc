"""What a writer is given."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from etude.files.rows import Row

_EXACT_INTEGERS = 10**15
"""A spreadsheet keeps 15 digits, and a float little more."""


class LongInteger:
    """The kind of a whole number that would lose digits as a float."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What must be known of a table before its first row is written."""

    columns: Mapping[str, Set[type]]
    """In order, each with the kinds of its values that are not null."""
    rows: int

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        """A column that the first rows lack is placed before the one that follows it where it turns up."""
        order: list[str] = []
        kinds: dict[str, set[type]] = {}
        count = 0
        for row in rows:
            count += 1
            if not row.values.keys() <= kinds.keys():
                place = len(order)
                for name in reversed(list(row.values)):
                    if name not in kinds:
                        kinds[name] = set()
                        order.insert(place, name)
                    place = order.index(name)
            for name, value in row.values.items():
                if value is not None:
                    kinds[name].add(kind_of(value))
        return cls({name: kinds[name] for name in order}, count)


@dataclass(frozen=True, slots=True)
class Extended:
    source: Path
    shape: Shape
    added: str
    """The name of the new column, which comes last."""
    rows: Iterator[tuple[Row, str | None]]
    """Each of the source's, with its new cell. That is text which nobody has vouched for."""


def kind_of(value: object) -> type:
    return LongInteger if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS else type(value)


def cell_text(value: object) -> str:
    """For a format that has no type for the value."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
