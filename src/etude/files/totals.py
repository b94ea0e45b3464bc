"""The rows that a spreadsheet adds up from those above them."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?totals?|sum|average|count|(gesamt|zwischen)?summe|gesamt(ergebnis)?|totale|totaal|totalt|somme"
    r"|summa?|suma|razem|celkem|toplam|итого|всего|合计|总计|合計|합계",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[$€£¥]? ?(?P<whole>-?[0-9][0-9.,' \xa0]{0,24}?)(?:[.,](?P<part>[0-9]{1,2}|[0-9]{4,20}))?\s?[$€£%]?"
)


class Totals:
    """Takes a table's rows in order, and keeps only their sums."""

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
