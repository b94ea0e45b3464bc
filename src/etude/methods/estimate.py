"""What the commands of several steps will spend, and what `collect` has spent."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from etude.collect.collector import task_set
from etude.collect.forecast import chains, chains_made
from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.tasks import Task, hold_back
from etude.data.repairs import TEACHER_RETRIES
from etude.evaluate.compare import evaluation_step
from etude.evaluate.gate import Gate
from etude.methods.method import HELD_BACK
from etude.methods.skill.learner import SkillLearner
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.rollout.settings import Plan
from etude.train.settings import TrainSettings


def announcing_training(context: ProjectContext, settings: TrainSettings, seed: int) -> AbstractContextManager[None]:
    return context.provider.forecast.command(
        lambda: list(training_steps(context, settings, context.split("train"), seed)), training=True
    )


def training_steps(
    context: ProjectContext, settings: TrainSettings, train: Sequence[Task], seed: int
) -> Iterator[Step]:
    """Of an `improve` that trains weights, if each round gives a candidate."""
    current, plan = context.lineage.current(), context.config.collect.plan(seed)
    local = context.provider.trainable(current)
    tasks, held = hold_back(train, HELD_BACK) if settings.rounds > 1 else (train, [])
    for number in range(1, settings.rounds + 1):
        if settings.method == "grpo":
            count = _drawn(context, settings, local, len(tasks)) * plan.k
            yield chains(context.collector, "collect", local, tasks, replace(plan, retries=0), count)
        else:
            yield _collection(context, current if number == 1 else local, tasks, number, seed)
        if settings.takes_repairs and settings.repair == "teacher":
            yield from _repairs(context, tasks, plan)
        yield from _held_back(context, local, held, 1)
    yield from _gate_and_test(context, local)


def skill_steps(
    context: ProjectContext, learner: SkillLearner, start: Policy, repair: str | None, seed: int
) -> Iterator[Step]:
    """Of rounds that edit a skill, if each writes all the candidates that it may."""
    tasks, held = hold_back(context.split("train"), learner.settings.held_back)
    for number in range(1, learner.settings.rounds + 1):
        yield (collection := _collection(context, start, tasks, number, seed))
        if (repair or context.config.train.repair) == "teacher":
            yield from _repairs(context, tasks, context.config.collect.plan(seed))
        yield from learner.steps(len(tasks), collection.calls[0].prompt_tokens)
        yield from _held_back(context, start, held, 1 + learner.most_candidates)
    yield from _gate_and_test(context, context.lineage.current())


def _collection(context: ProjectContext, policy: Policy, tasks: Sequence[Task], number: int, seed: int) -> Step:
    plan = context.config.collect.plan(seed if number == 1 else derive_seed(seed, number))
    step = chains(context.collector, "collect", policy, tasks, plan, len(tasks) * plan.k)
    return replace(step, made=chains_made(context.collector, "collect", policy, task_set(tasks), plan))


def _repairs(context: ProjectContext, tasks: Sequence[Task], plan: Plan) -> Iterator[Step]:
    """Which tasks stay unsolved is not known beforehand."""
    if teacher := context.provider.teacher:
        plan = replace(plan, retries=max(plan.retries, TEACHER_RETRIES))
        step = chains(context.collector, "repair", context.provider.policy(teacher), tasks, plan, 0)
        yield replace(step, possible=len(tasks))


def _held_back(context: ProjectContext, like: Policy, held: Sequence[Task], policies: int) -> Iterator[Step]:
    if held:
        yield chains(context.collector, "held_back", like, held, Gate.of(context).plan, policies * len(held))


def _gate_and_test(context: ProjectContext, baseline: Policy) -> Iterator[Step]:
    """Only a candidate that wins on dev is tried on the guards."""
    gate = Gate.of(context)

    def both_sides(purpose: str, tasks: Sequence[Task]) -> list[Step]:
        before = evaluation_step(context, purpose, baseline, tasks, gate.plan)
        return [before, replace(before, made={})]

    yield from both_sides("gate", gate.dev)
    for tasks in gate.guards.values():
        yield replace(chains(context.collector, "guards", baseline, tasks, gate.plan, 0), possible=2 * len(tasks))
    if test := context.split("test", required=False):
        yield from both_sides("test", test)


def _drawn(context: ProjectContext, settings: TrainSettings, policy: Policy, tasks: int) -> int:
    """The tasks that a round of GRPO draws, some more than once."""
    from etude.train.memory import Footprint

    schedule = settings.schedule(Footprint.of(context.provider.checkpoint(policy), settings).parameters, tasks)
    return schedule.steps * schedule.batch_size
