"""Work within a race's time. Each piece is kept with its seconds, so a race that is run again takes the same turns."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from etude.core.errors import OutOfTime
from etude.core.policy import Policy
from etude.core.statistics import Paired, Rate, grouped_rate, loss_p
from etude.core.tasks import Task, task_set
from etude.evaluate.comparison import value
from etude.files.cache import Stage
from etude.models.spending import price
from etude.project.context import ProjectContext

T = TypeVar("T")

FEWEST_TASKS = 64

_PORTIONS = (8, FEWEST_TASKS, 128, 256)
"""The first shows at little cost whether a policy works at all, and has the loading of its model."""
_CLEARLY = 0.01
_BRIEF, _TOO_LONG = 0.05, 0.25
"""Shares of a race."""
_UNCOUNTED = 0.1
"""About so much of a race goes by between its pieces."""


class Clock:
    def __init__(self, context: ProjectContext, minutes: float) -> None:
        self._context, self.seconds, self._start = context, 60 * minutes, time.monotonic()
        self.spent = 0.0
        """By the pieces so far, in whichever process they were made. One that failed does not count."""

    def run(
        self, key: object, kind: type[T], work: Callable[[], T], reserve: float, holds: Callable[[T], bool]
    ) -> tuple[T, float]:
        """The result and its seconds. Raises OutOfTime where it would leave less than `reserve`.

        A result is used again as long as it `holds`. So is running out of time, until clearly more is left for it.
        """
        planned = self.seconds - self.spent - reserve

        def produce(artifacts: Path, _work: Path) -> None:
            began = time.monotonic()
            with self._context.progress.within(allowed := min(planned, self.seconds - (began - self._start) - reserve)):
                try:
                    self._context.progress.require_time(0)
                    record = {"value": to_jsonable_python(work())}
                except OutOfTime as error:
                    record = {"cut": str(error), "had": -math.inf if self._met_errors() else allowed}
            (artifacts / "result.json").write_text(json.dumps(record | {"seconds": time.monotonic() - began}))
            made.append(True)

        def load(artifacts: Path) -> tuple[T | OutOfTime, float]:
            record = json.loads((artifacts / "result.json").read_bytes())
            if "cut" in record:
                found: T | OutOfTime = OutOfTime(record["cut"])
                stands = planned <= record["had"] + _UNCOUNTED * self.seconds
            else:
                stands = holds(found := TypeAdapter(kind).validate_python(record["value"]))
            if not (made or stands):
                raise ValueError("it is out of date")
            return found, record["seconds"]

        made: list[bool] = []
        found, seconds = self._context.provider.cache.run(Stage("race", "1", key), produce, load).value
        self.spent += seconds
        if isinstance(found, OutOfTime):
            raise found
        return found, seconds

    def _met_errors(self) -> bool:
        """Whether work that was cut short did, as its time may have gone to a server that has been mended since."""
        store = self._context.store
        stopped = (part for part in store.runs.parts(store.runs.innermost or "") if part.status == "stopped")
        return any(store.tallies.totals(part.id).errors for part in stopped)


@dataclass(frozen=True, slots=True)
class Scores:
    """A policy's, on the first so many of the held-back tasks."""

    tasks: Sequence[Task]
    values: Sequence[float | None] = ()
    """None for an error."""
    pace: float | None = None
    """Seconds for each task."""
    cost: float | None = None

    @property
    def rate(self) -> Rate | None:
        known = [(task.group, one) for task, one in zip(self.tasks, self.values, strict=False) if one is not None]
        return grouped_rate(known, len(self.values) - len(known)) if known else None

    @property
    def mean(self) -> float:
        """For ranking, where errors count against a policy as they do at the gate."""
        return sum(filter(None, self.values)) / max(len(self.values), 1)

    @property
    def is_telling(self) -> bool:
        return len(self.values) >= min(FEWEST_TASKS, len(self.tasks))

    def lead(self, other: "Scores") -> float:
        """Over the tasks that both were asked about."""
        differences = [(one or 0) - (two or 0) for one, two in zip(self.values, other.values, strict=False)]
        return sum(differences) / max(len(differences), 1)

    def is_behind(self, other: "Scores | None") -> bool:
        if other is None or not self.is_telling:
            return False
        rows = zip(self.tasks, other.values, self.values, strict=False)
        return loss_p([Paired(task.group, theirs or 0, own or 0) for task, theirs, own in rows]) <= _CLEARLY


@dataclass(frozen=True, slots=True)
class _Portion:
    values: list[float | None]
    cost: float | None


class HeldBack:
    """Measures policies as the gate would, in growing portions, for as long as they are not clearly behind."""

    def __init__(self, context: ProjectContext, tasks: Sequence[Task], clock: Clock) -> None:
        self._context, self.tasks, self._clock = context, tasks, clock
        self._plan, self._metric = context.config.gate.plan(context.config.collect), context.config.gate.metric
        self._known: dict[tuple[Policy, int], tuple[_Portion, float]] = {}

    def measure(
        self, policy: Policy, label: str, leader: Scores | None, reserve: float, most: int = 0, briefly: bool = False
    ) -> Scores:
        """When the time is up, it gives what it has. A head takes seconds, so it is always measured whole.

        `briefly` leaves the time to others: it stops at FEWEST_TASKS if more would take long, and sooner for examples,
        whose long prompts can take up a whole race.
        """
        whole = min(most or len(self.tasks), len(self.tasks))
        sizes = [whole] if policy.head else [*(size for size in _PORTIONS if size < whole), whole]
        scores = Scores(self.tasks)
        with self._context.provider.keeping_weights():
            for size in sizes:
                share = (scores.pace or 0) * (size - len(scores.values)) / self._clock.seconds
                if briefly and (share > _BRIEF if scores.is_telling else policy.examples and share > _TOO_LONG):
                    break
                try:
                    portion, seconds = self._portion(policy, size, label, -math.inf if policy.head else reserve)
                except OutOfTime:
                    break
                added = size - len(scores.values)
                pace = scores.pace if scores.pace and added < _PORTIONS[0] else seconds / added
                scores = replace(scores, values=portion.values, pace=pace, cost=portion.cost)
                if scores.is_behind(leader) or (scores.is_telling and not scores.mean):
                    break
        return scores

    def _portion(self, policy: Policy, size: int, label: str, reserve: float) -> tuple[_Portion, float]:
        collector, tasks = self._context.collector, self.tasks

        def ask() -> _Portion:
            made = collector.collect("eval", policy, tasks, self._plan, f"{label}, held back", tasks[:size])
            made.require_verdicts()
            attempts = {one.task_id: one for one in collector.store.attempts.summaries(made.run)}
            values = [value(attempts[task.id], self._metric) if task.id in attempts else None for task in tasks[:size]]
            totals, cost = collector.store.tallies.totals(made.run), None
            if totals.prompt_tokens and totals.completion_tokens:
                each = (
                    count // (made.passed + made.failed) for count in (totals.prompt_tokens, totals.completion_tokens)
                )
                cost = price(collector.provider.table(policy), *each)
            return _Portion(values, cost)

        if (policy, size) not in self._known:
            asked = (policy, collector.provider.request_options(policy), self._plan)
            key = (*asked, task_set(tasks), size, collector.grader, self._metric)
            self._known[policy, size] = self._clock.run(key, _Portion, ask, reserve, lambda one: None not in one.values)
        return self._known[policy, size]
