"""Whether a costly method's learning curve can still reach a rate, and how many rows its next round gets.

Errors are taken to shrink by a constant factor with each doubling of the rows, as they did in the last round.
"""

import math
from collections.abc import Sequence

from etude.improve.ladder import Point

_FASTEST = 0.6
_GROWTH = 4
_USEFUL_PASSES, _MOST_PASSES = 3, 6
_LEAST_GAIN = 0.005


def can_reach(target: float, curve: Sequence[Point], rows: int, affordable: float) -> bool:
    """There are `rows`, and time for `affordable` more. Until all have been seen, it has the benefit of the doubt."""
    last = curve[-1]
    if last.rows >= _MOST_PASSES * rows:
        return False
    errors, factor = 1 - (last.rate.interval[1] if last.rows < rows else last.rate.value), _FASTEST
    if len(curve) > 1:
        earlier = curve[-2]
        shrunk = errors / max(1 - earlier.rate.value, 1e-9)
        factor = max(_FASTEST, min(1.0, shrunk) ** (1 / math.log2(last.rows / earlier.rows)))
    reach = min(last.rows + affordable, max(_USEFUL_PASSES * rows, last.rows + rows))
    return bool(1 - errors * factor ** math.log2(reach / last.rows) > target + _LEAST_GAIN)


def next_rows(trial: int, seen: int, rows: int) -> int:
    """A trial; then three times as many as so far, until all have been seen; then all of them again."""
    if seen >= rows:
        return rows
    wanted = (_GROWTH - 1) * seen or trial
    return wanted if 1.5 * wanted < rows - seen else rows - seen
