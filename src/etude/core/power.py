"""How large a gain the gate can see, found by simulating it."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etude.core.paired import sign_flip_p

POWER = 0.8
_TRIALS = 200
_NODES = 24
_GROUPS = 50
_STEPS = 2000


@dataclass(frozen=True, slots=True)
class World:
    """A policy passes a task when a normal score clears the bar for its pass rate. The score's variance is shared out:

    `task` and `group` are difficulty, which both policies meet; `knack` is one policy's own way with a whole group;
    the rest is that policy's luck on that task.
    """

    before: float
    after: float
    task: float = 0.5
    group: float = 0.0
    knack: float = 0.0


def simulate(world: World, sizes: Sequence[int], trials: int, seed: int = 0) -> Iterator[list[int]]:
    """For each trial, the tasks fixed less the tasks broken in each group. The time does not depend on their sizes."""
    import numpy as np
    from scipy.special import ndtr, ndtri

    generator = np.random.default_rng(seed)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)  # to average over the tasks' difficulty
    weights /= weights.sum()
    luck = math.sqrt(1 - world.task - world.group - world.knack)

    def by_group(variance: float) -> "np.typing.NDArray[np.float64]":
        return generator.normal(0, math.sqrt(variance), (len(sizes), 1))

    for _ in range(trials):
        difficulty = by_group(world.group) + math.sqrt(world.task) * nodes
        before, after = (
            ndtr((ndtri(rate) - difficulty - by_group(world.knack)) / luck) for rate in (world.before, world.after)
        )
        fixed, broken = ((1 - before) * after) @ weights, (before * (1 - after)) @ weights
        counts = generator.multinomial(sizes, np.stack([fixed, broken, 1 - fixed - broken], axis=1).clip(0, 1))
        yield (counts[:, 0] - counts[:, 1]).tolist()


def promotion_rate(world: World, sizes: Sequence[int], alpha: float, trials: int, seed: int = 0) -> float:
    return sum(sign_flip_p(_coarse(totals)) <= alpha for totals in simulate(world, sizes, trials, seed)) / trials


def detectable_gain(sizes: Sequence[int], alpha: float) -> float | None:
    """The smallest gain, in whole points around a pass rate of one half, that is promoted four times in five.

    None when these groups are too few for any gain to be. Beyond a hundred groups their number hardly matters, so all
    but the largest are merged.
    """
    if len(sizes) < fewest_groups(alpha):
        return None
    sizes = sorted(sizes, reverse=True)
    merged = sizes[:_GROUPS] + [sum(sizes[at::_GROUPS]) for at in range(_GROUPS, min(2 * _GROUPS, len(sizes)))]

    def seen(points: int) -> bool:
        return promotion_rate(World(0.5 - points / 200, 0.5 + points / 200), merged, alpha, _TRIALS) >= POWER

    points = bisect_left(range(101), True, lo=1, key=seen)
    return points / 100 if points <= 100 else None


def fewest_groups(alpha: float) -> int:
    """In which a candidate must gain, losing in none, to win at this level."""
    return math.ceil(-math.log2(alpha))


def _coarse(totals: Sequence[int]) -> list[int]:
    """On a grid that bounds the test's time. No total loses its sign."""
    step = max(1, sum(map(abs, totals)) // _STEPS)
    return [total // step if total < 0 else -(-total // step) for total in totals]
