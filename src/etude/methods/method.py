"""Rounds of collecting and learning, and the choice among their candidates. Nothing here sees dev or test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from etude.collect.collector import Collection, Collector, collect_and_pause, collect_unless_paused, task_set
from etude.collect.solutions import Source
from etude.core.attempts import Attempt
from etude.core.hashing import derive_seed
from etude.core.policy import Candidate, Learner, NothingToLearn, Policy, TrainSplit
from etude.core.statistics import Rate
from etude.core.tasks import Task, hold_back
from etude.data.repairs import Repairer
from etude.data.trainable import not_asking
from etude.models.wrappers import show_skill
from etude.rollout.settings import CollectSettings, Plan

HELD_BACK = 0.2


@dataclass(frozen=True, slots=True)
class Round:
    collection: Collection
    solved: int
    """Tasks with at least one pass."""
    repaired: int
    """Of the others, those with a solution from elsewhere."""
    candidate: Candidate | None
    held_back: Rate | None
    """The candidate's pass rate on the held-back part of train. A single round holds nothing back."""
    why_not: str | None
    """Why there is no candidate."""
    sampled: Rate | None = None
    """The pass rate of the round's first attempts, which the policy before its candidate made."""


def learn(collector: Collector, learner: Learner, policy: Policy, train: TrainSplit) -> Sequence[Candidate]:
    """Have the learner propose candidates, as a run of its own, and remember them."""
    store = collector.store
    settings = {
        "policy": policy.id,
        "tasks": task_set(train.tasks),
        "runs": sorted({attempt.run for attempt in train.attempts}),
        "learner": learner.identity,
        "seed": train.seed,
    }
    with store.runs.working_on("train", settings, collector.progress.note) as run:
        scores = store.scores.newest(attempt.id for attempt in train.attempts)
        attempts = _with_skill(collector, policy, train.attempts)
        rejected, original = store.pairs.rejected(), store.reuses.original
        train = replace(train, attempts=attempts, scores=scores, rejected=rejected, original=original)
        candidates = learner.propose(policy, train)
        for candidate in candidates:
            store.policies.add(candidate.policy, candidate.training)
        store.runs.finish(run, {"candidates": [candidate.policy.id for candidate in candidates]})
    return candidates


def _with_skill(collector: Collector, policy: Policy, attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """Repairs were made without the policy's skill, and must answer the prompt that it will be sent."""
    if policy.skill is None:
        return attempts
    skill = collector.provider.skills.get(policy.skill)

    def shown(repair: Attempt) -> Attempt:
        prompt = show_skill(skill, repair.transcript.prompt)
        return replace(repair, transcript=replace(repair.transcript, prompt=prompt))

    return [shown(attempt) if attempt.origin == "repair" else attempt for attempt in attempts]


@dataclass(frozen=True)
class Rounds:
    collector: Collector
    learner: Learner
    collect: CollectSettings
    held_back_plan: Plan
    count: int
    repairer: Repairer
    repair: Source | None
    """Where solutions come from for the tasks that a round leaves unsolved."""
    served: Sequence[Attempt] = field(default=(), kw_only=True)
    """Replies from production with their feedback. Every round learns from them too."""

    def baseline(self, current: Policy) -> Policy:
        """An adapter runs in process, so what it is measured against must too."""
        return self.collector.provider.trainable(current)

    def play(self, policy: Policy, train: Sequence[Task], seed: int) -> list[Round]:
        """Each round samples from the candidate of the one before and trains it further, until one learns nothing."""
        tasks, held = self._hold_back(train)
        rounds = []
        for number in range(1, self.count + 1):
            # The first round takes the seed as it is, so that it finds what `etude collect` has already made.
            played = self._play(number, policy, tasks, held, seed if number == 1 else derive_seed(seed, number))
            rounds.append(played)
            if played.candidate is None:
                break
            policy = played.candidate.policy
        return rounds

    def collect_first(self, policy: Policy, train: Sequence[Task], seed: int) -> Collection:
        """All that the first round asks of a model, so that `play` can go on without one that is served."""
        tasks, _held = self._hold_back(train)
        collection = collect_and_pause(self.collector, policy, tasks, self.collect.plan(seed))
        if self.repair:
            self.repairer.solve(self.collector.unsolved(collection.run, tasks), self.repair)
        return collection

    def _hold_back(self, train: Sequence[Task]) -> tuple[Sequence[Task], Sequence[Task]]:
        return hold_back(train, HELD_BACK) if self.count > 1 else (train, [])

    def _play(self, number: int, policy: Policy, tasks: Sequence[Task], held: Sequence[Task], seed: int) -> Round:
        label = f"round {number}: collect" if self.count > 1 else "collect"
        collection = collect_unless_paused(self.collector, policy, tasks, self.collect.plan(seed), label)
        collection.require_verdicts()
        attempts = list(self.collector.store.attempts.of_run(collection.run))
        solved = len({attempt.task_id for attempt in attempts if attempt.outcome == "pass"})
        attempts += not_asking(held, self.served)
        unsolved = self.collector.unsolved(collection.run, tasks)
        repairs = self.repairer.solve(unsolved, self.repair) if self.repair else []
        sampled = self.collector.first_attempt_rate(collection.run, tasks)
        try:
            rate, candidate = self._learn(policy, TrainSplit(tasks, attempts + repairs, seed), held, collection.run)
        except NothingToLearn as reason:
            return Round(collection, solved, len(repairs), None, None, str(reason), sampled)
        return Round(collection, solved, len(repairs), candidate, rate, None, sampled)

    def _learn(
        self, policy: Policy, train: TrainSplit, held: Sequence[Task], collection: str
    ) -> tuple[Rate | None, Candidate]:
        """The best candidate from the attempts of that run, and its rate on `held`."""
        candidates = learn(self.collector, self.learner, policy, train)
        return max(((self._rate(one.policy, held), one) for one in candidates), key=lambda pair: _value(pair[0]))

    def _rate(self, policy: Policy, held: Sequence[Task], tags: Mapping[str, object] | None = None) -> Rate | None:
        if not held:
            return None
        collection = self.collector.collect("eval", policy, held, self.held_back_plan, "held-back train", tags=tags)
        collection.require_verdicts()
        return self.collector.first_attempt_rate(collection.run, held)


def best(rounds: Sequence[Round]) -> Policy | None:
    """The candidate with the best held-back rate. A tie goes to the later round, which has learned from more."""
    learned = [(_value(one.held_back), at, one.candidate.policy) for at, one in enumerate(rounds) if one.candidate]
    return max(learned)[2] if learned else None


def _value(rate: Rate | None) -> float:
    return rate.value if rate else 0
