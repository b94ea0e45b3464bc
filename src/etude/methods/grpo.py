"""Rounds of GRPO, in which collecting and learning are one run: the learner makes its attempts while it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from etude.collect.collector import Collection, Collector, task_set
from etude.collect.watch import ErrorWatch
from etude.core.attempts import Attempt
from etude.core.environment import Environment
from etude.core.errors import InputError
from etude.core.policy import Candidate, NothingToLearn, Policy
from etude.core.tasks import Task
from etude.methods.method import Round, Rounds
from etude.methods.weights import WeightLearner
from etude.rollout.settings import Plan
from etude.train.grpo import rewards
from etude.train.grpo.rewards import GrpoInputs

_BROKEN_TASKS = 8  # far fewer than in collection, since a step that is spent on errors is not made up for


@dataclass(frozen=True, slots=True)
class GrpoResult:
    collection: Collection
    candidate: Candidate | None
    why_not: str | None


def train_grpo(
    collector: Collector,
    learner: WeightLearner,
    environment: Callable[[], Environment],
    policy: Policy,
    tasks: Sequence[Task],
    plan: Plan,
) -> GrpoResult:
    """Train as a run of its own, which keeps each attempt as it ends."""
    if plan.k < 2 or not plan.decoding.temperature:
        raise InputError("GRPO compares a task's attempts, so [collect] needs k of 2 or more and a temperature above 0")
    store, start, plan = collector.store, collector.provider.trainable(policy), replace(plan, retries=0)
    settings = {
        "policy": start.id,
        "tasks": task_set(tasks),
        "grader": collector.grader,
        "plan": plan,
        "learner": learner.identity,
        "rewards": rewards.VERSION,
    }
    with store.runs.working_on("train", settings, collector.progress.note) as run:
        store.policies.add(start)
        summaries = list(store.attempts.summaries(run))
        collector.provider.forecast.resume("collect", run, len(summaries))
        saved = {summary.id for summary in summaries if summary.outcome != "error"}
        watch = ErrorWatch.of(store, run, collector.progress, _BROKEN_TASKS)

        def save(attempt: Attempt) -> None:
            if attempt.id not in saved:
                store.attempts.add(attempt)
                watch.see(attempt)
            if attempt.outcome != "error":
                saved.add(attempt.id)

        skill = collector.provider.skills.get(start.skill) if start.skill else None
        grpo = GrpoInputs(run, start.id, sorted(tasks, key=lambda task: task.id), plan, environment, skill)
        try:
            candidate, why_not = learner.train_grpo(start, grpo, save), None
        except NothingToLearn as reason:
            candidate, why_not = None, str(reason)
        collection = collector.summary(run, start, len(tasks))
        collection.require_verdicts()
        if candidate:
            store.policies.add(candidate.policy, candidate.training)
        store.runs.finish(run, {"candidates": [candidate.policy.id] if candidate else []})
    return GrpoResult(collection, candidate, why_not)


@dataclass(frozen=True)
class PracticeRounds(Rounds):
    learner: WeightLearner
    environment: Callable[[], Environment] = field(kw_only=True)

    def _play(self, number: int, policy: Policy, tasks: Sequence[Task], held: Sequence[Task], seed: int) -> Round:
        made = train_grpo(self.collector, self.learner, self.environment, policy, tasks, self.collect.plan(seed))
        summaries = self.collector.store.attempts.summaries(made.collection.run)
        solved = len({summary.task_id for summary in summaries if summary.outcome == "pass"})
        rate = self._rate(made.candidate.policy, held) if made.candidate else None
        sampled = self.collector.first_attempt_rate(made.collection.run, tasks)
        return Round(made.collection, solved, 0, made.candidate, rate, made.why_not, sampled)
