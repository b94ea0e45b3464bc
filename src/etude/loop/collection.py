"""Collecting a run: working out which chains are still owed, making them, and saving each attempt as it ends."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from etude.core.attempts import Attempt, Cause, Origin
from etude.core.environment import Environment
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.rates import Rate, grouped_rate
from etude.core.tasks import Task
from etude.models.engines import Engines
from etude.rollout.chains import Chain
from etude.rollout.crew import Crew, LocalCrew, Order
from etude.rollout.settings import Plan
from etude.rollout.waiting import complete
from etude.store.runs import Run
from etude.store.store import Store

REPAIR = "repair"

_BROKEN_TASKS = 100


@dataclass(frozen=True, slots=True)
class Collection:
    """The totals of a run, resumed work included."""

    run: str
    policy: str
    tasks: int
    attempts: int
    passed: int
    failed: int
    errors: int
    causes: dict[Cause, int]
    first_error: str | None

    @property
    def broken(self) -> bool:
        """Whether the machinery failed every time, so that the run says nothing about the policy."""
        return 0 < self.errors == self.attempts

    def require_verdicts(self) -> None:
        if self.broken:
            raise EtudeError(f"every attempt of run {self.run} ended in an error. The first: {self.first_error}")


def task_set(tasks: Sequence[Task]) -> str:
    """A digest of the tasks, whatever their order."""
    return digest(sorted(task.digest for task in tasks))


@dataclass(frozen=True)
class Collector:
    store: Store
    environment: Environment
    grader: str
    """A digest of all that decides a verdict: the environment's code, settings and files."""
    engines: Engines
    progress: Progress
    crew: Crew | None = None
    """Who makes the attempts, if not this process."""

    def collect(
        self,
        kind: str,
        policy: Policy,
        tasks: Sequence[Task],
        plan: Plan,
        label: str,
        only: Sequence[Task] | None = None,
        **tags: object,
    ) -> Collection:
        """Make the attempts that the run with these settings does not have yet, and those that ended in an error.

        `only` limits this call to some of the run's tasks. `tags` join its settings.
        """
        wanted = tasks if only is None else only
        settings = tags | {
            "policy": policy.id,
            "request": self.engines.request_options(policy),
            "split": "+".join(sorted({str(task.split) for task in tasks})),
            "tasks": task_set(tasks),
            "grader": self.grader,
            "plan": plan,
        }
        with self.store.runs.working_on(kind, settings, self.progress.note) as run:
            self.store.policies.add(policy)
            if owed := list(self._owed(run, wanted, plan)):
                chains = len(wanted) * plan.k
                with self.progress.bar(label, chains, chains - len(owed)) as advance:
                    complete(self._make(run, policy, plan, owed, advance, "repair" if kind == REPAIR else "collected"))
            if kind == "collect" and not tags:
                self.store.repairs.queue(run, self.unsolved(run, [task for task in tasks if task.split == "train"]))
            collection = self.summary(run, policy, len(tasks))
            self.store.runs.finish(run, collection, "failed" if collection.broken else "done")
        reported = kind == "eval" and self.store.runs.innermost  # by the run around it, with all its causes
        if not reported and 2 * collection.causes.get("cut_off", 0) > collection.passed + collection.failed:
            self.progress.warn(
                "Most replies were cut off, and so failed. If a right answer needs more room, raise [collect] "
                f"max_tokens (now {plan.decoding.max_tokens}) or, with tools, max_turns (now {plan.max_turns})."
            )
        return collection

    def runs_of(self, policy: Policy) -> list[Run]:
        """Its collections under today's grader."""
        collections = (run for run in self.store.runs.all() if run.kind == "collect")
        return [
            run for run in collections if (run.settings["policy"], run.settings["grader"]) == (policy.id, self.grader)
        ]

    def unsolved(self, run: str, tasks: Sequence[Task]) -> list[Task]:
        """Those with a fail and no pass. Errors alone say nothing of a task."""
        seen = {(mark.task_id, mark.outcome) for mark in self.store.attempts.marks(run)}
        return [task for task in tasks if (task.id, "fail") in seen and (task.id, "pass") not in seen]

    def first_attempt_rate(self, run: str, tasks: Sequence[Task]) -> Rate | None:
        """The mean of the tasks' rates, without retries and errors."""
        groups, tallies = {task.id: task.group for task in tasks}, self.store.tallies.tasks(run)
        scores = [(groups[one.task_id], one.passed / one.samples) for one in tallies if one.samples]
        return grouped_rate(scores, len(tasks) - len(scores)) if scores else None

    def _owed(self, run: str, tasks: Sequence[Task], plan: Plan) -> Iterator[Chain]:
        lasts = {(mark.task_id, mark.chain): mark for mark in self.store.attempts.marks(run) if mark.outcome != "error"}
        for task in tasks:
            for number in range(plan.k):
                last = lasts.get((task.id, number))
                if last is None:
                    yield Chain(task, number)
                elif last.outcome == "fail" and last.retry < plan.retries:
                    yield Chain(task, number, self.store.attempts.get(last.id))

    async def _make(
        self, run: str, policy: Policy, plan: Plan, chains: Sequence[Chain], advance: Callable[[], None], origin: Origin
    ) -> None:
        known = {mark.task_id for mark in self.store.attempts.marks(run) if mark.outcome == "error"}
        watch = ErrorWatch(known, self.progress)

        def save(attempt: Attempt) -> None:
            self.store.attempts.add(replace(attempt, origin=origin))
            watch.see(attempt)
            if plan.ends_chain(attempt):
                advance()

        await (self.crew or LocalCrew(self.environment, self.engines)).make(Order(run, policy, plan), chains, save)

    def summary(self, run: str, policy: Policy, tasks: int) -> Collection:
        totals = self.store.tallies.totals(run)
        counts = (totals.attempts, totals.passed, totals.failed, totals.errors)
        return Collection(run, policy.id, tasks, *counts, totals.causes, self.store.tallies.first_error(run))


class ErrorWatch:
    """Tells of the first error at once, and stops a run that gives nothing else.

    Tasks that are `known` to have met an error before do not count, so they cannot block a resume.
    """

    def __init__(self, known: set[str], progress: Progress, limit: int = _BROKEN_TASKS) -> None:
        self._known, self._progress, self._limit = known, progress, limit
        self._streak: set[str | None] = set()
        self._told = False

    def see(self, attempt: Attempt) -> None:
        if attempt.verdict is None or attempt.verdict.outcome != "error":
            self._streak.clear()
            return
        reason = attempt.verdict.feedback
        if not self._told:
            self._progress.warn(f"Task {attempt.task_id} met an error, which counts as neither pass nor fail: {reason}")
            self._told = True
        if attempt.task_id not in self._known:
            self._streak.add(attempt.task_id)
        if len(self._streak) == self._limit:
            raise EtudeError(
                f"{self._limit} tasks in a row ended in an error, the last with: {reason}. "
                "The same command goes on from here"
            )
