"""Measuring a policy whose model can change behind its name: one on a server, or an agent command.

Its attempts belong to one occasion, which the settings of their runs name, and no other occasion reuses them.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime, timedelta

from etude.collect.collector import Collector
from etude.collect.forecast import announce
from etude.collect.watch import ErrorWatch
from etude.core.attempts import Attempt
from etude.core.hashing import short_id
from etude.core.policy import Policy
from etude.core.sampling import BudgetSpent
from etude.core.tasks import Task, task_set
from etude.models.provider import ModelProvider
from etude.net.event_loops import complete
from etude.rollout.engine import Chain, LocalEngine, Rollout, RolloutRequest
from etude.rollout.settings import Plan
from etude.store.runs import Run
from etude.store.store import Store

OCCASION = "occasion"

_RESUMABLE = timedelta(days=1)
_BROKEN_TASKS = 100

_Owed = tuple[Task, Sequence[int]]
"""A task, and the sides that are to try it, in the order in which they start."""


def occasion_for(
    store: Store, kind: str, subject: object, is_over: Callable[[Run], bool] = lambda run: run.status == "done"
) -> str:
    """That of the last run of this kind on `subject`, unless it is over or has lain for a day. Otherwise a new one."""
    prefix = f"{short_id(kind, subject)}-"
    earlier = [
        run for run in store.runs.all() if run.kind == kind and run.settings.get(OCCASION, "").startswith(prefix)
    ]
    if earlier and not is_over(last := earlier[-1]):
        newest = store.attempts.last_made([last.id, *(part.id for part in store.runs.parts(last.id))])
        if newest is None or datetime.now(UTC) - newest < _RESUMABLE:
            return str(last.settings[OCCASION])
    return f"{prefix}{len(earlier) + 1}"


def sample_together(
    collector: Collector,
    policies: Sequence[Policy],
    tasks: Sequence[Task],
    plan: Plan,
    label: str,
    tags: Mapping[str, object],
    prepare: Callable[[Sequence[str]], None],
) -> list[str]:
    """A run for each of two policies, in which both try each task at the same moment. `prepare` gets the runs first.

    A task's two attempts are saved as one, and after an error on either side both are made again: an old attempt
    beside a new one would credit the policy with whatever changed on the server. Only a spent budget leaves one side
    for later, and then either side alike, since they take turns to start.
    """
    store, progress = collector.store, collector.progress
    shared = {"split": str(tasks[0].split), "tasks": task_set(tasks), "grader": collector.grader, "plan": plan}
    with ExitStack() as stack:
        requests, failed = [], False
        for policy, other in zip(policies, reversed(policies), strict=True):
            own = {"policy": policy.id, "beside": other.id, "request": collector.provider.request_options(policy)}
            last = store.runs.get(store.runs.id_of("eval", settings := {**tags, **shared, **own}))
            failed |= last is not None and last.status == "failed"
            run = stack.enter_context(store.runs.working_on("eval", settings, progress.note))
            store.policies.add(policy)
            requests.append(RolloutRequest(run, policy, plan))
        prepare(runs := [request.run for request in requests])
        owed, erred = _owed(store, runs, tasks, crashes=failed)
        counts = {request: sum(side in sides for _, sides in owed) for side, request in enumerate(requests)}
        announce(collector, "eval", tasks, counts)
        if owed:
            watch = ErrorWatch(erred, progress, _BROKEN_TASKS)
            with progress.bar(f"{label}, both sides", len(tasks), len(tasks) - len(owed)) as advance:

                def save(attempts: Sequence[Attempt]) -> None:
                    if len(attempts) == 1 and attempts[0].task_id in erred:
                        return  # the budget ended, and the other side's attempt is an old one
                    store.attempts.put(attempts)
                    advance()
                    watch.see(max(attempts, key=lambda one: "error" in (one.transcript.finish, one.outcome)))

                complete(_make(LocalEngine(collector.environment, collector.provider), requests, owed, save))
        collections = [collector.summary(request.run, request.policy, len(tasks)) for request in requests]
        for collection in collections:
            store.runs.finish(collection.run, collection, "failed" if collection.broken else "done")
    for collection in collections:
        collection.require_verdicts()
    return runs


def _owed(store: Store, runs: Sequence[str], tasks: Sequence[Task], crashes: bool) -> tuple[list[_Owed], set[str]]:
    """With the ids of the tasks that have met an error. After a run that failed, its `crashes` are in doubt too."""
    made = [{one.task_id: one for one in store.attempts.summaries(run)} for run in runs]
    attempts = (one for side in made for one in side.values())
    erred = {one.task_id for one in attempts if one.outcome == "error" or (crashes and one.cause == "crash")}
    owed: list[_Owed] = []
    for at, task in enumerate(tasks):
        if sides := [side for side in (at % 2, 1 - at % 2) if task.id in erred or task.id not in made[side]]:
            owed.append((task, sides))
    return owed, erred


async def _make(
    engine: LocalEngine,
    requests: Sequence[RolloutRequest],
    owed: Iterable[_Owed],
    save: Callable[[Sequence[Attempt]], None],
) -> None:
    waiting, spent = iter(owed), list[BudgetSpent]()

    async def attempt(rollout: Rollout, task: Task, made: list[Attempt]) -> None:
        try:
            async with slots:
                await rollout.run_all([Chain(task, 0)], 1, made.append)
        except BudgetSpent as error:  # the other calls are paid for, so they may finish
            spent.append(error)

    async def work() -> None:
        while not spent and (turn := next(waiting, None)):
            (task, sides), made = turn, list[Attempt]()
            async with asyncio.TaskGroup() as both:
                for side in sides:
                    both.create_task(attempt(opened[side][0], task, made))
            if made:
                save(made)

    async with AsyncExitStack() as stack:
        opened = [await stack.enter_async_context(engine.open(request)) for request in requests]
        at_once = engine.provider.budget.in_flight(
            _concurrency(engine.provider, {request.policy.model for request in requests})
        )
        slots = asyncio.Semaphore(at_once)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(max(1, at_once // 2)):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise _first(errors) from None
    if spent:
        raise spent[0]


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _concurrency(provider: ModelProvider, models: set[str]) -> int:
    """For both sides together, since they share a server as a rule."""
    tables = (table for table in (provider.model, provider.teacher) if table and table.name in models)
    return provider.at_once(min((table.concurrency for table in tables), default=provider.model.concurrency))
