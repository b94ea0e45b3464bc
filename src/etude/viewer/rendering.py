"""Templates into HTML, with the diffs and charts that they draw.

Every value is escaped, and the browser is told to load and run nothing else. Positions in charts are percentages, so
that a chart fits any width and its text stays text.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, partial
from importlib.resources import files
from itertools import groupby
from statistics import fmean
from urllib.parse import urlencode

import jinja2
from starlette.responses import HTMLResponse

from etude.core import words
from etude.core.statistics import BAND, Rate
from etude.evaluate.comparison import Comparison
from etude.improve.distill.result import Distilled, Share
from etude.improve.ladder import HEADINGS
from etude.improve.result import Improvement
from etude.store.mistakes import SURE
from etude.store.tallies import CHANGES, Alike
from etude.viewer import wording
from etude.viewer.runs import CHAINS, SAMPLE

Span = tuple[str, bool]
"""A piece of a text, and whether the other text lacks it."""

_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_PIECES = 1500
"""Matching is at least quadratic, so a longer stretch that differs is marked as a whole."""
_PLAIN_PIECES = 200
_POINTS = 300
_BINS = ("0", "<20", "20-40", "40-60", "60-80", ">80", "100")
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, the viewer's own forms would send the origin "null"
    "cache-control": "no-store",
}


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


def page(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(render(template, served=True, **values), status, _HEADERS)


def render(template: str, /, *, served: bool, **values: object) -> str:
    """What is not `served` stands alone, so it has no links."""
    return _templates(served).get_template(template).render(values).encode(errors="replace").decode()


@cache
def asset(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def url(path: str, **query: object) -> str:
    """`path` holds nothing but Etude's own ids. Users' text goes into the query."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


def word_diff(one: str, two: str) -> tuple[list[Span], list[Span]]:
    """First by line, and within lines that changed by word. The spans of each text join to that text."""
    left: list[Span] = []
    right: list[Span] = []
    for lines_one, lines_two, differ in _stretches(one.splitlines(keepends=True), two.splitlines(keepends=True)):
        words = _stretches(_WORDS.findall(lines_one), _WORDS.findall(lines_two)) if differ else None
        for words_one, words_two, changed in words or [(lines_one, lines_two, False)]:
            left.append((words_one, changed))
            right.append((words_two, changed))
    return _joined(left), _joined(right)


def patch_lines(diff: str) -> Iterator[tuple[str, str]]:
    """The lines of a unified diff, each with its kind: file, hunk, added, removed or same."""
    lines = diff.removesuffix("\n").split("\n")
    for at, text in enumerate(lines):
        if _is_header(lines[at : at + 3]) or _is_header(lines[max(at - 1, 0) : at + 2]):
            yield "file", text
        else:
            yield {"@": "hunk", "+": "added", "-": "removed"}.get(text[:1], "same"), text


@cache
def _templates(served: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(served=served, url=url, wording=wording, words=words)
    templates.globals.update(word_diff=word_diff, patch_lines=patch_lines)
    templates.filters.update(estimates=_estimates, histogram=_histogram, line=_line, shares=_shares, tradeoff=_tradeoff)
    templates.globals.update(BAND=BAND, CHAINS=CHAINS, CHANGES=CHANGES, HEADINGS=HEADINGS, SAMPLE=SAMPLE, SURE=SURE)
    templates.filters.update(percent=words.percent, points=words.points, duration=words.duration)
    templates.filters.update(number=wording.number, json=partial(json.dumps, ensure_ascii=False, indent=2))
    return templates


def _is_header(lines: Sequence[str]) -> bool:
    return [text[:3] for text in lines] == ["---", "+++", "@@ "]


def _stretches(one: Sequence[str], two: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    start = _shared(one, two)
    end = _shared(one[start:][::-1], two[start:][::-1])
    yield "".join(one[:start]), "".join(two[:start]), False
    a, b = one[start : len(one) - end], two[start : len(two) - end]
    if (size := max(len(a), len(b))) > _MOST_PIECES:
        yield "".join(a), "".join(b), True
    else:
        for tag, a1, a2, b1, b2 in SequenceMatcher(None, a, b, autojunk=size > _PLAIN_PIECES).get_opcodes():
            yield "".join(a[a1:a2]), "".join(b[b1:b2]), tag != "equal"
    yield "".join(one[len(one) - end :]), "".join(two[len(two) - end :]), False


def _shared(one: Sequence[str], two: Sequence[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), min(len(one), len(two)))


def _joined(spans: Sequence[Span]) -> list[Span]:
    runs = groupby((span for span in spans if span[0]), key=lambda span: span[1])
    return [("".join(text for text, _ in alike), changed) for changed, alike in runs]


def _estimates(result: Improvement) -> dict[str, list[Estimate]]:
    """By the tasks that they are of. Only those of one list compare."""
    rounds = list(enumerate(() if result.ladder else result.rounds, start=1))
    sections = {
        f"Held-back train, by the rows that {result.method} learned from": [
            Estimate(wording.counted(one.rows, "row"), one.rate, True) for one in result.curve
        ],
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


def _histogram(spread: Sequence[Alike]) -> list[Bin]:
    """Tasks by the pass rate of their first attempts. The three bins in the middle are the band."""
    counts = [0] * len(_BINS)
    for alike in spread:
        if alike.samples:
            counts[_bin(alike.passed / alike.samples)] += alike.tasks
    tallest = max(*counts, 1)
    return [Bin(_BINS[at], tasks, 100 * tasks / tallest, 2 <= at <= 4) for at, tasks in enumerate(counts)]


def _line(points: Sequence[tuple[int, float]]) -> Line:
    """In a square of 100. A long curve is drawn through the means of its stretches."""
    size = math.ceil(len(points) / _POINTS)
    stretches = [points[start : start + size] for start in range(0, len(points), size)]
    steps, values = ([fmean(point[axis] for point in one) for one in stretches] for axis in (0, 1))
    placed = [f"{x:.2f},{100 - y:.2f}" for x, y in zip(_scaled(steps), _scaled(values), strict=True)]
    return Line(" ".join(placed * 2 if len(placed) == 1 else placed), min(values), max(values))


def _tradeoff(result: Distilled) -> tuple[Line, float, tuple[float, float]]:
    """In a square of 100: agreement by the share handled, the height of the bound, and the policy's own place."""
    values = [1 - 2 * result.max_loss, *(one.agreement or 0 for one in result.tradeoff)]
    low, high = min(values), max(values)

    def place(share: Share) -> tuple[float, float]:
        return round(100 * (share.handled or 0), 2), round(100 * (high - (share.agreement or 0)) / (high - low), 2)

    line = Line(" ".join("{},{}".format(*place(one)) for one in result.tradeoff), low, high)
    return line, place(Share(agreement=1 - result.max_loss))[1], place(result.test if result.test.n else result.dev)


def _shares(counts: Mapping[str, int]) -> Iterator[tuple[str, float, float]]:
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
