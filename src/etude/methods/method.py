"""What a way to learn is, and the round of those that collect first and then learn. Nothing here sees dev or test."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from etude.collect.collector import Collection, Collector, collect_and_pause, collect_unless_paused
from etude.collect.forecast import chains, chains_made
from etude.collect.solutions import Source
from etude.core.attempts import Attempt
from etude.core.hashing import digest
from etude.core.policy import Candidate, Learner, NothingToLearn, Policy, TrainSplit
from etude.core.statistics import Rate
from etude.core.tasks import Task, task_set
from etude.data.repairs import TEACHER_RETRIES, checked_source, repairer
from etude.data.trainable import Trainable, not_asking
from etude.models.spending import Step
from etude.models.wrappers import show_skill
from etude.project.context import ProjectContext

_WITHOUT_SPARE = "until_pass"


@dataclass(frozen=True, slots=True)
class Options:
    """What a command was told. None leaves a choice to `etude.toml`."""

    method: str | None = None
    rounds: int | None = None
    repair: str | None = None
    unverified: bool | None = None
    seed: int = 0
    minutes: float | None = None
    compared_on: Sequence[Task] = ()
    """The tasks that a race holds back. Served replies and logs that ask the same are not learned from."""


@dataclass(frozen=True, slots=True)
class Round:
    collection: Collection
    solved: int
    """Tasks with at least one pass."""
    repaired: int
    """Of the others, those with a solution from elsewhere."""
    candidate: Candidate | None
    held_back: Rate | None
    """The candidate's pass rate on the held-back part of train. The loop measures it, unless the method has."""
    why_not: str | None
    """Why there is no candidate."""
    sampled: Rate | None = None
    """The pass rate of the round's first attempts, which the policy before its candidate made."""


class Method(Protocol):
    """It is never shown dev or test, and takes no example or label from `held_back`."""

    rounds: int
    held_back_share: float
    """Of train, on which to choose among candidates."""
    stops_without_candidate: bool
    trains_weights: bool
    trial: int | None
    """The rows of its first round in a race, where a round is costly. None if every round takes all of them."""

    def __init__(self, context: ProjectContext, options: Options) -> None: ...

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        """Why it does not apply to the project, which keeps it out of a race. No model is loaded."""

    @property
    def identity(self) -> Mapping[str, object]:
        """All of its own that decides the result. It joins the settings of the `improve` run."""

    def baseline(self, current: Policy) -> Policy:
        """What its candidates are gated against. Raises InputError if it cannot improve `current`."""

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        """Before any work: warn of what will not be done and, with `check`, refuse what this machine cannot do.

        `later` says that it will learn in another process, when a server has given up its memory.
        """

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterable[Step]:
        """The model calls of a round that gives a candidate. No model is asked."""

    def run_round(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Round:
        """`policy` is the last candidate, or the first policy. Called again, it does only what is still owed."""


class CollectThenLearn(ABC):
    """A round samples the policy, has unsolved tasks repaired, and hands all that to a learner."""

    trial: int | None = 32
    until_pass = False
    """Whether one pass a task is all that the learner can use."""

    def __init__(self, context: ProjectContext, learner: Learner, rounds: int, repair: str, options: Options) -> None:
        self.context, self.learner, self.rounds = context, learner, rounds
        self._seed, self.compared_on = options.seed, options.compared_on
        self._repair: Source | None = None if repair == "none" else checked_source(repair)
        if self._repair == "teacher":
            context.provider.required_teacher("to repair tasks")

    @property
    def identity(self) -> Mapping[str, object]:
        plan = self.context.config.collect.plan(self._seed)
        served = digest([(attempt.id, attempt.outcome) for attempt in self.served])
        own = {"learner": self.learner.identity, "rounds": self.rounds, "repair": self._repair}
        return {"collect": plan, "served": served, **own}

    @cached_property
    def served(self) -> Sequence[Attempt]:
        """Replies from production with their feedback. Every round learns from them too."""
        return not_asking(self.compared_on, Trainable(self.context).rated())

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterator[Step]:
        collector, provider = self.context.collector, self.context.provider
        plan = self.context.config.collect.plan(seed)
        step = chains(collector, "collect", policy, train, plan, len(train) * plan.k)
        yield replace(step, made=chains_made(collector, "collect", policy, train, plan))
        if self._repair == "teacher" and provider.teacher:  # which tasks stay unsolved is not known beforehand
            plan = replace(plan, retries=max(plan.retries, TEACHER_RETRIES))
            step = chains(collector, "repair", provider.policy(provider.teacher), train, plan, 0)
            yield replace(step, possible=len(train))

    def run_round(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Round:
        collector, label = self.context.collector, f"round {number}: collect" if self.rounds > 1 else "collect"
        plan = self.context.config.collect.plan(seed)
        collection = collect_unless_paused(collector, policy, train, plan, label, self.until_pass)
        collection.require_verdicts()
        attempts = list(collector.store.attempts.of_run(collection.run))
        solved = len({attempt.task_id for attempt in attempts if attempt.outcome == "pass"})
        repairs = self._repairs(collection, train)
        sampled = collector.first_attempt_rate(collection.run, train)
        split = TrainSplit(train, [*attempts, *not_asking(held_back, self.served), *repairs], seed)
        try:
            candidate, rate = self.propose(policy, split, held_back, collection.run)
        except NothingToLearn as reason:
            return Round(collection, solved, len(repairs), None, None, str(reason), sampled)
        return Round(collection, solved, len(repairs), candidate, rate, None, sampled)

    def collect_first(self, policy: Policy, train: Sequence[Task]) -> Collection:
        """All that the first round asks of a model, so that the rest can go on without one that is served."""
        plan = self.context.config.collect.plan(self._seed)
        collection = collect_and_pause(self.context.collector, policy, train, plan, self.until_pass)
        self._repairs(collection, train)
        return collection

    @abstractmethod
    def propose(
        self, policy: Policy, train: TrainSplit, held_back: Sequence[Task], collection: str
    ) -> tuple[Candidate, Rate | None]:
        """The best candidate from the attempts of that run, with its rate on `held_back` if choosing it took that."""

    def _repairs(self, collection: Collection, tasks: Sequence[Task]) -> list[Attempt]:
        if self._repair is None:
            return []
        unsolved = self.context.collector.unsolved(collection.run, tasks)
        return repairer(self.context, self._seed).solve(unsolved, self._repair)


def learn(
    collector: Collector, learner: Learner, policy: Policy, train: TrainSplit, spare: Set[str] | None = None
) -> Sequence[Candidate]:
    """Have the learner propose candidates, as a run of its own, and remember them.

    `spare` has the ids of the attempts that it can do without. A run that first had none stays without them, so that
    collecting them later does not have it trained again.
    """
    store = collector.store
    settings = {
        "policy": policy.id,
        "tasks": task_set(train.tasks),
        "runs": sorted({attempt.run for attempt in train.attempts}),
        "learner": learner.identity,
        "seed": train.seed,
    }
    last = store.runs.get(store.runs.id_of("train", settings))
    mark = {}
    if spare is not None and (not spare or (last and _WITHOUT_SPARE in (last.result or ()))):
        train, mark = (
            replace(train, attempts=[one for one in train.attempts if one.id not in spare]),
            {_WITHOUT_SPARE: True},
        )
    with store.runs.working_on("train", settings, collector.progress.note) as run:
        scores = store.scores.newest(attempt.id for attempt in train.attempts)
        attempts = _with_skill(collector, policy, train.attempts)
        rejected, original = store.pairs.rejected(), store.reuses.original
        train = replace(train, attempts=attempts, scores=scores, rejected=rejected, original=original)
        candidates = learner.propose(policy, train)
        for candidate in candidates:
            store.policies.add(candidate.policy, candidate.training)
        store.runs.finish(run, {"candidates": [candidate.policy.id for candidate in candidates], **mark})
    return candidates


def without_requests(context: ProjectContext) -> str | None:
    """Why a method that learns from tasks and their references alone does not apply."""
    return "the [agent] writes its own requests" if context.config.agent else None


def without_attempts(policy: Policy, tasks: int, candidate: Candidate | None, why_not: str | None = None) -> Round:
    """The round of a method that samples nothing."""
    return Round(Collection("", policy.id, tasks, 0, 0, 0, 0, {}, None), 0, 0, candidate, None, why_not)


def held_back_rate(
    context: ProjectContext, policy: Policy, held_back: Sequence[Task], tags: Mapping[str, object] | None = None
) -> Rate | None:
    """Decoded as at the gate."""
    plan = context.config.gate.plan(context.config.collect)
    collection = context.collector.collect("eval", policy, held_back, plan, "held-back train", tags=tags)
    collection.require_verdicts()
    return context.collector.first_attempt_rate(collection.run, held_back)


def held_back_steps(context: ProjectContext, like: Policy, held_back: Sequence[Task], policies: int) -> list[Step]:
    """Of `held_back_rate`, for so many policies."""
    plan, count = context.config.gate.plan(context.config.collect), policies * len(held_back)
    return [chains(context.collector, "held_back", like, held_back, plan, count)] if held_back else []


def _with_skill(collector: Collector, policy: Policy, attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """Repairs were made without the policy's skill, and must answer the prompt that it will be sent."""
    if policy.skill is None:
        return attempts
    skill = collector.provider.skills.get(policy.skill)

    def shown(repair: Attempt) -> Attempt:
        said = [replace(one, prompt=show_skill(skill, one.prompt)) for one in repair.transcript.as_sampled]
        own = repair.transcript.conversations is None
        return replace(repair, transcript=said[0] if own else replace(repair.transcript, conversations=tuple(said)))

    return [shown(attempt) if attempt.origin == "repair" else attempt for attempt in attempts]
