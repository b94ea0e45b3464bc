"""Where the header of a CSV file is, and what separates its cells.

`csv.Sniffer` does not do here: it takes letters for separators in prose, and knows nothing of titles.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

SEPARATORS = ",;\t|"
SAMPLE_LINES = 200
MAX_TITLES = 10

_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\1*\s*', re.IGNORECASE)
_LONGEST_NAME = 60


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    skip: int
    """Lines above the header."""
    spaced: bool = False
    """Whether a space follows each separator, as in files that are typed."""


@dataclass(frozen=True, slots=True)
class _Record:
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def find_layout(lines: Sequence[str], usual: str) -> Layout:
    """The layout that most of the first `lines` fit. Failing one, the file has a single column."""
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    first = 1 if hint else 0
    separators = hint[1] if hint else usual + SEPARATORS.replace(usual, "")
    rated = [found for separator in separators if (found := _rate(lines, first, separator))]
    if not rated:
        return Layout(separators[0], first)
    return max(rated, key=lambda found: found[0])[1]


def _rate(lines: Sequence[str], first: int, separator: str) -> tuple[tuple[float, int, int], Layout] | None:
    """The table that this separator gives, if any, and how good it is: regular, then early, then wide."""
    records = _records(lines, first, separator)
    titles = _count_titles(records)
    if not records or _is_lone_cell(records[titles]):
        return None
    header, *body = records[titles:]
    regular = sum(fits(record.cells, header.cells) for record in body) / len(body) if body else 1.0
    # Prose in a single column can look like a table under a title, so that reading needs evidence.
    padded = len(records[0].cells) == len(header.cells)  # as a spreadsheet saves a title
    if titles and not (body and regular > 0.5 and (padded or not _is_prose(header))):
        return None
    spaced = all(cell.startswith(" ") for cell in header.cells[1:] if cell)
    return (regular, -titles, header.filled), Layout(separator, header.start, spaced)


def fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether there is a cell under each name, and no value past the last name."""
    width = len(header)
    while width and not header[width - 1].strip():
        width -= 1
    return len(cells) >= width and not any(cell.strip() for cell in cells[width:])


def _records(lines: Sequence[str], first: int, separator: str) -> list[_Record]:
    """The records that are not empty. Faults are left for the real reading, which names them."""
    reader = csv.reader(lines[first:], delimiter=separator)
    records, start = [], first
    try:
        for cells in reader:
            records.append(_Record(start, first + reader.line_num, cells))
            start = records[-1].end
    except csv.Error:
        pass
    return [record for record in records if record.filled]


def _count_titles(records: Sequence[_Record]) -> int:
    """A title is a lone cell, or a line that an empty one sets apart from a wider table."""
    titles = 0
    for record, below in pairwise(records[: MAX_TITLES + 1]):
        apart = below.start > record.end and record.filled < below.filled and not fits(below.cells, record.cells)
        if not (_is_lone_cell(record) or apart):
            break
        titles += 1
    return titles


def _is_prose(record: _Record) -> bool:
    cells = [cell.strip() for cell in record.cells if cell.strip()]
    return cells[-1].endswith((".", "!", "?")) or any(len(cell) > _LONGEST_NAME or "\n" in cell for cell in cells)


def _is_lone_cell(record: _Record) -> bool:
    indexed_column = len(record.cells) == 2 and not record.cells[0]  # pandas leaves its index unnamed: ",prompt"
    return record.filled == 1 and not indexed_column
