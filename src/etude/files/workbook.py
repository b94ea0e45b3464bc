"""Rows from a workbook: which of its sheets hold the table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.grid import read_grid
from etude.files.header import SAMPLE, count_titles, find_header
from etude.files.rows import Note, Row, column_key
from etude.files.sheets import Sheet, read_sheets
from etude.files.splits import Part, listed, read_parts, split_named, words_in

_ABOUT = {"about", "cover", "guide", "guidelines", "help", "info", "legend", "lookup", "notes", "pivot", "readme"}
_FEW_ROWS = 10


def read_workbook(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    """Cells become the text that a CSV file would have."""
    sheets, hidden = read_sheets(stream, name)
    taken = _choose(sheets, name) if sheets else []
    parts = [Part(_quoted(sheet), split_named(sheet.name), partial(_rows, sheet, name, note)) for sheet in taken]
    others = [_quoted(sheet) for sheet in sheets if sheet not in taken] + [f'"{one}" (hidden)' for one in hidden]
    if parts:
        yield from read_parts(parts, f"the sheets of {name}", note)
    if others:
        note(f"Sheets that are left out: {listed(others)}.")


def _rows(sheet: Sheet, name: str, note: Note) -> Iterator[Row]:
    place, titles = f"{name}, sheet {_quoted(sheet)}, row", count_titles(sheet.records)
    if sheet.errors:
        row, error = sheet.errors[0]
        note(f"{len(sheet.errors):,} cell(s) hold an error and count as empty, such as {error} in {place} {row + 1}.")
    return read_grid(sheet.records[:titles], sheet.records[titles:], place, note)


def _choose(sheets: Sequence[Sheet], name: str) -> list[Sheet]:
    """Those that are named for the splits, or else those with the same columns, where the rest are only notes."""
    tables: defaultdict[frozenset[str], list[Sheet]] = defaultdict(list)
    for sheet in sheets:
        tables[_columns(sheet)].append(sheet)
    if len({split_named(sheet.name) for sheet in sheets} - {None}) > 1:
        return [sheet for sheet in sheets if split_named(sheet.name)]
    tables_only = {key: group for key, group in tables.items() if not all(map(_is_about, group))} or tables
    rows = {key: sum(len(sheet.records) for sheet in group) for key, group in tables_only.items()}
    likely = [key for key in rows if not any(_is_beside(key, other, rows) for other in rows)]
    if len(likely) > 1:
        doubt = listed([_quoted(tables[key][0]) for key in likely])
        raise InputError(
            f"{name} has tables with different columns in the sheets {doubt}. "
            "Hide the sheets that are not wanted, or save the right one as a file of its own."
        )
    return tables[likely[0]]


def _columns(sheet: Sheet) -> frozenset[str]:
    header = find_header(sheet.records[count_titles(sheet.records) :][:SAMPLE])
    return frozenset(column_key(name) for name in header.names if name)


def _is_about(sheet: Sheet) -> bool:
    return not _ABOUT.isdisjoint(words := words_in(sheet.name)) or words == ["read", "me"]


def _is_beside(columns: frozenset[str], other: frozenset[str], rows: dict[frozenset[str], int]) -> bool:
    """A few rows beside many, or one short column beside several."""
    few = rows[columns] <= _FEW_ROWS and 3 * rows[columns] <= rows[other]
    return few or (len(columns) == 1 < len(other) and rows[columns] <= rows[other])


def _quoted(sheet: Sheet) -> str:
    return f'"{sheet.name}"'
