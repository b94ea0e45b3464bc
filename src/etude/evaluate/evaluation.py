"""One policy's pass rates, on a split or on a file of its own; and verdicts on replies that were made elsewhere."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from etude.collect.collector import Collector
from etude.core.attempts import Cause, Outcome
from etude.core.errors import EtudeError, InputError
from etude.core.interrupts import in_threads
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.settings import override
from etude.core.statistics import Rate, grouped_rate, pass_at_k
from etude.core.tasks import Task, task_set
from etude.evaluate.breakdown import Breakdown, break_down
from etude.evaluate.comparison import value
from etude.evaluate.served import OCCASION, occasion_for
from etude.files.rows import column
from etude.files.tables import read_rows
from etude.project.cluster import on_ray
from etude.project.context import ProjectContext
from etude.project.splits import settings_for
from etude.rollout.grading import grade_turns
from etude.rollout.settings import Plan
from etude.tasks.deal import Deal, grouped
from etude.tasks.table import as_label, as_text


@dataclass(frozen=True, slots=True)
class Evaluation(Breakdown):
    run: str
    policy: str
    tasks: int
    temperature: float
    pass_at: dict[int, Rate]
    """For 1, 2, 4 and so on up to k. A task counts where it has that many attempts without an error."""
    causes: dict[Cause, int]
    errors: int
    judged: bool = False
    """Whether the verdicts are a judge's opinion."""
    score: Rate | None = None
    """The mean, where the grader gives scores."""
    fail_under: float | None = None
    met: bool | None = None
    """Whether pass@1 is at least `fail_under`."""


def evaluate_split(
    context: ProjectContext, policy: str, split: str, k: int, ray: str | None, seed: int, **tags: str
) -> Evaluation:
    settings = override(context.config.collect, k=k, retries=0)
    tasks, plan = context.split(split), context.config.gate.plan(settings, seed) if k == 1 else settings.plan(seed)
    with on_ray(context, ray):
        return _evaluate(context.collector, context.lineage.find(policy), tasks, plan, **tags)


def evaluate_file(project: ProjectContext, policy: str, file: Path, k: int, ray: str | None, seed: int) -> Evaluation:
    """On every row, whatever split it names. Nothing is dealt, and the project's own task file may be absent."""
    own = []
    with suppress(InputError):
        own = project.read_tasks
    tasks = settings_for(str(file.expanduser().absolute()), project.config.tasks, own)
    config = project.config.model_copy(update={"tasks": tasks})
    with closing(ProjectContext(project.folder, project.progress, config)) as context:
        context.reward = project.reward
        context.dealt = [replace(task, split=None) for task in grouped(context.read_tasks)]
        context.deal, context.guards = Deal(context.dealt, ()), []
        return evaluate_split(context.for_grading(), policy, "all", k, ray, seed, file=file.name)


def check_floor(floor: float | None) -> None:
    if floor is not None and not 0 <= floor <= 1:
        raise InputError(f"a rate to fail under runs from 0 to 1, as in 0.9, not {floor:g}")


def held_to(evaluation: Evaluation, floor: float | None) -> Evaluation:
    """The floor is for the observed pass@1. The allowance is for the rounding of a mean."""
    if floor is None:
        return evaluation
    rate = evaluation.pass_at[1]
    met = rate.value >= floor - 1e-9
    if met and rate.left_out > rate.n:
        raise EtudeError(
            f"{rate.left_out} of {evaluation.tasks} tasks met an error, so the rest cannot show that the floor is met. "
            f"See `etude runs show {evaluation.run} --outcome error`, mend the cause, and run this again"
        )
    return replace(evaluation, fail_under=floor, met=met)


@dataclass(frozen=True, slots=True)
class Graded:
    task_id: str
    outcome: Outcome
    cause: Cause | None
    feedback: str
    rewards: Mapping[str, float]
    score: float | None = None


def grade_file(context: ProjectContext, path: Path) -> list[Graded]:
    """Nothing is stored."""
    tasks = {task.id: task for task in (context.tasks if context.is_taught else context.read_tasks)}
    replies = []
    for row in read_rows(path):
        task_id = as_label(column(row, "task_id"))
        if task_id not in tasks:
            raise InputError(f"{row.where}: there is no task {task_id!r} in {context.config.tasks.path}")
        replies.append((tasks[task_id], as_text(column(row, "reply"))))

    def grade_one(row: tuple[Task, str]) -> Graded:
        task, reply = row
        verdict = grade_turns(context.environment, task, [Message("assistant", reply)])
        return Graded(task.id, verdict.outcome, verdict.cause, verdict.feedback, verdict.rewards, verdict.score)

    results = []
    with in_threads(grade_one, replies) as graded, context.progress.bar("grade", len(replies)) as advance:
        for result in graded:
            results.append(result)
            advance()
    return results


def _evaluate(collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan, **tags: object) -> Evaluation:
    """A served policy is asked anew, unless its last evaluation was cut short."""
    if collector.provider.is_served(policy):
        subject = (policy, collector.provider.request_options(policy), task_set(tasks), collector.grader, plan)
        tags[OCCASION] = occasion_for(collector.store, "eval", subject)
    collection = collector.collect("eval", policy, tasks, plan, f"eval {policy.id}", tags=tags)
    collection.require_verdicts()
    graded = defaultdict(list)
    for one in collector.store.attempts.summaries(collection.run):
        if one.outcome != "error":
            graded[one.task_id].append(one)
    rows = [(task.group, graded[task.id]) for task in tasks if task.id in graded]
    counts = [(group, len(made), sum(one.outcome == "pass" for one in made)) for group, made in rows]

    rates, score = {}, None
    for k in sorted({plan.k, *(2**power for power in range(plan.k.bit_length()))}):
        if chances := [(group, pass_at_k(samples, passes, k)) for group, samples, passes in counts if samples >= k]:
            rates[k] = grouped_rate(chances, len(tasks) - len(chances))
    if any(one.score is not None for _, made in rows for one in made):
        means = [(group, fmean(value(one, "score") or 0 for one in made)) for group, made in rows]
        score = grouped_rate(means, len(tasks) - len(rows))
    temperature = plan.decoding.temperature
    faults, judged = (collection.causes, collection.errors), collector.environment.judged
    breakdown = break_down(collector, tasks, collection.run).parts
    return Evaluation(collection.run, policy.id, len(tasks), temperature, rates, *faults, judged, score, **breakdown)
