"""Rows from CSV and TSV. Every cell stays text, so "007" keeps its zeros."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.grid import QUOTING, SAMPLE, Record, count_titles, fits, read_grid
from etude.files.rows import MAX_ROW, Note, Row, too_long
from etude.files.text import find_encoding, read_lines

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\1*\s*', re.IGNORECASE)
_LONGEST_NAME = 60


def read_csv(stream: BinaryIO, name: str, note: Note, usual_separator: str = ",") -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))  # one limit for the process, so only ever raise it
    lines = read_lines(stream, name, find_encoding(stream, name, note))
    sample = list(islice(lines, SAMPLE))
    layout = find_layout(sample, usual_separator)
    records = _Splitter(chain(sample[layout.skip :], lines), layout.skip, layout.separator, spaced=layout.spaced)
    try:
        yield from read_grid(layout.titles, records, f"{name}, line", note)
    except csv.Error as error:
        where = f"{name}, line {records.line + 1}"
        if "field limit" in str(error):
            raise too_long(where) from None
        raise InputError(f"{where}: a quote opens a cell but does not close it. {QUOTING}") from None
    if records.first_stray is not None:
        note(f"{name}, line {records.first_stray + 1} has a quote that encloses no cell. Such quotes are kept as text.")


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    skip: int
    """Lines above the table."""
    spaced: bool = False
    """Whether a space follows each separator, as in files that are typed."""
    titles: Sequence[Record] = ()


def find_layout(lines: Sequence[str], usual: str) -> Layout:
    """The layout that most of the first `lines` fit. Failing one, the file has a single column.

    `csv.Sniffer` does not do here: it takes letters for separators in prose, and knows nothing of titles.
    """
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    first = 1 if hint else 0
    separators = hint[1] if hint else usual + _SEPARATORS.replace(usual, "")
    rated = [found for separator in separators if (found := _rate(lines, first, separator))]
    if not rated:
        return Layout(separators[0], first)
    return max(rated, key=lambda found: found[0])[1]


def _rate(lines: Sequence[str], first: int, separator: str) -> tuple[tuple[float, int, int], Layout] | None:
    """The table that this separator gives, if any, and how good it is: regular, then early, then wide."""
    records: list[Record] = []
    with suppress(csv.Error):  # faults are left for the real reading, which names them
        records.extend(_Splitter(lines[first:], first, separator, strict=False))
    titles = count_titles(records)
    if not records or records[titles].is_lone_cell:
        return None
    header, *body = records[titles:]
    regular = sum(len(one.cells) == len(header.cells) or fits(one.cells, header.cells) for one in body)
    share = regular / len(body) if body else 1.0
    # Prose in a single column can look like a table under a title, so that reading needs evidence.
    padded = len(records[0].cells) == len(header.cells)  # as a spreadsheet saves a title
    if titles and not (body and share > 0.5 and (padded or not _is_prose(header))):
        return None
    spaced = all(cell.startswith(" ") for cell in header.cells[1:] if cell)
    return (share, -titles, header.filled), Layout(separator, header.start, spaced, records[:titles])


def _is_prose(record: Record) -> bool:
    cells = [cell.strip() for cell in record.cells if cell.strip()]
    return cells[-1].endswith((".", "!", "?")) or any(len(cell) > _LONGEST_NAME or "\n" in cell for cell in cells)


class _Splitter:
    """Iterate over it for the records that are not empty. That raises csv.Error at a quote that is not closed.

    Many programs write TSV with no quoting at all, so there a quote may be plain text.
    """

    def __init__(
        self, lines: Iterable[str], first: int, separator: str, *, spaced: bool = False, strict: bool = True
    ) -> None:
        self.line = first
        """Where the record that is being read starts, from 0."""
        self.first_stray: int | None = None
        """The first line whose quotes were kept as text."""
        self._lines, self._separator, self._spaced, self._strict = iter(lines), separator, spaced, strict
        self._taken: list[str] = []
        self._put_back: deque[str] = deque()
        self._tabs = 0

    def __iter__(self) -> Iterator[Record]:
        while (cells := self._next_cells()) is not None:
            record = Record(self.line, self.line + len(self._taken), cells)
            self.line = record.end
            if record.filled:
                yield record

    def _next_cells(self) -> list[str] | None:
        self._taken = []
        reader = csv.reader(self._feed(), delimiter=self._separator, skipinitialspace=self._spaced, strict=self._strict)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if not self._are_rows(self._taken[:1]) or ("field limit" in str(error) and not self._tabs):
                raise
            return self._unquoted()
        if cells and (self._taken[1:] or len(cells) <= self._tabs) and self._tabs and self._are_rows(self._taken):
            return self._unquoted()
        return cells

    def _feed(self) -> Iterator[str]:
        while (line := self._put_back.popleft() if self._put_back else next(self._lines, None)) is not None:
            self._taken.append(line)
            self._tabs = self._tabs or (line.count("\t") if self._separator == "\t" and not self._taken[1:] else 0)
            yield line

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether each is a whole row of a TSV file. An indented one goes on with the cell before it."""
        whole = all(line.count("\t") == self._tabs for line in lines if line.strip())
        return self._separator == "\t" and whole and not any(line.startswith("\t") for line in lines[1:])

    def _unquoted(self) -> list[str]:
        self._put_back.extendleft(reversed(self._taken[1:]))
        del self._taken[1:]
        self.first_stray = self.line if self.first_stray is None else self.first_stray
        return self._taken[0].removesuffix("\n").split("\t")
