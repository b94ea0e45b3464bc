"""Rows from a workbook: from those of its sheets that hold the table, with every cell as text."""

import datetime
import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, Self

from etude.core.errors import InputError
from etude.core.words import some
from etude.files.grid import SAMPLE, Record, count_titles, find_header, read_grid
from etude.files.rows import Note, Part, Row, column_key, read_parts, split_named, words_in
from etude.files.sheet_xml import Span, merged_cells, uncalculated_formulas
from etude.files.text import FREE_BYTES, MAX_RATIO

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


MAX_WORKBOOK = 500_000_000
"""Bytes, inflated."""
MAX_CELLS = 20_000_000
"""From the first cell of a sheet to its last, over all sheets."""

_SMALLER = "Remove what is not needed, or save the sheet as CSV"
_DIGITS = 15
"""All that a spreadsheet shows, so that 0.1 + 0.2 is 0.3."""
_ABOUT = {"about", "cover", "guide", "guidelines", "help", "info", "legend", "lookup", "notes", "pivot", "readme"}
_FEW_ROWS = 10


class TypedText(str):
    """The text of a number, a truth value, a date or a time. It keeps the value, to be written back as what it was."""

    value: object

    @classmethod
    def of(cls, text: str, value: object) -> Self:
        typed = cls(text)
        typed.value = value
        return typed


def read_workbook(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    """Cells become the text that a CSV file would have."""
    sheets, hidden = _read_sheets(stream, name)
    taken = _choose(sheets, name) if sheets else []
    parts = [Part(_quoted(sheet), split_named(sheet.name), partial(_rows, sheet, name, note)) for sheet in taken]
    others = [_quoted(sheet) for sheet in sheets if sheet not in taken] + [f'"{one}" (hidden)' for one in hidden]
    if parts:
        yield from read_parts(parts, f"the sheets of {name}", note)
    if others:
        note(f"Sheets that are left out: {some(others)}.")


@dataclass(frozen=True, slots=True, eq=False)
class _Sheet:
    name: str
    records: list[Record]
    errors: list[tuple[int, str]]
    """Each cell such as #N/A, with its row from 0."""
    uncalculated: str | None
    """The first cell with a formula and no value."""


def _rows(sheet: _Sheet, name: str, note: Note) -> Iterator[Row]:
    if sheet.uncalculated:
        raise InputError(
            f"{name}, sheet {_quoted(sheet)}, cell {sheet.uncalculated}: the formula was never calculated, so it has "
            "no value. Open the file in a spreadsheet, calculate it, and save it."
        )
    place, titles = f"{name}, sheet {_quoted(sheet)}, row", count_titles(sheet.records)
    if sheet.errors:
        row, error = sheet.errors[0]
        note(f"{len(sheet.errors):,} cell(s) hold an error and count as empty, such as {error} in {place} {row + 1}.")
    return read_grid(sheet.records[:titles], sheet.records[titles:], place, note)


def _choose(sheets: Sequence[_Sheet], name: str) -> list[_Sheet]:
    """Those that are named for the splits, or else those with the same columns, where the rest are only notes."""
    tables: defaultdict[frozenset[str], list[_Sheet]] = defaultdict(list)
    for sheet in sheets:
        tables[_columns(sheet)].append(sheet)
    if len({split_named(sheet.name) for sheet in sheets} - {None}) > 1:
        return [sheet for sheet in sheets if split_named(sheet.name)]
    tables_only = {key: group for key, group in tables.items() if not all(map(_is_about, group))} or tables
    rows = {key: sum(len(sheet.records) for sheet in group) for key, group in tables_only.items()}
    likely = [key for key in rows if not any(_is_beside(key, other, rows) for other in rows)]
    if len(likely) > 1:
        doubt = some([_quoted(tables[key][0]) for key in likely])
        raise InputError(
            f"{name} has tables with different columns in the sheets {doubt}. "
            "Hide the sheets that are not wanted, or save the right one as a file of its own."
        )
    return tables[likely[0]]


def _columns(sheet: _Sheet) -> frozenset[str]:
    header = find_header(sheet.records[count_titles(sheet.records) :][:SAMPLE])
    return frozenset(column_key(name) for name in header.names if name)


def _is_about(sheet: _Sheet) -> bool:
    return not _ABOUT.isdisjoint(words := words_in(sheet.name)) or words == ["read", "me"]


def _is_beside(columns: frozenset[str], other: frozenset[str], rows: dict[frozenset[str], int]) -> bool:
    """A few rows beside many, or one short column beside several."""
    few = rows[columns] <= _FEW_ROWS and 3 * rows[columns] <= rows[other]
    return few or (len(columns) == 1 < len(other) and rows[columns] <= rows[other])


def _quoted(sheet: _Sheet) -> str:
    return f'"{sheet.name}"'


def _read_sheets(stream: BinaryIO, name: str) -> tuple[list[_Sheet], list[str]]:
    """Those that are visible and not empty, and the names of the hidden ones."""
    import python_calamine as calamine

    sheets, hidden, cells = [], [], 0
    try:
        data = _within_limit(stream, name)
        formulas, spans = _unread(data)
        data.seek(0)
        with calamine.load_workbook(data) as book:
            for about in book.sheets_metadata:
                if about.visible != calamine.SheetVisibleEnum.Visible:
                    hidden.append(about.name)
                elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                    try:
                        sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
                        merged = sheet.merged_cell_ranges
                    except calamine.MergedCellsNotSupported:
                        sheet, merged = book.get_sheet_by_name(about.name, load_merged_cells=False), []
                    if (cells := cells + sheet.height * sheet.width) > MAX_CELLS:
                        raise InputError(f"{name} spans more than {MAX_CELLS:,} cells. {_SMALLER}.")
                    sheets.append(_as_text(sheet, merged or spans.get(about.name, []), formulas.get(about.name)))
    except calamine.PasswordError:
        raise InputError(f"{name} is locked with a password. Save an open copy of it.") from None
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    return [sheet for sheet in sheets if sheet.records], hidden


def _within_limit(stream: BinaryIO, name: str) -> io.BytesIO:
    data = io.BytesIO(stream.read(MAX_WORKBOOK + 1))
    size = len(data.getbuffer())
    limit = min(MAX_WORKBOOK, FREE_BYTES + MAX_RATIO * size)
    if size <= limit and zipfile.is_zipfile(data):
        with zipfile.ZipFile(data) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size <= limit and (damaged := archive.testzip()):  # which also holds each to the size that it states
                raise zipfile.BadZipFile(f"{damaged} is damaged")
    if size > limit:
        raise InputError(f"{name} unpacks to more than {limit // 10**6} MB. {_SMALLER}.")
    return data


def _unread(data: io.BytesIO) -> tuple[Mapping[str, str], Mapping[str, list[Span]]]:
    if not zipfile.is_zipfile(data):
        return {}, {}
    with zipfile.ZipFile(data) as archive:
        return uncalculated_formulas(archive), merged_cells(archive)


def _as_text(sheet: "CalamineSheet", merged: list[Span], uncalculated: str | None) -> _Sheet:
    """A cell that is merged over several rows holds for each of them."""
    from python_calamine import CellError

    top, left = sheet.start or (0, 0)
    records: dict[int, Record] = {}
    errors = []
    grid: Sequence[Sequence[object]] = sheet.to_python(preserve_errors=True)
    for row, values in enumerate(grid, top):
        errors += [(row, value.value) for value in values if isinstance(value, CellError)]
        record = Record(row, row + 1, ["" if isinstance(value, CellError) else _cell(value) for value in values])
        if record.filled:
            records[row] = record
    for (first, column), (last, _) in merged:
        if first in records and 0 <= (at := column - left) < sheet.width:
            for record in filter(None, map(records.get, range(first, min(last + 1, top + sheet.height)))):
                record.cells[at] = records[first].cells[at]
    return _Sheet(sheet.name, list(records.values()), errors, uncalculated)


def _cell(value: object) -> str:
    return _text(value) if isinstance(value, str) else TypedText.of(_text(value), value)


def _text(value: object) -> str:
    match value:
        case str():
            return value.replace("\r\n", "\n").replace("\r", "\n")
        case bool():
            return str(value).upper()
        case float() if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        case float():
            return f"{Decimal(f'{value:.{_DIGITS}g}'):f}"
        case datetime.datetime():
            day = value.date().isoformat()
            return f"{day} {_text(value.time())}" if value.time() != datetime.time() else day
        case datetime.time():
            return _clock(value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6)
        case datetime.timedelta():
            return _clock(value.total_seconds())
    return str(value)


def _clock(seconds: float) -> str:
    """14:30, with seconds only where there are any."""
    minutes, rest = divmod(round(abs(seconds), 3), 60)
    shown = f":{rest:06.3f}".rstrip("0").removesuffix(".") if rest else ""
    return f"{'-' * (seconds < 0)}{minutes // 60:02.0f}:{minutes % 60:02.0f}{shown}"
