"""Whether a column's 1.234 is near one or near a thousand. No cell decides that alone."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from etude.core.errors import InputError
from etude.ingest.cells import most
from etude.ingest.table import Table

Mark = Literal[".", ","]

_SPACE = " '\u2019\u00a0\u202f"
_FIGURE = re.compile(
    rf"(?P<before>[-+\u2212]?[$€£]?\s?)(?P<digits>\d(?:[\d.,{_SPACE}]*\d)?)(?P<after>\s?[^\d\s]{{0,4}})"
)
_WRITTEN: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_SPACE}]\d{{3}})+)(?:\.\d+)?"),
    ",": re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[.{_SPACE}]\d{{3}})+)(?:,\d+)?"),
}
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_IN_PROSE = re.compile(r"(?<![\d.,])\d+(?:[.,]\d+)++")


def with_point(text: str) -> str:
    """A number with a decimal comma, as in 1234.5. Any other text stays as it is."""
    figure = _FIGURE.fullmatch(text.strip())
    if not figure or not _WRITTEN[","].fullmatch(figure["digits"]):
        return text
    return figure["before"] + re.sub(f"[.{_SPACE}]", "", figure["digits"]).replace(",", ".") + figure["after"]


def guess_mark(table: Table, key: str, inputs: Sequence[str]) -> Mark:
    """By the column's own numbers or, where they cannot tell, by those that the `inputs` mention."""
    cells = [(cell.strip(), row.where) for row in table.rows if isinstance(cell := row.values.get(key), str)]
    if not most((text for text, _ in cells), _FIGURE.fullmatch):
        return "."
    figures = {figure["digits"]: where for text, where in reversed(cells) if (figure := _FIGURE.fullmatch(text))}
    if len(sure := _sure(figures)) == 2:
        both = " and ".join(f"{digits} ({figures[digits]})" for digits in sure.values())
        raise InputError(
            f"{table.quoted([key])} has both decimal points and decimal commas: {both}. "
            "Write them all one way, or name the right mark with --decimal . or --decimal ,"
        )
    doubtful = [digits for digits in figures if len(_marks(digits)) == 2 and {".", ","} & set(digits)]
    if sure or not doubtful:
        return next(iter(sure), ".")
    prose = (number for name in inputs for cell in table.values(name) for number in _IN_PROSE.findall(str(cell)))
    if len(marks := _beside_whole_numbers(doubtful, figures) or set(_sure(prose))) == 1:
        return marks.pop()
    raise InputError(
        f"{figures[doubtful[-1]]}: cannot tell whether the mark in {doubtful[-1]} is a decimal one or parts thousands, "
        f"and no number in {table.quoted([key])} shows it. Name the decimal mark with --decimal . or --decimal ,"
    )


def _marks(digits: str) -> list[Mark]:
    return [mark for mark, written in _WRITTEN.items() if written.fullmatch(digits)]


def _sure(figures: Iterable[str]) -> dict[Mark, str]:
    """For each mark, a number that can be read with it alone."""
    return {marks[0]: digits for digits in figures if len(marks := _marks(digits)) == 1}


def _beside_whole_numbers(doubtful: Sequence[str], figures: Iterable[str]) -> set[Mark]:
    """Who writes 4500 does not part thousands. Who writes 17, and not 17.000, does not write 1.2 as 1.200."""
    whole = [digits for digits in figures if digits.isdigit()]
    if any(len(digits) > 3 for digits in whole):
        return {mark for mark in _OTHER for digits in doubtful if mark in digits}
    return {_OTHER[mark] for mark in _OTHER for digits in doubtful if whole and mark in digits and digits[-1] == "0"}
