"""Writing CSV, TSV, JSON Lines and JSON, all as UTF-8."""

import codecs
import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from etude.files.csv_layout import find_layout
from etude.files.gzipped import open_plain, suffix_of
from etude.files.writers.extended import Extended, cell_text

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_HARMLESS = re.compile(r"[-+](\d[\d.,]*([eE][-+]?\d+)?%?)?")
"""A number with its sign, or the sign alone."""
_HEAD_BYTES, _HEAD_LINES = 2**20, 200


def write_jsonl(stream: BinaryIO, table: Extended) -> None:
    stream.writelines(line + b"\n" for line in _objects(table))


def write_json(stream: BinaryIO, table: Extended) -> None:
    stream.write(b"[")
    stream.writelines((b",\n" if number else b"\n") + line for number, line in enumerate(_objects(table)))
    stream.write(b"\n]\n")


def _objects(table: Extended) -> Iterator[bytes]:
    return (json.dumps({**row.values, table.added: cell}, ensure_ascii=False).encode() for row, cell in table.rows)


def write_csv(stream: BinaryIO, table: Extended, suffix: str, usual_separator: str) -> None:
    """Text that a spreadsheet would run gets an apostrophe, unless it stood in such a file already."""
    source, names = suffix_of(table.source), list(table.shape.columns)
    style = _Style.of(table.source, usual_separator) if source == suffix else _Style(usual_separator, source == ".xlsx")
    own = cell_text if source in (".csv", ".tsv") else _as_text
    stream.write(codecs.BOM_UTF8 * style.marked)
    writer = csv.writer(_Lines(stream, style.line_end), delimiter=style.separator)
    writer.writerow([*map(own, names), table.added])
    writer.writerows([*(own(row.values.get(name)) for name in names), _as_text(cell)] for row, cell in table.rows)


def _as_text(value: object) -> str:
    text = cell_text(value)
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
