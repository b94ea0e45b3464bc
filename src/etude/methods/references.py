"""SFT on the tasks' own references, with no sampling."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from etude.collect.forecast import announce_grading, grading_steps
from etude.core.attempts import Attempt
from etude.core.policy import NothingToLearn, Policy, TrainSplit
from etude.core.tasks import Task
from etude.data.repairs import repairer
from etude.methods.method import Options, Round, learn, without_attempts, without_requests
from etude.methods.weights import WeightLearner, prepare_training, train_settings, without_weights
from etude.models.spending import Step
from etude.project.context import ProjectContext

_TASKS_TRIED = 20


class References:
    rounds, held_back_share = 1, 0.0
    stops_without_candidate = trains_weights = True
    trial: int | None = 128

    def __init__(self, context: ProjectContext, options: Options) -> None:
        self._context = context
        self._learner = WeightLearner(train_settings(context, replace(options, method="sft")), context.provider)

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        reason = without_weights(context) or without_requests(context)
        return reason or (None if has_references(context) else "no reference serves as a reply")

    @property
    def identity(self) -> Mapping[str, object]:
        return {"learner": self._learner.identity}

    def baseline(self, current: Policy) -> Policy:
        return self._context.provider.trainable(current)

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        prepare_training(self._context, self._learner.settings, current, check, later)

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterable[Step]:
        return grading_steps(self._context.collector, train, len(train))

    def run_round(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Round:
        split = TrainSplit(train, verified_references(self._context, train), seed)
        try:
            [candidate] = learn(self._context.collector, self._learner, policy, split)
        except NothingToLearn as reason:
            return without_attempts(policy, len(train), None, str(reason))
        return without_attempts(policy, len(train), candidate)


def has_references(context: ProjectContext) -> bool:
    """By the first few train tasks."""
    with suppress(Exception):  # `check` tells of an environment that fails here
        return any(map(context.environment.solve, context.learnable[:_TASKS_TRIED]))
    return False


def verified_references(context: ProjectContext, tasks: Sequence[Task]) -> list[Attempt]:
    """Those that the grader passes, or a person's solution in their place."""
    announce_grading(context.collector, tasks, len(tasks))
    return repairer(context).solve(tasks, "reference")
