"""What separates the cells of a CSV file, and where its table starts.

`csv.Sniffer` does not do here: it takes letters for separators in prose, and knows nothing of titles.
"""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from etude.files.csv_records import Splitter
from etude.files.header import Record, count_titles, fits

SEPARATORS = ",;\t|"

_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\1*\s*', re.IGNORECASE)
_LONGEST_NAME = 60


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    skip: int
    """Lines above the table."""
    spaced: bool = False
    """Whether a space follows each separator, as in files that are typed."""
    titles: Sequence[Record] = ()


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
    records: list[Record] = []
    with suppress(csv.Error):  # faults are left for the real reading, which names them
        records.extend(Splitter(lines[first:], first, separator, strict=False))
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
