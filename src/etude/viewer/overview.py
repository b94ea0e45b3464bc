"""The whole project at a glance: its results, its costs, and what it has learned."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath

from pydantic import TypeAdapter

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError, InputError
from etude.core.hashing import digest
from etude.core.policy import Observation, Policy, Training
from etude.evaluate.gate import GateResult
from etude.evaluate.served import OCCASION
from etude.files.skills import Skills
from etude.files.writing import STATE
from etude.improve.distill.result import Distilled, stored_distillation
from etude.improve.result import Improvement
from etude.methods.skill.stages import diff
from etude.project.config import FILE
from etude.store.database import reading_records
from etude.store.policies import Promotion
from etude.store.runs import DISTILL, LAUNCH, Run
from etude.store.store import Store
from etude.viewer.runs import Sides, Summary, improvement_of, sides, summaries

_NEWEST = 10
"""Of each list."""

_GATE = TypeAdapter(GateResult)
_WHOLES = ("improve", DISTILL, LAUNCH, "screen")
"""Runs whose time is that of the runs within them."""


class State:
    """A project's store, opened afresh for each question, so that any thread can ask while runs go on."""

    def __init__(self, folder: Path) -> None:
        """Fails at once where there is no project, or its store cannot be opened."""
        self.folder = folder.expanduser().resolve()
        if not (self.folder / STATE).is_dir() and not (self.folder / FILE).exists():
            raise InputError(f"{self.folder} holds no project. Name one with -C, or start one with `etude init`")
        with self.store():
            pass

    def store(self) -> AbstractContextManager[Store]:
        return closing(Store(self.folder / STATE))

    def prepare(self) -> None:
        """Count and index, so that no page has to wait for it. A store that fails here will be told of there."""
        with suppress(EtudeError), self.store() as store:
            for one in summaries(store, store.runs.all()):
                store.tallies.spread(one.run)
            store.search.update()


@dataclass(frozen=True, slots=True)
class Learned:
    policy: Policy
    training: Training
    created: str
    promotion: Promotion | None
    """Its newest."""
    current: bool
    built_on: bool
    """Whether it is the current policy, or that was learned from it."""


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

    models: dict[str, str]
    """By policy, the name of its model. Of a folder, only the last part."""
    improvements: list[tuple[Run, Improvement]]
    distillations: list[tuple[Run, Distilled]]
    gates: list[tuple[str, GateResult]]
    learned: list[Learned]
    costs: list[Cost]
    runs: list[Summary]

    @property
    def distilled_last(self) -> bool:
        improved, distilled = (
            max((run.started for run, _ in one), default="") for one in (self.improvements, self.distillations)
        )
        return distilled >= improved

    @property
    def running(self) -> list[Summary]:
        return [one for one in self.runs if one.run.status == "running"]

    @property
    def unfinished(self) -> list[Summary]:
        """Tries at an improvement, since the last that finished, which came to no result."""
        tries = (one for one in self.runs if one.run.kind in ("improve", LAUNCH) and one.run.status != "running")
        return list(takewhile(lambda one: one.run.status != "done", tries))[:_NEWEST]


@dataclass(frozen=True, slots=True)
class Edit:
    """An edit to a skill, with what it was learned from and how it fared."""

    learned: Learned
    diff: str | None
    """Against the skill that it was written for. None where the project's copy of either is gone."""
    evidence: list[tuple[Observation, Attempt | None]]
    """An imported conversation that has grown since is no longer there."""
    trials: list[Sides]
    """Wherever it ran on the same tasks as a policy that it builds on, without the rows."""


def overview(store: Store) -> Overview:
    runs = store.runs.all()
    improves = [run for run in reversed(runs) if (run.kind, run.status) == ("improve", "done")][:_NEWEST]
    distills = [run for run in reversed(runs) if (run.kind, run.status) == (DISTILL, "done")][:_NEWEST]
    every = summaries(store, runs)
    return Overview(
        models={one.policy.id: _model(one.policy) for one in store.policies.all()},
        improvements=[(run, result) for run in improves if (result := improvement_of(run))],
        distillations=[(run, stored_distillation(run)) for run in distills],
        gates=_gates(store),
        learned=[one for at, one in enumerate(learned(store)) if at < _NEWEST or one.current],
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


def edits(store: Store) -> list[Learned]:
    return [one for one in learned(store) if one.training.edit]


def view_edit(store: Store, project: Path, edit: Learned) -> Edit:
    _, *ancestors = (one.policy for one in store.policies.ancestry(edit.policy.id))
    skills, changes = Skills(project / STATE / "skills"), None
    with suppress(EtudeError):
        changes = diff(skills.get(ancestors[0].skill if ancestors else None), skills.get(edit.policy.skill))
    evidence = [(seen, store.attempts.find(seen.attempt)) for seen in edit.training.evidence]
    return Edit(edit, changes, evidence, _trials(store, edit.policy.id, [one.id for one in ancestors]))


def _model(policy: Policy) -> str:
    return place.name if (place := PurePath(policy.model)).is_absolute() else policy.model


@reading_records()
def _gates(store: Store) -> list[tuple[str, GateResult]]:
    return [(created, _GATE.validate_python(result)) for created, result in store.gates.newest(_NEWEST)]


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


def _trials(store: Store, policy: str, ancestors: list[str]) -> list[Sides]:
    runs = {(run.settings["policy"], _conditions(run)): run for run in store.runs.all() if run.kind == "eval"}
    return [
        sides(store, before, after, limit=0)
        for (ran, conditions), after in runs.items()
        for ancestor in ancestors
        if ran == policy and (before := runs.get((ancestor, conditions)))
    ]


def _conditions(run: Run) -> str:
    return digest([run.settings.get(key) for key in ("tasks", "grader", "plan", OCCASION)])
