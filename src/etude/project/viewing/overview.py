"""The whole project at a glance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pydantic import TypeAdapter

from etude.core.policy import Policy, Training
from etude.loop.gate import GateResult
from etude.loop.improve import Improvement
from etude.project.viewing.runs import Summary, improvement_of, summaries
from etude.store.database import reading_records
from etude.store.policies import Promotion
from etude.store.runs import LAUNCH, Run
from etude.store.store import Store

NEWEST = 10
"""Of each list."""
_GATE = TypeAdapter(GateResult)
_WHOLES = ("improve", LAUNCH, "screen")
"""Runs whose time is that of the runs within them."""


@dataclass(frozen=True, slots=True)
class Learned:
    policy: Policy
    training: Training
    created: str
    promotion: Promotion | None
    """Its newest."""
    current: bool
    built_on: bool
    """Whether the current policy was learned from it."""


@dataclass(frozen=True, slots=True)
class Cost:
    """Of all runs of one kind. Tokens are those of stored attempts, and None where no engine gave a count."""

    kind: str
    seconds: float
    attempts: int
    prompt_tokens: int | None
    completion_tokens: int | None


@dataclass(frozen=True, slots=True)
class Overview:
    """Every list is newest first."""

    improvements: list[tuple[Run, Improvement]]
    gates: list[tuple[str, GateResult]]
    learned: list[Learned]
    costs: list[Cost]
    runs: list[Summary]

    @property
    def running(self) -> list[Summary]:
        return [one for one in self.runs if one.run.status == "running"]

    @property
    def unfinished(self) -> list[Summary]:
        """Tries at an improvement, since the last that finished, which came to no result."""
        tries = (one for one in self.runs if one.run.kind in ("improve", LAUNCH) and one.run.status != "running")
        return list(takewhile(lambda one: one.run.status != "done", tries))[:NEWEST]


def overview(store: Store) -> Overview:
    runs = store.runs.all()
    improves = [run for run in reversed(runs) if (run.kind, run.status) == ("improve", "done")][:NEWEST]
    every = summaries(store, runs)
    return Overview(
        improvements=[(run, result) for run in improves if (result := improvement_of(run))],
        gates=_gates(store),
        learned=learned(store)[:NEWEST],
        costs=_costs(every),
        runs=every[::-1],
    )


def learned(store: Store) -> list[Learned]:
    """Every candidate, newest first."""
    models = store.policies.models()
    promotions = {one.policy: one for model in models for one in store.policies.promotions(model)}
    current = {store.policies.promoted(model) for model in models}
    line = {one.policy for policy in current if policy for one in store.policies.ancestry(policy.id)}
    return [
        Learned(
            one.policy,
            one.training,
            one.created,
            promotions.get(one.policy.id),
            one.policy in current,
            one.policy in line,
        )
        for one in reversed(store.policies.all())
        if one.training
    ]


@reading_records()
def _gates(store: Store) -> list[tuple[str, GateResult]]:
    return [(created, _GATE.validate_python(result)) for created, result in store.gates.newest(NEWEST)]


def _costs(runs: Sequence[Summary]) -> list[Cost]:
    kinds = defaultdict(list)
    for one in runs:
        if one.run.kind not in _WHOLES:
            kinds[one.run.kind].append(one)
    return [
        Cost(
            kind=kind,
            seconds=sum(one.run.seconds for one in alike),
            attempts=sum(one.totals.attempts for one in alike),
            prompt_tokens=_known_sum(one.totals.prompt_tokens for one in alike),
            completion_tokens=_known_sum(one.totals.completion_tokens for one in alike),
        )
        for kind, alike in kinds.items()
    ]


def _known_sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
