"""Stopping `improve` after its first collection, so that the server which sampled can give up its GPU."""

from collections.abc import Sequence

from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.loop.collection import Collection, Collector, task_set
from etude.loop.reuse import conditions
from etude.rollout.settings import Plan

_KIND = "pause"


def collect_and_pause(collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan) -> Collection:
    collection = collector.collect("collect", policy, tasks, plan, "collect")
    collection.require_verdicts()
    runs = collector.store.runs
    with runs.working_on(_KIND, _settings(collector, policy, tasks, plan), collector.progress.note) as run:
        runs.finish(run, {"collection": collection.run})
    return collection


def collect_unless_paused(
    collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan, label: str
) -> Collection:
    """After a pause the server may be gone, so the tasks that met an error before it are taken as they stand."""
    store, own = collector.store, conditions(_settings(collector, policy, tasks, plan))
    pauses = (run for run in store.runs.all() if (run.kind, run.status) == (_KIND, "done"))
    collections = (run.result["collection"] for run in pauses if conditions(run.settings) == own)
    marks = (mark for run in collections for mark in store.attempts.marks(run))
    erred = {mark.task_digest for mark in marks if mark.task_digest and mark.outcome == "error"}
    return collector.collect("collect", policy, tasks, plan, label, spared=erred)


def _settings(collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan) -> dict[str, object]:
    request = collector.engines.request_options(policy)
    return {"policy": policy.id, "request": request, "tasks": task_set(tasks), "grader": collector.grader, "plan": plan}
