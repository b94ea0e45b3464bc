"""Results by label and by field, from what the grader read off each reply. Attempts that met an error are left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from etude.collect.collector import Collector
from etude.core.attempts import Verdict
from etude.core.statistics import Confusion
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn

_CONFUSIONS = 10


@dataclass(frozen=True, slots=True)
class LabelResult:
    label: str
    n: int
    """The tasks that have it."""
    precision: float | None
    """None if no reply gave it."""
    recall: float | None
    """None if no task has it."""
    recall_before: float | None = None
    """The baseline's, where there is one."""


@dataclass(frozen=True, slots=True)
class FieldResult:
    field: str
    n: int
    """The tasks whose reference has it."""
    rate: float
    rate_before: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Breakdown:
    """All are empty unless the tasks have labels, or fields."""

    labels: list[LabelResult] = field(default_factory=list)
    confusions: list[Confusion] = field(default_factory=list)
    """The commonest."""
    fields: list[FieldResult] = field(default_factory=list)

    @property
    def parts(self) -> dict[str, Any]:
        """As keyword arguments, for a result that has a breakdown."""
        return {one.name: getattr(self, one.name) for one in fields(Breakdown)}


def break_down(collector: Collector, tasks: Sequence[Task], run: str, before: str | None = None) -> Breakdown:
    """Of `run`, with the recall and the rates of the run `before` beside them."""
    environment = collector.environment
    if not isinstance(environment, BuiltIn) or not any(environment.labels(t) or environment.fields(t) for t in tasks):
        return Breakdown()
    graded = list(_graded(collector, tasks, run))
    labels, confusions = _by_label(environment, graded)
    by_field = _by_field(environment, graded)
    if before:
        earlier = break_down(collector, tasks, before)
        recalls, rates = (
            {one.label: one.recall for one in earlier.labels},
            {one.field: one.rate for one in earlier.fields},
        )
        labels = [replace(one, recall_before=recalls.get(one.label)) for one in labels]
        by_field = [replace(one, rate_before=rates.get(one.field)) for one in by_field]
    return Breakdown(labels=labels, confusions=confusions, fields=by_field)


def _graded(collector: Collector, tasks: Sequence[Task], run: str) -> Iterator[tuple[Task, Verdict]]:
    by_id = {task.id: task for task in tasks}
    for attempt in collector.store.attempts.of_run(run):
        if attempt.verdict and attempt.outcome != "error" and attempt.task_id in by_id:
            yield by_id[attempt.task_id], attempt.verdict


def _by_label(
    environment: BuiltIn, graded: Sequence[tuple[Task, Verdict]]
) -> tuple[list[LabelResult], list[Confusion]]:
    """Where a task accepts any of several labels, a pass has the one that it gave."""
    wanted, given, right = Counter[str](), Counter[str](), Counter[str]()
    confused, having = Counter[tuple[str, str | None]](), set[tuple[str, str]]()
    for task, verdict in graded:
        said = set(verdict.details.get("labels", ()))
        own = said if verdict.outcome == "pass" and said else set(environment.labels(task))
        wanted.update(own)
        given.update(said)
        right.update(own & said)
        having.update((label, task.id) for label in own)
        confused.update((label, other) for label in sorted(own - said) for other in sorted(said - own) or [None])
    tasks = Counter(label for label, _ in having)
    labels = [
        LabelResult(label, tasks[label], _share(right[label], given[label]), _share(right[label], wanted[label]))
        for label in sorted(wanted | given, key=lambda label: (-tasks[label], label))
    ]
    return labels, [Confusion(*pair, count) for pair, count in confused.most_common(_CONFUSIONS)]


def _by_field(environment: BuiltIn, graded: Sequence[tuple[Task, Verdict]]) -> list[FieldResult]:
    wanted, right, having = Counter[str](), Counter[str](), set[tuple[str, str]]()
    for task, verdict in graded:
        own = environment.fields(task)
        wanted.update(own)
        right.update(own if verdict.outcome == "pass" else set(own) & set(verdict.details.get("right_fields", ())))
        having.update((name, task.id) for name in own)
    tasks = Counter(name for name, _ in having)
    return [FieldResult(name, count, right[name] / wanted[name]) for name, count in sorted(tasks.items(), key=_by_size)]


def _by_size(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
