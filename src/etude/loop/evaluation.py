"""One policy's pass rates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.attempts import Cause
from etude.core.policy import Policy
from etude.core.rates import Rate, grouped_rate, pass_at_k
from etude.core.tasks import Task
from etude.loop.breakdown import Breakdown, break_down
from etude.loop.collection import Collector, task_set
from etude.loop.comparison import value
from etude.loop.served import OCCASION, is_served, occasion_for
from etude.rollout.settings import Plan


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


def evaluate(collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan, **tags: object) -> Evaluation:
    """A served policy is asked anew, unless its last evaluation was cut short."""
    if is_served(collector.engines, policy):
        subject = (policy, collector.engines.request_options(policy), task_set(tasks), collector.grader, plan)
        tags[OCCASION] = occasion_for(collector.store, "eval", subject)
    collection = collector.collect("eval", policy, tasks, plan, f"eval {policy.id}", tags=tags)
    collection.require_verdicts()
    graded = defaultdict(list)
    for mark in collector.store.attempts.marks(collection.run):
        if mark.outcome != "error":
            graded[mark.task_id].append(mark)
    rows = [(task.group, graded[task.id]) for task in tasks if task.id in graded]
    counts = [(group, len(marks), sum(mark.outcome == "pass" for mark in marks)) for group, marks in rows]

    rates, score = {}, None
    for k in sorted({plan.k, *(2**power for power in range(plan.k.bit_length()))}):
        if chances := [(group, pass_at_k(samples, passes, k)) for group, samples, passes in counts if samples >= k]:
            rates[k] = grouped_rate(chances, len(tasks) - len(chances))
    if any(mark.score is not None for _, marks in rows for mark in marks):
        means = [(group, fmean(value(mark, "score") or 0 for mark in marks)) for group, marks in rows]
        score = grouped_rate(means, len(tasks) - len(rows))
    temperature = plan.decoding.temperature
    faults, judged = (collection.causes, collection.errors), collector.environment.judged
    breakdown = break_down(collector, tasks, collection.run).parts
    return Evaluation(collection.run, policy.id, len(tasks), temperature, rates, *faults, judged, score, **breakdown)
