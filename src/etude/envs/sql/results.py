"""Comparing the rows of two queries."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from etude.envs.sql.database import Row

_MOST_ARRANGEMENTS = 720


def are_among(rows: Sequence[Row], others: Sequence[Row], tolerance: float) -> bool:
    """Whether each row is among `others`, at least as often, with its columns in some order."""
    aligned = (align(arranged, others, tolerance=tolerance) for arranged in arrangements(rows, others, tolerance))
    return any(Counter(given) <= Counter(wanted) for given, wanted in aligned)


def arrangements(rows: Sequence[Row], others: Sequence[Row], tolerance: float) -> Iterator[Sequence[Row]]:
    """The rows as they are, and then in each order of their columns that puts every value in a column that has it."""
    if not rows or len(rows[0]) != len(others[0]):
        return
    yield rows
    near = _representatives(tuple(chain(*rows, *others)), tolerance)
    columns = list(zip(*rows, strict=True))
    own, theirs = (
        [{near.get(cell, cell) for cell in one} for one in zip(*some, strict=True)] for some in (rows, others)
    )
    fitting = [[at for at, values in enumerate(own) if values <= place] for place in theirs]

    def orders(taken: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if len(taken) == len(columns):
            yield taken
        else:  # of columns that are equal, one stands for all
            for at in {columns[at]: at for at in fitting[len(taken)] if at not in taken}.values():
                yield from orders((*taken, at))

    if all(fitting) and len({*chain(*fitting)}) == len(columns):
        for order in islice(orders(()), _MOST_ARRANGEMENTS):
            yield list(zip(*(columns[at] for at in order), strict=True))


def align(*results: Sequence[Row], tolerance: float) -> list[list[Row]]:
    """The results, all of one width, with a column's nearly equal numbers made equal. Two integers are never near."""
    columns = [_representatives(column, tolerance) for column in zip(*chain(*results), strict=True)]
    return [
        [tuple(column.get(cell, cell) for column, cell in zip(columns, row, strict=True)) for row in rows]
        for rows in results
    ]


def fits_ties(rows: Sequence[Row], ascending: Sequence[Row], descending: Sequence[Row], offset: int) -> bool:
    """Whether some way of breaking an ordered query's ties puts `rows` at `offset`.

    `ascending` and `descending` are that query's rows from the first on, with ties broken in opposite directions.
    """
    return all(
        Counter(rows[max(start - offset, 0) : max(end - offset, 0)]) <= Counter(ascending[start:end])
        for start, end in _tied_spans(ascending, descending)
    )


def _tied_spans(ascending: Sequence[Row], descending: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """A run of tied rows ends where both orders have given the same rows so far."""
    surplus: Counter[Row] = Counter()
    start = 0
    for end, pair in enumerate(zip(ascending, descending, strict=True), 1):
        for row, change in zip(pair, (1, -1), strict=True):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
        if not surplus or end == len(ascending):
            yield start, end
            start = end


def _representatives(column: Row, tolerance: float) -> dict[object, int | float]:
    """Map each number to the least one that it is near. Rounding instead would part neighbours at a boundary."""
    chosen: dict[object, int | float] = {}
    least: int | float = math.nan
    for number in sorted({cell for cell in column if isinstance(cell, int | float)}):
        integers = isinstance(number, int) and isinstance(least, int)
        if integers or not math.isclose(number, least, rel_tol=tolerance, abs_tol=tolerance):
            least = number
        chosen[number] = least
    return chosen
