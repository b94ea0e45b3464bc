"""Two policies side by side: one attempt each on the same tasks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from etude.core.attempts import CAUSES, Cause
from etude.core.paired import Paired, gain_interval
from etude.core.policy import Policy
from etude.core.rates import Rate, grouped_rate
from etude.core.tasks import Task
from etude.loop.collection import Collector
from etude.rollout.settings import Plan
from etude.store.attempts import Mark

_PASSED = {"pass": True, "fail": False, "error": None, None: None}


@dataclass(frozen=True, slots=True)
class Comparison:
    """A task on which either policy met an error is in `errors` alone. The rates are None when no task is left."""

    n: int
    before: float | None
    after: float | None
    interval: tuple[float, float]
    """Of `after - before`."""
    confidence: float
    fixed: list[str]
    broken: list[str]
    errors: int
    causes_before: dict[Cause, int]
    causes_after: dict[Cause, int]
    fixed_from: dict[Cause, int]
    """Why the fixed tasks had failed. Many `format` or `cut_off` here mean a gain in form rather than in skill."""
    runs: tuple[str, ...]
    rates: tuple[Rate, ...] = ()
    """`before` and `after`, each with an interval of its own. Only `interval` says whether they differ."""


@dataclass(frozen=True, slots=True)
class SideBySide:
    runs: tuple[str, ...]
    rows: Sequence[tuple[Task, Mark, Mark]]

    def paired(self) -> list[Paired]:
        return [Paired(task.group, _PASSED[one.outcome], _PASSED[two.outcome]) for task, one, two in self.rows]

    def comparison(self, confidence: float) -> Comparison:
        graded = [(task, one, two) for task, one, two in self.rows if "error" not in (one.outcome, two.outcome)]
        rows = [(one, two) for _, one, two in graded]
        scores = [[(task.group, mark.outcome == "pass") for mark in marks] for task, *marks in graded]
        rates = tuple(map(grouped_rate, zip(*scores, strict=True)))
        fixed = [one for one, two in rows if (one.outcome, two.outcome) == ("fail", "pass")]
        return Comparison(
            n=len(rows),
            before=rates[0].value if rates else None,
            after=rates[1].value if rates else None,
            interval=gain_interval(self.paired(), confidence),
            confidence=confidence,
            fixed=[one.task_id for one in fixed],
            broken=[one.task_id for one, two in rows if (one.outcome, two.outcome) == ("pass", "fail")],
            errors=len(self.rows) - len(rows),
            causes_before=_causes(one for one, _ in rows),
            causes_after=_causes(two for _, two in rows),
            fixed_from=_causes(fixed),
            runs=self.runs,
            rates=rates,
        )


def side_by_side(collector: Collector, before: Policy, after: Policy, tasks: Sequence[Task], plan: Plan) -> SideBySide:
    if not tasks:
        return SideBySide((), [])
    runs, marks = [], []
    for side, policy in (("before", before), ("after", after)):
        collection = collector.collect("eval", policy, tasks, plan, f"{tasks[0].split}, {side}")
        collection.require_verdicts()
        runs.append(collection.run)
        marks.append({mark.task_id: mark for mark in collector.store.attempts.marks(collection.run)})
    return SideBySide(tuple(runs), [(task, marks[0][task.id], marks[1][task.id]) for task in tasks])


def _causes(marks: Iterable[Mark]) -> dict[Cause, int]:
    counts = Counter(mark.cause for mark in marks)
    return {cause: counts[cause] for cause in CAUSES if counts[cause]}
