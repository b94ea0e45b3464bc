"""Rows from a grid of text cells: the part that CSV files and a workbook's sheets have in common."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from etude.core.errors import InputError
from etude.files.header import SAMPLE, Header, Record, find_header, fits, unnamed
from etude.files.rows import MAX_ROW, Note, Row, column_key, named_twice, too_long
from etude.files.totals import Totals

QUOTING = 'Put a cell that holds a separator, a quote or a line break in quotes, and write its own quotes as "".'


def read_grid(titles: Sequence[Record], records: Iterable[Record], place: str, note: Note) -> Iterator[Row]:
    """The rows among the records below the titles. `place` lacks only a number: "tasks.csv, line"."""
    records = iter(records)
    if not (sample := list(islice(records, SAMPLE))):
        return
    for title in titles:
        note(f"{place} {title.start + 1} is left out as a title: {_shown(title.cells)}.")
    header, top = find_header(sample), f"{place} {sample[0].start + 1}"
    _tell(header, top, note)
    names = _names(header.names, top)
    padded = all(len(record.cells) == len(header.names) for record in sample)  # as a spreadsheet saves its rows
    repeats = [record.cells for record in sample[: header.rows]] if len(names) > 1 else []
    totals, left_out = Totals(), []
    for record in chain(sample[header.rows :], records):
        cells, where = record.cells, f"{place} {record.start + 1}"
        if sum(map(len, cells)) > MAX_ROW:
            raise too_long(where)
        if cells in repeats:
            continue
        if totals.is_total(cells):
            left_out.append(f"{where} is left out as a total: {_shown(cells)}.")
        elif fits(cells, names) or (padded and len(cells) == len(header.names)):
            yield Row(_values(header.names, cells), where)
        else:
            raise _misfit(where, cells, names, header)
    if left_out:
        note(left_out[-1] + (f" So are {len(left_out) - 1:,} above it." if left_out[1:] else ""))


def _tell(header: Header, where: str, note: Note) -> None:
    if not header.rows:
        note(f"{where} is a row and no header, so the columns are called {_shown(header.names)}.")
    elif header.rows > 1:
        note(f"{where} and the next are both header rows. The columns are {_shown(header.names)}.")
    elif not header.sure:
        note(f"{where} is taken for the header: {_shown(header.names)}. If it is a row, add the columns' names above.")


def _names(header: list[str], where: str) -> list[str]:
    names = list(header)
    while names and not names[-1]:
        names.pop()
    seen = set()
    for name in filter(None, names):
        if column_key(name) in seen:
            raise named_twice(name, where)
        seen.add(column_key(name))
    return names


def _values(names: list[str], cells: list[str]) -> dict[str, str]:
    named = enumerate(zip(names, cells, strict=False))
    return {name or unnamed(at): cell for at, (name, cell) in named if name or cell.strip()}


def _misfit(where: str, cells: list[str], names: list[str], header: Header) -> InputError:
    wanted = f"the header names {len(names)}: {', '.join(names)}" if header.rows else f"the first has {len(names)}"
    return InputError(
        f"{where}: the row has {len(cells)} cell(s), but {wanted}. "
        f"Give each column a name, and each row a cell in each. {QUOTING}"
    )


def _shown(cells: Iterable[str]) -> str:
    return textwrap.shorten(", ".join(f'"{cell.strip()[:40]}"' for cell in cells if cell.strip()), 200)
