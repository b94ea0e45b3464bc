"""Rows from a grid of text cells, be it a CSV file or a sheet: without the titles, header and totals around them."""

import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import median
from typing import Literal

from etude.core.errors import InputError
from etude.files.rows import MAX_ROW, Note, Row, column_key, named_twice, too_long

SAMPLE = 200
"""So many records, or lines, decide."""
QUOTING = 'Put a cell that holds a separator, a quote or a line break in quotes, and write its own quotes as "".'

_Sign = Literal["usual name", "name", "value", "sentence"]
_MAX_TITLES = 10
_USUAL_NAME = re.compile(
    r"\b(id|index|prompt|question|instruction|input|query|problem|text|sentence|context|title|subject|body|message"
    r"|content|description|review|comment|name|date|reference|answer|label|target|expected|output|completion|response"
    r"|reply|solution|summary|category|class|intent|sentiment|type|split|group|score|column)s?\b"
)
_DIGITS = re.compile(r"\d+")
_STOPS = ".?!\u3002\uff1f"
_NAME_WORDS, _LONGEST_NAME = 3, 120
_ENOUGH = 4
"""Values below a cell, to say that it is unlike them all."""

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?totals?|sum|average|count|(gesamt|zwischen)?summe|gesamt(ergebnis)?|totale|totaal|totalt|somme"
    r"|summa?|suma|razem|celkem|toplam|итого|всего|合计|总计|合計|합계",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[$€£¥]? ?(?P<whole>-?[0-9][0-9.,' \xa0]{0,24}?)(?:[.,](?P<part>[0-9]{1,2}|[0-9]{4,20}))?\s?[$€£%]?"
)


@dataclass(frozen=True, slots=True)
class Record:
    """A row of cells that is not empty. It takes the lines, or a sheet's rows, from `start` up to `end`, from 0."""

    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def is_lone_cell(self) -> bool:
        indexed_column = len(self.cells) == 2 and not self.cells[0]  # pandas leaves its index unnamed: ",prompt"
        return self.filled == 1 and not indexed_column


@dataclass(frozen=True, slots=True)
class Header:
    names: list[str]
    """Empty for a column that has none."""
    rows: int
    """How many records it takes."""
    sure: bool = True
    """If not, the first record is the header only because most files have one."""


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
    totals, left_out = _Totals(), []
    for record in chain(sample[header.rows :], records):
        cells, where = record.cells, f"{place} {record.start + 1}"
        if sum(map(len, cells)) > MAX_ROW:
            raise too_long(where)
        if cells in repeats:
            continue
        if totals.is_total(cells):
            left_out.append(f"{where} is left out as a total: {_shown(cells)}.")
        elif fits(cells, names) or (padded and len(cells) == len(header.names)):
            yield Row(_by_name(header.names, cells), where)
        else:
            raise _misfit(where, cells, names, header)
    if left_out:
        note(left_out[-1] + (f" So are {len(left_out) - 1:,} above it." if left_out[1:] else ""))


def fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether there is a cell under each name, and no value past the last name."""
    width = len(header)
    while width and not header[width - 1].strip():
        width -= 1
    return len(cells) >= width and not any(cell.strip() for cell in cells[width:])


def count_titles(records: Sequence[Record]) -> int:
    """A title is a lone cell, or a line that an empty one sets apart from a wider table. One column has none."""
    titles = 0
    for record, below in pairwise(records[: _MAX_TITLES + 1]):
        apart = below.start > record.end and record.filled < below.filled and not fits(below.cells, record.cells)
        if not (record.is_lone_cell or apart):
            break
        titles += 1
    return 0 if titles and records[titles].is_lone_cell else titles


def find_header(records: Sequence[Record]) -> Header:
    """From the first records below the titles. A row is a header as far as its cells are unlike those below them."""
    first, *below = ([cell.strip() for cell in record.cells] for record in records)
    if below[1:] and _is_upper_header(first, below[0], below[1:]):
        return Header(_joined(first, below[0]), 2)
    if below[1:] and _is_units(below[0], below[1:]):
        return Header(first, 2)
    signs = _signs(first, below)
    bare = sum(bool(_USUAL_NAME.fullmatch(_words(cell))) for cell in first) if signs["usual name"] else 0
    for_header, for_row = signs["name"] + signs["usual name"] + 2 * bare, signs["value"] + 2 * signs["sentence"]
    if for_header >= for_row:
        return Header(first, 1, sure=for_header > 2 * for_row + 1)
    used = {at for cells in (first, *below) for at, cell in enumerate(cells) if cell}
    return Header([_unnamed(at) if at in used else "" for at in range(len(first))], 0)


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


def _by_name(names: list[str], cells: list[str]) -> dict[str, str]:
    named = enumerate(zip(names, cells, strict=False))
    return {name or _unnamed(at): cell for at, (name, cell) in named if name or cell.strip()}


def _misfit(where: str, cells: list[str], names: list[str], header: Header) -> InputError:
    wanted = f"the header names {len(names)}: {', '.join(names)}" if header.rows else f"the first has {len(names)}"
    return InputError(
        f"{where}: the row has {len(cells)} cell(s), but {wanted}. "
        f"Give each column a name, and each row a cell in each. {QUOTING}"
    )


def _shown(cells: Iterable[str]) -> str:
    return textwrap.shorten(", ".join(f'"{cell.strip()[:40]}"' for cell in cells if cell.strip()), 200)


def _unnamed(position: int) -> str:
    return f"column {position + 1}"


def _is_upper_header(upper: list[str], lower: list[str], below: list[list[str]]) -> bool:
    """It spans columns that the row beneath it names, or that row has the usual names."""
    signs = _signs(lower, below)
    if len(upper) != len(lower) or upper == lower or signs["value"] or signs["sentence"]:
        return False
    usual, usual_above = signs["usual name"], sum(map(_is_usual_name, upper))
    begun = next(at for at, cell in enumerate(upper) if cell)
    if any(lower[at] and upper[at] in ("", upper[at - 1]) for at in range(begun + 1, len(upper))):
        return bool(usual or (signs["name"] and not usual_above))
    return bool(signs["name"]) and usual >= min(2, len(lower)) and usual > usual_above


def _is_units(cells: list[str], below: list[list[str]]) -> bool:
    """It has words above numbers, and nothing above the text."""
    numeric = [_are_numbers(_column(at, below)) for at in range(len(cells))]
    return not all(numeric) and all(numeric[at] and not _DIGITS.search(cell) for at, cell in enumerate(cells) if cell)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """The lower names. One that is missing is the one above it, and one that repeats gets that in front."""
    repeats, names, group = Counter(map(column_key, lower)), [], ""
    for above, name in zip(upper, lower, strict=True):
        group = above or group
        names.append(f"{group} {name}".strip() if name and repeats[column_key(name)] > 1 else name or above)
    return names


def _signs(cells: list[str], below: list[list[str]]) -> Counter[_Sign]:
    """What the cells of a row look like, each against its column."""
    rows = [row for row in below if row != cells]  # files that were joined repeat their header
    signs: Counter[_Sign] = Counter()
    for at, cell in enumerate(cells):
        values = _column(at, rows)
        if cell and _is_like(cell, values) and not _counts_columns(cells, at):
            signs["value"] += 1
        elif cell:
            signs["usual name"] += _is_usual_name(cell)
            if values and (sign := _sign_of_text(cell, values)):
                signs[sign] += 1
    return signs


def _column(at: int, rows: list[list[str]]) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at]]


def _are_numbers(values: list[str]) -> bool:
    return bool(values) and all(value.lstrip("-+$€£")[:1].isdigit() for value in values)


def _is_like(cell: str, values: list[str]) -> bool:
    """It recurs below, or does so with other digits, or is JSON like the rest."""
    if cell.startswith(('{"', '["')):
        return any(value.startswith(cell[:2]) for value in values)
    return _DIGITS.sub("0", cell.lower()) in {_DIGITS.sub("0", value.lower()) for value in values}


def _counts_columns(cells: list[str], at: int) -> bool:
    """As years do, and the 0, 1, 2 that pandas gives for names."""
    pairs = pairwise(cells[max(at - 1, 0) : at + 2])
    return any(all(n.isdecimal() and len(n) <= 4 for n in pair) and int(pair[1]) == int(pair[0]) + 1 for pair in pairs)


def _sign_of_text(cell: str, values: list[str]) -> _Sign | None:
    words, usual_words = len(cell.split()), median(len(value.split()) for value in values)
    ends = Counter(value[-1] for value in values)
    if cell[-1] in "?:" and not ends[cell[-1]] and len(values) >= _ENOUGH:  # a form's question, above its answers
        return "name"
    if cell[-1] in _STOPS and 2 * sum(ends[stop] for stop in _STOPS) > len(values) and ends[cell[-1]]:
        return "sentence"
    if len(cell) > _LONGEST_NAME and usual_words > _NAME_WORDS:
        return "sentence"
    over_numbers = not _DIGITS.search(cell) and _are_numbers(values)
    over_labels = 2 * len(set(values)) <= len(values) and min(Counter(values).values()) > 1
    if len(values) >= _ENOUGH and (over_numbers or over_labels):
        return "name"
    if usual_words <= _NAME_WORDS:
        return None
    if words <= _NAME_WORDS:
        return "name"
    return None if 2 * words < usual_words or _USUAL_NAME.search(_words(cell)) else "value"


def _is_usual_name(cell: str) -> bool:
    short = len(_words(cell).split()) <= _NAME_WORDS and not cell.endswith(tuple(_STOPS))
    return short and bool(_USUAL_NAME.search(_words(cell)))


def _words(cell: str) -> str:
    return re.sub(r"[\W\d_]+", " ", cell.lower()).strip()


class _Totals:
    """Tells the rows that a spreadsheet adds up from those above them. It keeps only the sums."""

    def __init__(self) -> None:
        self._rows = 0
        self._filled: defaultdict[int, int] = defaultdict(int)
        self._numbers: defaultdict[int, int] = defaultdict(int)
        self._sums: defaultdict[int, float] = defaultdict(float)
        self._sums_before: dict[int, float] = {}
        """At the last subtotal."""

    def is_total(self, cells: Sequence[str]) -> bool:
        """Any other row is added to the sums."""
        filled = {at: text for at, cell in enumerate(cells) if (text := cell.strip())}
        numbers = {at: number for at, text in filled.items() if (number := _number(text)) is not None}
        if self._rows > 1 and numbers and len(filled) - len(numbers) <= 1 and self._adds_up(filled, numbers):
            self._sums_before = dict(self._sums)
            return True
        self._rows += 1
        for at in filled:
            self._filled[at] += 1
        for at, number in numbers.items():
            self._numbers[at] += 1
            self._sums[at] += number
        return False

    def _adds_up(self, filled: dict[int, str], numbers: dict[int, float]) -> bool:
        """Two signs of three: the bare word, a sum, and a gap in a column that nearly every row fills."""
        first = min(filled)
        label = "" if first in numbers else filled[first].rstrip(": ")
        if len(filled) - len(numbers) != bool(label) or (label and not any(map(_TOTAL.fullmatch, label.split()))):
            return False
        gaps = [at for at, count in self._filled.items() if at not in filled and count >= 0.9 * self._rows]
        sums = [self._is_sum(at, number) for at, number in numbers.items()]
        if not label:
            return all(sums) and any(not self._numbers[at] for at in gaps)
        return bool(_TOTAL.fullmatch(label)) + any(sums) + bool(gaps) >= 2

    def _is_sum(self, at: int, number: float) -> bool:
        if not self._numbers[at]:
            return number == self._rows
        sums = self._sums[at], self._sums[at] - self._sums_before.get(at, 0)
        return number not in (0, 1) and any(math.isclose(number, one, abs_tol=0.006) for one in sums)


def _number(text: str) -> float | None:
    """With either mark for decimals. One before three digits is taken for thousands, in all rows alike."""
    if not (match := _NUMBER.fullmatch(text)):
        return None
    return float(f"{re.sub(r'[^-0-9]', '', match['whole'])}.{match['part'] or 0}")
