"""Where the marks of a chart go. Positions are percentages, so that a chart fits any width and its text stays text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.rates import BAND, Rate
from etude.loop.comparison import Comparison
from etude.loop.improve import Improvement
from etude.store.tallies import Alike

_POINTS = 300
_BINS = ("0", "<20", "20-40", "40-60", "60-80", ">80", "100")


@dataclass(frozen=True, slots=True)
class Estimate:
    label: str
    rate: Rate
    candidate: bool


@dataclass(frozen=True, slots=True)
class Bin:
    label: str
    tasks: int
    height: float
    in_band: bool


@dataclass(frozen=True, slots=True)
class Line:
    points: str
    low: float
    high: float


def estimates(result: Improvement) -> dict[str, list[Estimate]]:
    """By the tasks that they are of. Only those of one list compare."""
    rounds = list(enumerate(result.rounds, start=1))
    sections = {
        "Train, as sampled at the start of each round": [
            Estimate(f"Round {number}", one.sampled, number > 1) for number, one in rounds if one.sampled
        ],
        "Held-back train, after each round": [
            Estimate(f"Round {number}", one.held_back, True) for number, one in rounds if one.held_back
        ],
        "Dev, which the gate reads": _sides(result.gate.dev) if result.gate else [],
        "Test, which decides nothing": _sides(result.test)[: 2 if result.candidate else 1],
    }
    return {title: rows for title, rows in sections.items() if rows}


def histogram(spread: Sequence[Alike]) -> list[Bin]:
    """Tasks by the pass rate of their first attempts. The three bins in the middle are the band."""
    counts = [0] * len(_BINS)
    for alike in spread:
        if alike.samples:
            counts[_bin(alike.passed / alike.samples)] += alike.tasks
    tallest = max(*counts, 1)
    return [Bin(_BINS[at], tasks, 100 * tasks / tallest, 2 <= at <= 4) for at, tasks in enumerate(counts)]


def line(points: Sequence[tuple[int, float]]) -> Line:
    """In a square of 100. A long curve is drawn through the means of its stretches."""
    size = math.ceil(len(points) / _POINTS)
    stretches = [points[start : start + size] for start in range(0, len(points), size)]
    steps, values = ([fmean(point[axis] for point in one) for one in stretches] for axis in (0, 1))
    placed = [f"{x:.2f},{100 - y:.2f}" for x, y in zip(_scaled(steps), _scaled(values), strict=True)]
    return Line(" ".join(placed * 2 if len(placed) == 1 else placed), min(values), max(values))


def shares(counts: Mapping[str, int]) -> Iterator[tuple[str, float, float]]:
    """Each name with its start and its width, in one bar."""
    start, total = 0.0, sum(counts.values())
    for name, count in counts.items():
        if count:
            yield name, start, 100 * count / total
            start += 100 * count / total


def _sides(sides: Comparison) -> list[Estimate]:
    return [
        Estimate(label, rate, label == "After") for label, rate in zip(("Before", "After"), sides.rates, strict=False)
    ]


def _bin(rate: float) -> int:
    return sum((rate > 0, rate >= BAND[0], rate >= 0.4, rate >= 0.6, rate > BAND[1], rate == 1))


def _scaled(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    return [100 * (value - low) / (high - low) if high > low else 50 for value in values]
