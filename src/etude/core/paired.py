"""The paired test: is one policy better than another on the same tasks?

If the two are equally good, it is a coin toss which of them a group's difference favours. So the test flips the signs
of whole groups, and asks how often the total is as large as the one observed.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

    Chances = np.typing.NDArray[np.float64]

Decision = Literal["better", "worse", "not enough evidence"]

_SUBSETS = 20_000
_KINDS_OF_GROUP = 1000
"""With more, drawing subsets is slow, and their gains are as good as normal."""
_DIRECT_PRODUCTS = 1_000_000
_LEAST_P = 1e-12
"""What lies below is lost in the rounding of a Fourier transform."""


@dataclass(frozen=True, slots=True)
class Paired:
    """How well each policy did one task: a pass or a fail, or a score from 0 to 1. None where that is not known."""

    group: str
    before: float | None
    after: float | None

    @property
    def least_gain(self) -> float:
        """What is unknown on one side counts against the candidate. A task that is unknown on both says nothing."""
        if self.before is None:
            return 0 if self.after is None else self.after - 1
        return (self.after or 0) - self.before


@dataclass(frozen=True, slots=True)
class Evidence:
    decision: Decision
    p_value: float
    """One-sided: that of a loss where the decision is `worse`, and otherwise that of a gain."""


def decide(tasks: Sequence[Paired], alpha: float) -> Evidence:
    if (p_gain := gain_p((task.group, task.least_gain) for task in tasks)) <= alpha:
        return Evidence("better", p_gain)
    if (p_loss := loss_p(tasks)) <= alpha:
        return Evidence("worse", p_loss)
    return Evidence("not enough evidence", p_gain)


def loss_p(tasks: Sequence[Paired]) -> float:
    """Over the tasks that are known on both sides."""
    return gain_p((group, -difference) for group, difference in _differences(tasks))


def gain_p(differences: Iterable[tuple[str, float]]) -> float:
    """For each task's (group, difference).

    Totals that are not whole are rounded to a grid. Rounding treats both signs alike, so the test stays exact.
    """
    totals = [rounded for total in _totals(differences).values() if (rounded := round(total, 9))]
    scale = 1.0
    if any(total % 1 for total in totals):
        steps = max(100_000, 30 * len(totals))
        scale = 10.0 ** math.floor(math.log10(steps / sum(map(abs, totals))))
    return sign_flip_p(round(total * scale) for total in totals)


def sign_flip_p(totals: Iterable[int]) -> float:
    """The exact chance that the groups' totals, under random signs, sum to at least what they do."""
    import numpy as np
    from scipy.special import bdtr

    totals = [total for total in totals if total]
    unit = math.gcd(*totals) or 1
    # The distribution is symmetric, and its lower tail is the more precise one.
    tail = 1 - sum(total for total in totals if total < 0) // unit
    # Each holds, at s, the chance that those of its groups whose sign comes up positive have sizes that add to s.
    parts = deque([np.ones(1)])
    for size, count in sorted(Counter(abs(total) // unit for total in totals).items()):
        most = min(count, (tail - 1) // size)
        part = np.zeros(size * most + 1)
        part[::size] = np.diff(bdtr(np.arange(most + 1), count, 0.5), prepend=0)
        parts.append(part)
    while len(parts) > 1:
        parts.append(_convolve(parts.popleft(), parts.popleft())[:tail])
    return min(1.0, max(_LEAST_P, float(parts[0].sum())))


def gain_interval(tasks: Sequence[Paired], confidence: float) -> tuple[float, float]:
    """The gains that the sign-flip test would not reject, over the tasks that are known on both sides.

    Where the groups agree, that would be a point. It is then widened by the share of groups that could be otherwise
    without one turning up, though never across zero if the test has rejected that.
    """
    if not (differences := _differences(tasks)):
        return -1.0, 1.0
    totals, sizes = _totals(differences), Counter(group for group, _ in differences)
    mean, tail = sum(totals.values()) / len(differences), (1 - confidence) / 2
    low, high = _typical_gains(Counter((round(totals[group], 9), sizes[group]) for group in sizes), mean, tail)
    unseen = 1 - tail ** (1 / len(sizes))
    if math.isclose(low, mean, abs_tol=1e-8):
        low -= unseen * (low if low > 0 else low + 1)
    if math.isclose(high, mean, abs_tol=1e-8):
        high += unseen * (-high if high < 0 else 1 - high)
    return low, high


def _typical_gains(groups: Counter[tuple[float, int]], mean: float, tail: float) -> tuple[float, float]:
    """The central quantiles of the gain within a random half of the groups (Hartigan), counted by (total, size)."""
    import numpy as np

    if len(groups) > _KINDS_OF_GROUP:
        spread = math.sqrt(sum(alike * (total - mean * size) ** 2 for (total, size), alike in groups.items()))
        half = -NormalDist().inv_cdf(tail) * spread / sum(alike * size for (_, size), alike in groups.items())
        return max(-1.0, mean - half), min(1.0, mean + half)
    generator = np.random.default_rng(0)
    gained, counted = np.zeros(_SUBSETS), np.zeros(_SUBSETS)
    for (total, size), alike in sorted(groups.items()):
        taken = generator.binomial(alike, 0.5, _SUBSETS)
        gained += taken * total
        counted += taken * size
    gains = gained / np.maximum(counted, 1)
    low = np.quantile(np.where(counted > 0, gains, -1.0), tail, method="lower")
    high = np.quantile(np.where(counted > 0, gains, 1.0), 1 - tail, method="higher")
    return float(low), float(high)


def _convolve(one: "Chances", two: "Chances") -> "Chances":
    import numpy as np

    if len(one) * len(two) <= _DIRECT_PRODUCTS:
        return np.convolve(one, two)
    length = len(one) + len(two) - 1
    padded = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(one, padded) * np.fft.rfft(two, padded))[:length]


def _differences(tasks: Iterable[Paired]) -> list[tuple[str, float]]:
    return [(t.group, t.after - t.before) for t in tasks if t.before is not None and t.after is not None]


def _totals(differences: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for group, difference in differences:
        totals[group] += difference
    return totals
