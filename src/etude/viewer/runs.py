"""One run's tasks, rewards, training curves and failures, and two runs side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from etude.core.attempts import Attempt, Cause
from etude.core.statistics import BAND
from etude.improve.distill.result import Distilled, stored_distillation
from etude.improve.result import Improvement, stored_improvement
from etude.store.mistakes import Miss
from etude.store.runs import DISTILL, LAUNCH, Run, Stage
from etude.store.store import Store
from etude.store.tallies import Alike, Among, Cell, Change, RewardPart, TaskTally, Totals
from etude.store.tasks import StoredTask

CHAINS = 64
"""Of a task, in the grid."""
SAMPLE = 2000
"""The attempts that are read for reward parts, and the failures that are read for their feedback and their misses."""

_FEEDBACKS = 3
_MISSES = 10


@dataclass(frozen=True, slots=True)
class Summary:
    run: Run
    totals: Totals
    stage: Stage | None


@dataclass(frozen=True, slots=True)
class Curve:
    run: str
    name: str
    points: list[tuple[int, float]]
    """By step. One whose value was not a finite number is left out."""


@dataclass(frozen=True, slots=True)
class Failures:
    cause: Cause | None
    """None stands for errors."""
    count: int
    feedback: list[tuple[str, int]]


@dataclass(frozen=True, slots=True)
class Row:
    task: TaskTally
    text: str
    cells: list[Cell]
    owed: int
    """Chains of the plan that have no attempt yet."""

    @property
    def in_band(self) -> bool:
        return _in_band(self.task)


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Of the attempts of one run."""

    of: Summary
    spread: list[Alike]
    sizes: dict[Among, int]
    """How many tasks each choice of rows has."""
    rows: list[Row]
    rewards: dict[str, RewardPart]
    failures: list[Failures]
    misses: list[Miss]


@dataclass(frozen=True, slots=True)
class RunView:
    own: Summary
    around: list[Run]
    parts: list[Summary]
    improvement: Improvement | None
    distillation: Distilled | None
    curves: list[Curve]
    breakdown: Breakdown | None
    """Of its own attempts; or else of the part that is running; or else of its first part that has any."""

    @property
    def may_change(self) -> bool:
        """A run that did not finish may be resumed, and one that did may be a part of work that goes on."""
        return self.own.run.status != "done" or any(whole.status == "running" for whole in self.around)


@dataclass(frozen=True, slots=True)
class Sides:
    before: Run
    after: Run
    counts: dict[Change, int]
    rows: list[tuple[Change, StoredTask, Attempt, Attempt]]


def summaries(store: Store, runs: Iterable[Run]) -> list[Summary]:
    return [Summary(run, store.tallies.kept_totals(run), store.runs.stage(run)) for run in runs]


def improvement_of(run: Run) -> Improvement | None:
    finished = run.kind in ("improve", LAUNCH) and run.status == "done"
    return stored_improvement(run) if finished else None


def distillation_of(run: Run) -> Distilled | None:
    return stored_distillation(run) if (run.kind, run.status) == (DISTILL, "done") else None


def view_run(store: Store, run: Run, among: Among, limit: int, offset: int = 0) -> RunView:
    """`among`, `limit` and `offset` choose the rows of the grid."""
    own, *parts = summaries(store, [run, *store.runs.parts(run.id)])
    running = [part for part in reversed(parts) if part.run.status == "running"]
    shown = next((one for one in (own, *running, *parts) if one.totals.attempts), None)
    return RunView(
        own=own,
        around=store.runs.around(run.id),
        parts=parts,
        improvement=improvement_of(run),
        distillation=distillation_of(run),
        curves=[curve for one in (own, *parts) for curve in _curves(store, one.run.id)],
        breakdown=_breakdown(store, shown, among, limit, offset) if shown else None,
    )


def sides(store: Store, before: Run, after: Run, limit: int, offset: int = 0) -> Sides:
    """The tasks that broke come first."""
    changed = store.tallies.changed(before.id, after.id, limit, offset)
    get = store.attempts.get
    rows = [(change, store.tasks.of(one), get(one), get(two)) for change, one, two in changed]
    return Sides(before, after, store.tallies.changes(before.id, after.id), rows)


def _breakdown(store: Store, of: Summary, among: Among, limit: int, offset: int) -> Breakdown:
    run, spread = of.run, store.tallies.spread(of.run)
    sizes: dict[Among, int] = {
        "all": sum(alike.tasks for alike in spread),
        "band": sum(alike.tasks for alike in spread if _in_band(alike) and not of.totals.uneven),
        "unsolved": sum(alike.tasks for alike in spread if alike.unsolved),
        "errors": sum(alike.tasks for alike in spread if alike.erred),
    }
    rows = _rows(store, run, list(store.tallies.tasks(run.id, among, limit, offset)))
    rewards, misses = store.tallies.rewards(run.id, SAMPLE), store.misses.commonest(run.id, SAMPLE, _MISSES)
    return Breakdown(of, spread, sizes, rows, rewards, _failures(store, of), misses)


def _rows(store: Store, run: Run, tasks: Sequence[TaskTally]) -> list[Row]:
    cells = defaultdict(list)
    for cell in store.tallies.cells(run.id, [task.task_id for task in tasks], CHAINS):
        cells[cell.task_id].append(cell)
    planned = min(run.settings.get("plan", {}).get("k", 0), CHAINS)
    texts = {task_id: store.tasks.of(own[0].attempt).text for task_id, own in cells.items()}
    return [
        Row(task, texts.get(task.task_id, ""), cells[task.task_id], max(0, planned - len(cells[task.task_id])))
        for task in tasks
    ]


def _failures(store: Store, of: Summary) -> list[Failures]:
    counts: list[tuple[Cause | None, int]] = [*sorted(of.totals.causes.items(), key=lambda one: -one[1])]
    return [
        Failures(cause, count, store.tallies.feedback(of.run.id, cause, SAMPLE, _FEEDBACKS))
        for cause, count in (*counts, (None, of.totals.errors))
        if count
    ]


def _curves(store: Store, run: str) -> Iterator[Curve]:
    points = defaultdict(list)
    for step in store.metrics.steps(run):
        for name, value in step.values.items():
            if value is not None:
                points[name].append((step.step, value))
    return (Curve(run, name, points[name]) for name in sorted(points, key=lambda name: (name != "loss", name)))


def _in_band(task: TaskTally | Alike) -> bool:
    return bool(task.samples) and BAND[0] <= task.passed / task.samples <= BAND[1]
