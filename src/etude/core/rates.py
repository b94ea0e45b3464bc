"""Pass rates, with intervals that allow for tasks of a group being alike."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

BAND = (0.2, 0.8)
"""Tasks with a pass rate between these have the most to teach."""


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
