"""Two policies side by side: one attempt each on the same tasks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from etude.collect.collector import Collector
from etude.core.attempts import CAUSES, Cause
from etude.core.policy import Policy
from etude.core.statistics import Paired, Rate, gain_interval, grouped_rate
from etude.core.tasks import Task
from etude.core.words import points
from etude.evaluate.served import OCCASION, sample_together
from etude.project.config import Metric
from etude.rollout.settings import Plan
from etude.store.attempts import AttemptSummary
from etude.store.store import Store

NO_ANSWER: tuple[Cause, ...] = ("format", "cut_off")


@dataclass(frozen=True, slots=True)
class MeanScores:
    before: float
    after: float
    interval: tuple[float, float]
    """Of `after - before`."""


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
    """Why the fixed tasks had failed."""
    runs: tuple[str, ...]
    rates: tuple[Rate, ...] = ()
    """`before` and `after`, each with an interval of its own. Only `interval` says whether they differ."""
    both_erred: int = 0
    """Of `errors`. The gate leaves these out, and counts the others against the candidate."""
    form: float | None = None
    """The part of `after - before` from tasks where the side that failed gave no answer: `format` or `cut_off`."""
    scores: MeanScores | None = None
    """Where they are the metric."""

    def about_form(self) -> str:
        """How much of a gain is form. Empty where there is no gain."""
        if self.form is None or self.before is None or self.after is None or self.after <= self.before:
            return ""
        if not (silent := sum(self.fixed_from.get(cause, 0) for cause in NO_ANSWER)):
            return "None of the gain is form: every fixed task had held an answer."
        return (
            f"Form accounts for {points(self.form)} of the {points(self.after - self.before)} points: "
            f"{silent} of the {len(self.fixed)} fixed tasks had held no answer (format or cut off)."
        )


@dataclass(frozen=True, slots=True)
class SideBySide:
    runs: tuple[str, ...]
    rows: Sequence[tuple[Task, AttemptSummary, AttemptSummary]]

    @classmethod
    def stored(cls, store: Store, runs: Sequence[str], tasks: Sequence[Task]) -> Self:
        before, after = ({attempt.task_id: attempt for attempt in store.attempts.summaries(run)} for run in runs)
        return cls(tuple(runs), [(task, before[task.id], after[task.id]) for task in tasks])

    def paired(self, metric: Metric = "pass") -> list[Paired]:
        """For a test. A baseline that crashed where the candidate did not may have lacked only its server."""
        return [
            Paired(task.group, None if one.cause == "crash" != two.cause else value(one, metric), value(two, metric))
            for task, one, two in self.rows
        ]

    def comparison(self, confidence: float, metric: Metric = "pass") -> Comparison:
        graded = [(task, one, two) for task, one, two in self.rows if "error" not in (one.outcome, two.outcome)]
        rows, errors = [(one, two) for _, one, two in graded], len(self.rows) - len(graded)
        passes = [[(task.group, attempt.outcome == "pass") for attempt in attempts] for task, *attempts in graded]
        rates = tuple(grouped_rate(side, errors) for side in zip(*passes, strict=True))
        fixed = [one for one, two in rows if (one.outcome, two.outcome) == ("fail", "pass")]
        broken = [two for one, two in rows if (one.outcome, two.outcome) == ("pass", "fail")]
        form = sum(one.cause in NO_ANSWER for one in fixed) - sum(one.cause in NO_ANSWER for one in broken)

        def interval(of: Metric) -> tuple[float, float]:
            return gain_interval([Paired(t.group, value(a, of), value(b, of)) for t, a, b in graded], confidence)

        before, after = (fmean(value(row[side], metric) or 0 for row in rows) if rows else 0 for side in (0, 1))
        return Comparison(
            n=len(rows),
            before=rates[0].value if rates else None,
            after=rates[1].value if rates else None,
            interval=interval("pass"),
            confidence=confidence,
            fixed=[attempt.task_id for attempt in fixed],
            broken=[attempt.task_id for attempt in broken],
            errors=errors,
            causes_before=_causes(one for one, _ in rows),
            causes_after=_causes(two for _, two in rows),
            fixed_from=_causes(fixed),
            runs=self.runs,
            rates=rates,
            both_erred=sum(one.outcome == two.outcome == "error" for _, one, two in self.rows),
            form=form / len(rows) if rows else None,
            scores=MeanScores(before, after, interval("score")) if rows and metric == "score" else None,
        )


def value(attempt: AttemptSummary, metric: Metric) -> float | None:
    """None for an error. A verdict without a score counts 1 for a pass and 0 for a fail."""
    if attempt.outcome not in ("pass", "fail"):
        return None
    return attempt.score if metric == "score" and attempt.score is not None else float(attempt.outcome == "pass")


def side_by_side(
    collector: Collector,
    before: Policy,
    after: Policy,
    tasks: Sequence[Task],
    plan: Plan,
    tags: Mapping[str, object] | None = None,
    earlier: SideBySide | None = None,
) -> SideBySide:
    """With an occasion among the runs' `tags`, served policies are sampled together, and for that occasion alone.

    `earlier` is the same under a lower token limit. What was finished there is taken from it.
    """
    if not tasks:
        return SideBySide((), [])
    store, tags, label = collector.store, dict(tags or {}), tasks[0].split or "guard"
    if not collector.provider.is_served(before, after):
        tags.pop(OCCASION, None)

    def take_finished(runs: Sequence[str]) -> None:
        if earlier:
            _take_finished(store, earlier, runs, together=OCCASION in tags)

    if OCCASION in tags and before != after:
        runs = sample_together(collector, (before, after), tasks, plan, label, tags, take_finished)
        return SideBySide.stored(store, runs, tasks)
    if earlier:
        take_finished(
            [collector.collect("eval", one, tasks, plan, label, (), tags=tags).run for one in (before, after)]
        )
    runs = []
    for side, policy in (("before", before), ("after", after)):
        collection = collector.collect("eval", policy, tasks, plan, f"{label}, {side}", tags=tags)
        collection.require_verdicts()
        runs.append(collection.run)
    return SideBySide.stored(store, runs, tasks)


def _take_finished(store: Store, earlier: SideBySide, runs: Sequence[str], together: bool) -> None:
    """Sides that are sampled `together` are taken only together. The copies have no token counts: they cost nothing."""
    with store.transaction():
        made = {run: {attempt.task_id for attempt in store.attempts.summaries(run)} for run in runs}
        for task, *attempts in earlier.rows:
            finished = [attempt.outcome != "error" and attempt.cause != "cut_off" for attempt in attempts]
            for run, attempt, own in zip(runs, attempts, finished, strict=True):
                if (all(finished) if together else own) and task.id not in made[run]:
                    whole = store.attempts.get(attempt.id)
                    transcript = replace(whole.transcript, prompt_tokens=None, completion_tokens=None)
                    store.attempts.add(replace(whole, run=run, transcript=transcript))
                    made[run].add(task.id)


def _causes(attempts: Iterable[AttemptSummary]) -> dict[Cause, int]:
    counts = Counter(attempt.cause for attempt in attempts)
    return {cause: counts[cause] for cause in CAUSES if counts[cause]}
