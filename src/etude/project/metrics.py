"""A run's metrics so far, with those of the runs within it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etude.store.metrics import Step
from etude.store.runs import Run, Status
from etude.store.store import Store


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
