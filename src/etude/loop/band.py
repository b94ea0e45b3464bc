"""Spending further samples only where they can make pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.loop.collection import Collection, Collector
from etude.rollout.settings import Plan


def collect_band(collector: Collector, policy: Policy, tasks: Sequence[Task], first: Plan, further: Plan) -> Collection:
    """More chains on the tasks that the policy has both passed and failed at the first attempt.

    That is judged by its ordinary collections under today's grader. If they miss a task, one is made to `first`.
    """
    outcomes = _first_outcomes(collector, policy, tasks)
    if len(outcomes) < len(tasks):
        collector.collect("collect", policy, tasks, first, "collect").require_verdicts()
        outcomes = _first_outcomes(collector, policy, tasks)
    mixed = [task for task in tasks if outcomes[task.id] == {"pass", "fail"}]
    collector.progress.note(f"{len(mixed)} of {len(tasks)} tasks have both passed and failed, and get more samples.")
    unlike_before = replace(further, seed=derive_seed(further.seed, "band"))
    return collector.collect("collect", policy, mixed, unlike_before, "collect in the band", tags={"band": True})


def _first_outcomes(collector: Collector, policy: Policy, tasks: Sequence[Task]) -> defaultdict[str, set[str]]:
    todays = {task.digest for task in tasks}
    outcomes = defaultdict(set)
    for run in collector.runs_of(policy, tasks):
        for mark in () if run.settings.get("band") else collector.store.attempts.marks(run.id):
            graded = mark.outcome in ("pass", "fail") and mark.cause != "crash"
            if graded and mark.retry == 0 and mark.task_digest in todays:
                outcomes[mark.task_id].add(str(mark.outcome))
    return outcomes
