"""Pass rates, the paired test and its power. All allow for the tasks of a group being alike.

If two policies are equally good, it is a coin toss which of them a group's difference favours. So the test flips the
signs of whole groups, and asks how often the total is as large as the one observed.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

    Chances = np.typing.NDArray[np.float64]

Decision = Literal["better", "worse", "within the bound", "not enough evidence"]
"""The third is about a student with a fallback, and its loss against the teacher."""
BAND = (0.2, 0.8)
"""Tasks with a pass rate between these have the most to teach."""
ENOUGH_GROUPS = 15

_SUBSETS = 20_000
_KINDS_OF_GROUP = 1000
"""With more, drawing subsets is slow, and their gains are as good as normal."""
_DIRECT_PRODUCTS = 1_000_000
_LEAST_P = 1e-12
"""What lies below is lost in the rounding of a Fourier transform."""

_POWER = 0.8
_TRIALS = 200
_NODES = 24
_GROUPS = 50
_STEPS = 2000


@dataclass(frozen=True, slots=True)
class Rate:
    value: float
    interval: tuple[float, float]
    """At 95%."""
    n: int
    left_out: int = 0
    """Further tasks, which errors left without a verdict."""


@dataclass(frozen=True, slots=True)
class Confusion:
    label: str
    given: str | None
    """None where the reply gave nothing in its place."""
    n: int


def pass_at_k(samples: int, passes: int, k: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a pass. Unbiased for the true pass@k."""
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)


def grouped_rate(scores: Sequence[tuple[str, float]], left_out: int = 0) -> Rate:
    """The mean of one or more (group, score from 0 to 1).

    The interval is Wilson's, on the number of independent tasks that would give the cluster-robust variance, with
    Student's quantile for the number of groups. It never counts on more tasks than there are.
    """
    from scipy.special import stdtrit

    n = len(scores)
    mean = sum(score for _, score in scores) / n
    residuals: defaultdict[str, float] = defaultdict(float)
    for group, score in scores:
        residuals[group] += score - mean
    groups = len(residuals)
    if groups < 2:
        return Rate(mean, (0.0, 1.0), n, left_out)

    variance = groups / (groups - 1) * sum(residual**2 for residual in residuals.values()) / n**2
    spread = mean * (1 - mean)
    # All passes, or none, say nothing about how alike a group's tasks are: assume that they are identical.
    effective = groups if spread == 0 else n if variance * n <= spread else spread / variance
    weight = float(stdtrit(groups - 1, 0.975)) ** 2 / effective
    centre = (mean + weight / 2) / (1 + weight)
    half = math.sqrt(weight * spread + weight**2 / 4) / (1 + weight)
    return Rate(mean, (max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))), n, left_out)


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
    """Whether the second policy is better than the first on the same tasks."""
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


@dataclass(frozen=True, slots=True)
class Scenario:
    """A policy passes a task when a normal score clears the bar for its pass rate. The score's variance is shared out:

    `task` and `group` are difficulty, which both policies meet; `knack` is one policy's own way with a whole group;
    the rest is that policy's luck on that task.
    """

    before: float
    after: float
    task: float = 0.5
    group: float = 0.0
    knack: float = 0.0


def promotion_rate(scenario: Scenario, sizes: Sequence[int], alpha: float, trials: int, seed: int = 0) -> float:
    """How often the paired test finds a gain, in simulated trials with groups of these sizes."""
    return sum(sign_flip_p(_coarse(totals)) <= alpha for totals in _simulate(scenario, sizes, trials, seed)) / trials


def detectable_gain(sizes: Sequence[int], alpha: float) -> float | None:
    """The smallest gain, in whole points around a pass rate of one half, that is promoted four times in five.

    None when these groups are too few for any gain to be. Beyond a hundred groups their number hardly matters, so all
    but the largest are merged.
    """
    if len(sizes) < fewest_groups(alpha):
        return None
    sizes = sorted(sizes, reverse=True)
    merged = sizes[:_GROUPS] + [sum(sizes[at::_GROUPS]) for at in range(_GROUPS, min(2 * _GROUPS, len(sizes)))]
    return _detectable_gain(tuple(merged), alpha)


@lru_cache
def _detectable_gain(sizes: tuple[int, ...], alpha: float) -> float | None:
    """A command asks before its work, and again for its advice."""

    def seen(points: int) -> bool:
        return promotion_rate(Scenario(0.5 - points / 200, 0.5 + points / 200), sizes, alpha, _TRIALS) >= _POWER

    points = bisect_left(range(101), True, lo=1, key=seen)
    return points / 100 if points <= 100 else None


def fewest_groups(alpha: float) -> int:
    """In which a candidate must gain, losing in none, to win at this level."""
    return math.ceil(-math.log2(alpha))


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


def _simulate(scenario: Scenario, sizes: Sequence[int], trials: int, seed: int = 0) -> Iterator[list[int]]:
    """For each trial, the tasks fixed less the tasks broken in each group. The time does not depend on their sizes."""
    import numpy as np
    from scipy.special import ndtr, ndtri

    generator = np.random.default_rng(seed)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)  # to average over the tasks' difficulty
    weights /= weights.sum()
    luck = math.sqrt(1 - scenario.task - scenario.group - scenario.knack)

    def by_group(variance: float) -> "np.typing.NDArray[np.float64]":
        return generator.normal(0, math.sqrt(variance), (len(sizes), 1))

    for _ in range(trials):
        difficulty = by_group(scenario.group) + math.sqrt(scenario.task) * nodes
        before, after = (
            ndtr((ndtri(rate) - difficulty - by_group(scenario.knack)) / luck)
            for rate in (scenario.before, scenario.after)
        )
        fixed, broken = ((1 - before) * after) @ weights, (before * (1 - after)) @ weights
        counts = generator.multinomial(sizes, np.stack([fixed, broken, 1 - fixed - broken], axis=1).clip(0, 1))
        yield (counts[:, 0] - counts[:, 1]).tolist()


def _coarse(totals: Sequence[int]) -> list[int]:
    """On a grid that bounds the test's time. No total loses its sign."""
    step = max(1, sum(map(abs, totals)) // _STEPS)
    return [total // step if total < 0 else -(-total // step) for total in totals]
