"""What a run's attempts and training steps amount to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempts import PAIR_STATUSES, Cause, PairStatus
from etude.core.statistics import BAND
from etude.store.runs import Run, Status, Step
from etude.store.store import Store


@dataclass(frozen=True, slots=True)
class TaskStats:
    """Of first attempts, without errors."""

    task_id: str
    samples: int
    passed: int
    rate: float


@dataclass(frozen=True, slots=True)
class RunStats:
    run: str
    kind: str
    attempts: int
    passed: int
    failed: int
    errors: int
    causes: dict[Cause, int]
    guards: dict[str, int]
    """Violations, by the guard's name."""
    prompt_tokens: int | None
    """Over the attempts whose engine gave a count. None if none did."""
    completion_tokens: int | None
    first_attempt_rate: float | None
    """The mean of the tasks' rates; or of their first chains, where collection stopped at a pass."""
    tasks: list[TaskStats]
    band: list[str]
    """Tasks with a rate from 20 to 80%, which have the most to teach."""
    mixed: int
    """Tasks with both a pass and a fail, which can yield a pair."""
    pairs: dict[PairStatus, int]
    """Those extracted so far whose chosen attempt is of this run."""
    queue: int
    """Its tasks that wait for a repair."""
    uneven: bool = False
    """Whether some tasks have fewer chains, as when SFT stops at a pass. Their own rates are then biased."""


def stats(store: Store, run_id: str | None) -> list[RunStats]:
    """Of the one run, or of all that have attempts."""
    if run_id is not None:
        return [_of_run(store, store.runs.find(run_id))]
    return [one for run in store.runs.all() if (one := _of_run(store, run)).attempts]


@dataclass(frozen=True, slots=True)
class RunMetrics:
    run: str
    kind: str
    status: Status
    policy: str | None
    split: str | None
    attempts: int
    errors: int
    pass_rate: float | None
    """Errors are left out of it."""
    rewards: Mapping[str, float]
    """Each part's mean."""
    steps: Sequence[Step]


def metrics(store: Store, name: str) -> list[RunMetrics]:
    """Of those that have attempts or training steps, in the order in which they were worked on."""
    run = store.runs.find(name)
    measured = (_measure(store, one) for one in (run, *store.runs.parts(run.id)))
    return [one for one in measured if one.attempts or one.steps]


def _of_run(store: Store, run: Run) -> RunStats:
    totals, pairs = store.tallies.totals(run.id), store.pairs.statuses(run.id)
    tallies = (one for one in store.tallies.tasks(run.id) if one.samples)
    tasks = [TaskStats(one.task_id, one.samples, one.passed, one.passed / one.samples) for one in tallies]
    return RunStats(
        *(run.id, run.kind, totals.attempts, totals.passed, totals.failed, totals.errors, totals.causes),
        store.tallies.guards(run.id),
        *(totals.prompt_tokens, totals.completion_tokens),
        first_attempt_rate=fmean(rates) if (rates := store.tallies.rates(run.id).values()) else None,
        tasks=tasks,
        band=[task.task_id for task in tasks if BAND[0] <= task.rate <= BAND[1] and not totals.uneven],
        mixed=sum(0 < task.rate < 1 for task in tasks),
        pairs={status: pairs[status] for status in PAIR_STATUSES},
        queue=sum(item.status != "solved" for item in store.repairs.items(run.id)),
        uneven=totals.uneven,
    )


def _measure(store: Store, run: Run) -> RunMetrics:
    totals = store.tallies.totals(run.id)
    return RunMetrics(
        run=run.id,
        kind=run.kind,
        status=run.status,
        policy=run.settings.get("policy"),
        split=run.settings.get("split"),
        attempts=totals.attempts,
        errors=totals.errors,
        pass_rate=totals.pass_rate,
        rewards={name: part.mean for name, part in store.tallies.rewards(run.id).items()},
        steps=store.metrics.steps(run.id),
    )
