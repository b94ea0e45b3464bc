"""The sheets of a workbook, as records of text."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, BinaryIO

from etude.core.errors import InputError
from etude.files.gzipped import FREE_BYTES, MAX_RATIO
from etude.files.header import Record
from etude.files.typed_text import TypedText

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_WORKBOOK = 500_000_000
"""Bytes, inflated."""
MAX_CELLS = 20_000_000
"""From the first cell of a sheet to its last, over all sheets."""

_SMALLER = "Remove what is not needed, or save the sheet as CSV"
_DIGITS = 15
"""All that a spreadsheet shows, so that 0.1 + 0.2 is 0.3."""


@dataclass(frozen=True, slots=True, eq=False)
class Sheet:
    name: str
    records: list[Record]
    errors: list[tuple[int, str]]
    """Each cell such as #N/A, with its row from 0."""


def read_sheets(stream: BinaryIO, name: str) -> tuple[list[Sheet], list[str]]:
    """Those that are visible and not empty, and the names of the hidden ones."""
    import python_calamine as calamine

    sheets, hidden, cells = [], [], 0
    try:
        with calamine.load_workbook(_within_limit(stream, name)) as book:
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
                    sheets.append(_as_text(sheet, merged))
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
    data.seek(0)
    return data


def _as_text(sheet: "CalamineSheet", merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> Sheet:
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
    return Sheet(sheet.name, list(records.values()), errors)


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
