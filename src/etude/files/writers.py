"""A user's table, written again with further columns. To add a format, write a writer and list it in `WRITERS`."""

import codecs
import csv
import datetime
import gzip
import io
import json
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

from etude.core.errors import InputError
from etude.files.csv_rows import find_layout
from etude.files.rows import Row
from etude.files.text import open_plain, suffix_of
from etude.files.workbook import TypedText
from etude.files.writing import writing

_EXACT_INTEGERS = 10**15
"""A spreadsheet keeps 15 digits, and a float little more."""
_BATCH = 4096

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_HARMLESS = re.compile(r"[-+](\d[\d.,]*([eE][-+]?\d+)?%?)?")
"""A number with its sign, or the sign alone."""
_HEAD_BYTES, _HEAD_LINES = 2**20, 200

_MOST_ROWS = 2**20 - 1
_MOST_CHARACTERS = 32_767
_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_OTHER_FORMAT = "Name an output that ends in .csv, .jsonl or .parquet"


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
                    kinds[name].add(_kind_of(value))
        return cls({name: kinds[name] for name in order}, count)


@dataclass(frozen=True, slots=True)
class Extended:
    """What a writer is given."""

    source: Path
    shape: Shape
    added: Mapping[str, type]
    """The new columns, which come last, each with the kind of its values."""
    rows: Iterator[tuple[Row, Mapping[str, object]]]
    """Each of the source's, with its new cells. Nobody has vouched for their text."""


Writer = Callable[[BinaryIO, Extended], None]


def writer_for(out: Path, source: Path, rows: int) -> Writer:
    """By the ending of `out` or, where it has none, of `source`. Call it before the work, since it may refuse."""
    if (suffix := suffix_of(out) or suffix_of(source)) not in WRITERS:
        raise InputError(f"{out.name}: Etude cannot write this kind of file. End its name in {', '.join(WRITERS)}")
    if suffix == ".xlsx" and rows > _MOST_ROWS:
        raise InputError(f"a sheet holds {_MOST_ROWS:,} rows under its header, and there are {rows:,}. {_OTHER_FORMAT}")
    return WRITERS[suffix]


def write_table(out: Path, writer: Writer, table: Extended) -> None:
    """`out` appears whole or not at all."""
    with writing(out) as file:
        packed = out.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", fileobj=file.buffer, mtime=0) if packed else nullcontext(file.buffer) as stream:
            writer(cast(BinaryIO, stream), table)


class _LongInteger:
    """The kind of a whole number that would lose digits as a float."""


def _kind_of(value: object) -> type:
    return _LongInteger if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS else type(value)


def _cell_text(value: object) -> str:
    """For a format that has no type for the value."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _write_jsonl(stream: BinaryIO, table: Extended) -> None:
    stream.writelines(line + b"\n" for line in _objects(table))


def _write_json(stream: BinaryIO, table: Extended) -> None:
    stream.write(b"[")
    stream.writelines((b",\n" if number else b"\n") + line for number, line in enumerate(_objects(table)))
    stream.write(b"\n]\n")


def _objects(table: Extended) -> Iterator[bytes]:
    return (json.dumps({**row.values, **cells}, ensure_ascii=False).encode() for row, cells in table.rows)


def _write_csv(stream: BinaryIO, table: Extended, suffix: str, usual_separator: str) -> None:
    """Text that a spreadsheet would run gets an apostrophe, unless it stood in such a file already."""
    source, names = suffix_of(table.source), list(table.shape.columns)
    style = _Style.of(table.source, usual_separator) if source == suffix else _Style(usual_separator, source == ".xlsx")
    own = _cell_text if source in (".csv", ".tsv") else _as_text
    stream.write(codecs.BOM_UTF8 * style.marked)
    writer = csv.writer(_Lines(stream, style.line_end), delimiter=style.separator)
    writer.writerow([*map(own, names), *table.added])
    for row, cells in table.rows:
        writer.writerow([*(own(row.values.get(name)) for name in names), *map(_as_text, cells.values())])


def _as_text(value: object) -> str:
    text = _cell_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


@dataclass(frozen=True, slots=True)
class _Style:
    separator: str
    marked: bool
    """Whether it starts with a byte-order mark, without which Excel does not read UTF-8."""
    line_end: str = "\n"

    @classmethod
    def of(cls, path: Path, usual_separator: str) -> "_Style":
        with open_plain(path) as stream:
            head = stream.read(_HEAD_BYTES)
            plain = not head.startswith(codecs.BOM_UTF8) and b"\0" not in head and _is_utf8(head, stream)
        text = head.decode(json.detect_encoding(head), "replace")  # only UTF-16 and UTF-32 move the separators
        lines = io.StringIO(text, newline=None).readlines()[:_HEAD_LINES]
        line_end = "\r\n" if "\r" in text.partition("\n")[0] else "\n"
        return cls(find_layout(lines, usual_separator).separator, not plain, line_end)


def _is_utf8(head: bytes, rest: BinaryIO) -> bool:
    try:
        deque(codecs.iterdecode(chain([head], iter(partial(rest.read, _HEAD_BYTES), b"")), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


@dataclass(frozen=True, slots=True)
class _Lines:
    """Before Python 3.13, `csv` quotes a cell with a lone CR only if its lines end in CRLF. So they change here."""

    stream: BinaryIO
    line_end: str

    def write(self, line: str) -> int:
        return self.stream.write((line.removesuffix("\r\n") + self.line_end).encode())


def _write_parquet(stream: BinaryIO, table: Extended) -> None:
    """The columns of a Parquet file keep their types. Another file's are numbers, truth values, or else text."""
    import pyarrow.parquet

    batches = _copied(table) if suffix_of(table.source) == ".parquet" else _converted(table)
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def _copied(table: Extended) -> Iterator[Any]:
    import pyarrow.parquet

    with open_plain(table.source) as stream:
        for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(_BATCH, use_threads=False):
            for name, column in _added_columns(table, list(islice(table.rows, len(batch)))).items():
                batch = batch.append_column(name, column)
            yield batch


def _converted(table: Extended) -> Iterator[Any]:
    import pyarrow

    types = {name: _type_of(kinds) for name, kinds in table.shape.columns.items()}
    while rows := list(islice(table.rows, _BATCH)):
        columns = {}
        for name, kind in types.items():
            values = [row.values.get(name) for row, _ in rows]
            if kind == "string":
                values = [None if value is None else _cell_text(value) for value in values]
            columns[name] = pyarrow.array(values, kind)
        yield pyarrow.record_batch(columns | _added_columns(table, rows))


def _added_columns(table: Extended, rows: Sequence[tuple[Row, Mapping[str, object]]]) -> dict[str, Any]:
    import pyarrow

    kinds = table.added.items()
    return {name: pyarrow.array([cells[name] for _, cells in rows], _type_of({kind})) for name, kind in kinds}


def _type_of(kinds: Set[type]) -> str:
    fitting: dict[str, set[type]] = {"string": {str}, "bool": {bool}, "int64": {int}, "double": {int, float}}
    return next((name for name, held in fitting.items() if kinds <= held), "string")


def _write_xlsx(stream: BinaryIO, table: Extended) -> None:
    """One sheet. Text is stored as text, never as a formula, a link, a number or a date."""
    import xlsxwriter

    names = list(table.shape.columns)
    with tempfile.TemporaryDirectory(prefix="etude-") as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        with xlsxwriter.Workbook(stream, options) as book:
            sheet = _Sheet(book)
            sheet.write(0, [*names, *table.added], "the header")
            for number, (row, cells) in enumerate(table.rows, 1):
                sheet.write(number, [*map(row.values.get, names), *cells.values()], row.where)


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._sheet = book.add_worksheet()
        self._text = book.add_format({"num_format": "@"})  # so that it stays text when it is edited
        self._times = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

    def write(self, row: int, values: list[object], where: str) -> None:
        for column, cell in enumerate(values):
            value = cell.value if isinstance(cell, TypedText) else cell
            if _kind_of(value) in (bool, int, float, *self._times):
                self._sheet.write(row, column, value, self._times.get(type(value)))
            elif text := _cell_text(value):
                self._write_text(row, column, text, where)

    def _write_text(self, row: int, column: int, text: str, where: str) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise InputError(
                f"{where}: a cell of a sheet holds {_MOST_CHARACTERS:,} characters, and this needs {len(text):,}. "
                f"{_OTHER_FORMAT}; no finished row is asked again"
            )
        self._sheet.write_string(row, column, text, self._text)


WRITERS: dict[str, Writer] = {
    ".jsonl": _write_jsonl,
    ".ndjson": _write_jsonl,
    ".json": _write_json,
    ".csv": partial(_write_csv, suffix=".csv", usual_separator=","),
    ".tsv": partial(_write_csv, suffix=".tsv", usual_separator="\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
