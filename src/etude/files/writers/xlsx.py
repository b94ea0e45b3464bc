"""Writing an Excel workbook of one sheet. Text is stored as text, never as a formula, a link, a number or a date."""

import datetime
import tempfile
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.files.typed_text import TypedText
from etude.files.writers.extended import Extended, cell_text, kind_of

_MOST_ROWS = 2**20 - 1
_MOST_CHARACTERS = 32_767
_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_OTHER_FORMAT = "Name an output that ends in .csv, .jsonl or .parquet"


def check_size(rows: int) -> None:
    if rows > _MOST_ROWS:
        raise InputError(f"a sheet holds {_MOST_ROWS:,} rows under its header, and there are {rows:,}. {_OTHER_FORMAT}")


def write_xlsx(stream: BinaryIO, table: Extended) -> None:
    import xlsxwriter

    names = list(table.shape.columns)
    with tempfile.TemporaryDirectory(prefix="etude-") as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        with xlsxwriter.Workbook(stream, options) as book:
            sheet = _Sheet(book)
            sheet.write(0, [*names, table.added], "the header")
            for number, (row, cell) in enumerate(table.rows, 1):
                sheet.write(number, [*map(row.values.get, names), cell], row.where)


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._sheet = book.add_worksheet()
        self._text = book.add_format({"num_format": "@"})  # so that it stays text when it is edited
        self._times = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

    def write(self, row: int, values: list[object], where: str) -> None:
        for column, cell in enumerate(values):
            value = cell.value if isinstance(cell, TypedText) else cell
            if kind_of(value) in (bool, int, float, *self._times):
                self._sheet.write(row, column, value, self._times.get(type(value)))
            elif text := cell_text(value):
                self._write_text(row, column, text, where)

    def _write_text(self, row: int, column: int, text: str, where: str) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise InputError(
                f"{where}: a cell of a sheet holds {_MOST_CHARACTERS:,} characters, and this needs {len(text):,}. "
                f"{_OTHER_FORMAT}; no finished row is asked again"
            )
        self._sheet.write_string(row, column, text, self._text)
