"""Collecting a run: working out which chains are still owed, making them, and saving each attempt as it ends."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from etude.collect.forecast import announce, announce_grading
from etude.collect.reuse import Place, Regrader, Takeover, conditions
from etude.collect.solutions import REPAIR, Solutions
from etude.collect.watch import Crashes, ErrorWatch
from etude.core.attempts import Attempt, Cause
from etude.core.environment import Environment
from etude.core.errors import EtudeError, InputError
from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.sampling import Decoding
from etude.core.statistics import Rate, grouped_rate
from etude.core.tasks import Task, task_set
from etude.models.provider import ModelProvider
from etude.net.event_loops import complete
from etude.rollout.engine import Chain, Engine, LocalEngine, RolloutRequest
from etude.rollout.grading import Ungraded
from etude.rollout.settings import Plan
from etude.store.runs import Run, Status
from etude.store.store import Store

_PROBES = 3
_PAUSE = "pause"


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
    reused: int = 0
    """Of the attempts, those that were taken over from earlier runs."""

    @property
    def broken(self) -> bool:
        """Whether no attempt was graded, so that the run says nothing about the policy."""
        return 0 < self.errors + self.causes.get("crash", 0) == self.attempts

    def require_verdicts(self) -> None:
        if self.broken:
            first = f"The first: {self.first_error}" if self.first_error else f"See `etude runs show {self.run}`"
            raise EtudeError(f"every attempt of run {self.run} ended in an error. {first}")


@dataclass(frozen=True)
class Collector:
    store: Store
    environment: Environment
    grader: str
    """A digest of all that decides a verdict: the environment's code, settings and files."""
    provider: ModelProvider
    progress: Progress
    engine: Engine | None = None
    """Who makes the attempts, if not this process."""
    former: Set[str] = frozenset()
    """What `grader` was under earlier versions of a built-in environment, with the same settings and files."""

    @property
    def solutions(self) -> Solutions:
        return Solutions(self.store, self.environment, self.grader, self.progress, self.provider.harness)

    def ungraded(self) -> "Collector":
        """For replies that are wanted whatever they say."""
        return replace(self, environment=Ungraded(self.environment), grader="", former=frozenset())

    def collect(
        self,
        kind: str,
        policy: Policy,
        tasks: Sequence[Task],
        plan: Plan,
        label: str,
        only: Sequence[Task] | None = None,
        spared: Set[str] = frozenset(),
        tags: Mapping[str, object] | None = None,
        until_pass: bool = False,
    ) -> Collection:
        """Make the attempts that the run with these settings does not have yet, and those that ended in an error.

        First it takes over what it can from runs whose settings differ only in `tasks` and `grader`. `only` limits
        this call to some of the run's tasks, and no model is asked about those whose digest is in `spared`. `tags`
        join its settings. `until_pass` leaves a task's further chains owed once it has a pass.
        """
        wanted = tasks if only is None else only
        settings = {
            **(tags or {}),
            "policy": policy.id,
            "request": self.provider.request_options(policy),
            "split": "+".join(sorted({str(task.split) for task in tasks})),
            "tasks": task_set(tasks),
            "grader": self.grader,
            "plan": plan,
        }
        with self.store.runs.working_on(kind, settings, self.progress.note) as run:
            self.store.policies.add(policy)
            request = RolloutRequest(run, policy, plan, exact=kind != "collect")
            ungraded = self._take_over(request, wanted)
            asked = [task for task in wanted if task.digest not in spared]
            owed = [chain for chain in self._owed(request, asked) if (chain.task.id, chain.number) not in ungraded]
            waves = self._waves(policy, plan.k) if until_pass else [range(plan.k)]
            owed = [chain for wave in waves for chain in self._needed(run, owed, wave)]
            announce(self, kind, wanted, {request: len(owed)})
            if owed:
                chains = len(wanted) * plan.k
                with self.progress.bar(label, chains, chains - len(owed)) as advance, self.provider.keeping_weights():
                    for wave in waves:
                        needed = self._needed(run, owed, wave)
                        for _ in range(sum(chain.number in wave for chain in owed) - len(needed)):
                            advance()
                        if needed:
                            complete(self._make(request, tasks, needed, advance, repair=kind == REPAIR))
            if self.provider.agent and self.store.attempts.lack_calls(run):
                raise InputError(
                    "the agent answers without asking [model], so its attempts say nothing of that. "
                    "Have it take its address and key from OPENAI_BASE_URL and OPENAI_API_KEY"
                )
            if kind == "collect" and not tags:
                self._queue_repairs(run, tasks)
            collection = self.summary(run, policy, len(tasks))
            self.store.runs.finish(run, collection, "failed" if collection.broken else "done")
        # The run around it gives all causes in its report, which is soon enough where there is something to learn from.
        reported = self.store.runs.innermost and (kind == "eval" or collection.passed)
        if not reported and 2 * collection.causes.get("cut_off", 0) > collection.passed + collection.failed:
            self.progress.warn(
                "Most replies were cut off, and so failed. If a right answer needs more room, raise [collect] "
                f"max_tokens (now {plan.decoding.max_tokens}) or, with tools, max_turns (now {plan.max_turns})."
            )
        return collection

    def runs_of(self, policy: Policy, tasks: Sequence[Task]) -> list[Run]:
        """Its collections under today's grader, for which those of earlier graders are graded again on `tasks`."""
        own = [run for run in self.store.runs.all() if run.kind == "collect" and run.settings["policy"] == policy.id]
        return list({run.id: run for one in own if (run := self.graded_as_now(one, tasks))}.values())

    def graded_as_now(self, run: Run, tasks: Sequence[Task]) -> Run | None:
        """The run itself or, for a collection of an earlier grader, one with its attempts on `tasks` graded again.

        No model is asked: what cannot be graded again is left to `collect`. None if there is no such run.
        """
        if run.settings.get("grader") == self.grader:
            return run
        covered = set(self.store.attempts.task_ids([run.id])) if run.kind == "collect" else set()
        if not (tasks := [task for task in tasks if task.id in covered]):
            return None
        runs, stored = self.store.runs, run.settings["plan"]
        plan = Plan(**stored | {"decoding": Decoding(**stored["decoding"])})
        settings: Mapping[str, object] = {**run.settings, "tasks": task_set(tasks), "grader": self.grader, "plan": plan}
        if (known := runs.get(runs.id_of(run.kind, settings))) and known.status == "done":
            return known
        policy = next(self.store.policies.ancestry(run.settings["policy"])).policy
        with runs.working_on(run.kind, settings, self.progress.note) as todays:
            request = RolloutRequest(todays, policy, plan)
            self._take_over(request, tasks)
            if not run.settings.get("band"):
                self._queue_repairs(todays, tasks)
            status: Status = "stopped" if any(self._owed(request, tasks)) else "done"
            runs.finish(todays, self.summary(todays, policy, len(tasks)), status)
        return runs.get(todays)

    def unsolved(self, run: str, tasks: Sequence[Task]) -> list[Task]:
        """Those with a fail and no pass. Errors and crashes alone say nothing of a task."""
        seen = {(one.task_id, one.outcome) for one in self.store.attempts.summaries(run) if one.cause != "crash"}
        return [task for task in tasks if (task.id, "fail") in seen and (task.id, "pass") not in seen]

    def beyond_pass(self, run: str, policy: Policy, k: int) -> set[str]:
        """The ids of the run's attempts that `until_pass` would not have made."""
        made, solved, beyond = list(self.store.attempts.summaries(run)), set[str](), set[str]()
        for wave in self._waves(policy, k):
            beyond |= {one.id for one in made if one.chain in wave and one.task_id in solved}
            solved |= {one.task_id for one in made if one.chain in wave and one.outcome == "pass"}
        return beyond

    def first_attempt_rate(self, run: str, tasks: Sequence[Task]) -> Rate | None:
        """The mean of the tasks' rates, without retries and errors."""
        groups = {task.id: task.group for task in tasks}
        scores = [(groups[task_id], rate) for task_id, rate in self.store.tallies.rates(run).items()]
        return grouped_rate(scores, len(tasks) - len(scores)) if scores else None

    def summary(self, run: str, policy: Policy, tasks: int) -> Collection:
        store, totals = self.store, self.store.tallies.totals(run)
        counts = (totals.attempts, totals.passed, totals.failed, totals.errors, totals.causes)
        return Collection(run, policy.id, tasks, *counts, store.tallies.first_error(run), store.reuses.count(run))

    def _take_over(self, request: RolloutRequest, tasks: Sequence[Task]) -> set[Place]:
        """Returns the chains that were found, and met an error while they were graded again."""
        policy, run = request.policy, self.store.runs.get(request.run)
        assert run is not None
        skill = self.provider.skills.get(policy.skill) if policy.skill else None
        same_files = {one.id for one in self.store.runs.all() if one.settings.get("grader") in self.former}
        by_program = bool(policy.command or self.provider.agent)
        with closing(Regrader(self.environment, skill, by_program, same_files)) as regrader:
            takeover = Takeover(self.store, regrader, self.progress, run, partial(announce_grading, self, tasks))
            takeover.take(tasks, request.plan.k)
        return takeover.erred

    def _queue_repairs(self, run: str, tasks: Sequence[Task]) -> None:
        unsolved = self.unsolved(run, [task for task in tasks if task.split == "train"])
        self.store.repairs.queue(run, unsolved)
        self.solutions.find(unsolved)  # so that the queue shows which of an earlier grader's still pass

    def _owed(self, request: RolloutRequest, tasks: Sequence[Task]) -> Iterator[Chain]:
        attempts, plan = self.store.attempts, request.plan
        lasts = {(one.task_id, one.chain): one for one in attempts.summaries(request.run) if one.outcome != "error"}
        for task in tasks:
            for number in range(plan.k):
                one = lasts.get((task.id, number))
                if one is None:
                    yield Chain(task, number)
                elif one.outcome == "fail" and one.retry < plan.retries:
                    last = attempts.get(one.id)
                    yield from [Chain(task, number, last)] if last.can_be_retried else []

    def _waves(self, policy: Policy, k: int) -> list[range]:
        """Of chains, by number. In process there are two, since a wave's samples share their prompt's cost."""
        ends = [2**power for power in range(k.bit_length())] if self.provider.is_served(policy) else [1]
        return [range(*bounds) for bounds in pairwise(sorted({0, *ends, k}))]

    def _needed(self, run: str, owed: Sequence[Chain], wave: range) -> list[Chain]:
        """Only a pass in an earlier wave spares a chain, so that what is made never depends on timing."""
        made = self.store.attempts.summaries(run) if wave.start else ()
        solved = {one.task_id for one in made if one.outcome == "pass" and one.chain < wave.start}
        return [chain for chain in owed if chain.number in wave and chain.task.id not in solved]

    async def _make(
        self,
        request: RolloutRequest,
        tasks: Sequence[Task],
        owed: Sequence[Chain],
        advance: Callable[[], None],
        *,
        repair: bool,
    ) -> None:
        engine = self.engine or LocalEngine(self.environment, self.provider)
        watch, crashes = ErrorWatch.of(self.store, request.run, self.progress), Crashes(self.store)

        def save(attempt: Attempt) -> None:
            crashes.save(replace(attempt, origin="repair") if repair else attempt)
            watch.see(attempt)
            if request.plan.ends_chain(attempt):
                advance()

        await engine.run(request, owed, save)
        if crashes.doubted:
            await self._settle(crashes, engine, request, tasks)

    async def _settle(self, crashes: Crashes, engine: Engine, request: RolloutRequest, tasks: Sequence[Task]) -> None:
        """The last crashes count if a chain that worked before still does. If none ever did, they stay errors."""
        by_id, made = {task.id: task for task in tasks}, self.store.attempts.summaries(request.run)
        worked = [one for one in made if one.retry == 0 and one.outcome != "error" and one.cause != "crash"]
        probes: list[Attempt] = []
        for one in worked[:_PROBES]:
            once = replace(request, plan=replace(request.plan, retries=0))
            await engine.run(once, [Chain(by_id[one.task_id], one.chain)], probes.append)
            if probes[-1].graded:
                crashes.confirm()
                return
        if probes and (verdict := probes[-1].verdict):
            raise EtudeError(
                f"attempts now crash even on tasks where they had worked: {verdict.feedback}. "
                "Mend that, and the same command goes on from here"
            )


def collect_band(collector: Collector, policy: Policy, tasks: Sequence[Task], first: Plan, further: Plan) -> Collection:
    """More chains on the tasks that the policy has both passed and failed at the first attempt.

    That is judged by its ordinary collections under today's grader. If they miss a task, or stopped at its first
    pass, one is made to `first`.
    """
    outcomes = _first_outcomes(collector, policy, tasks)
    if len(outcomes) < len(tasks):
        collector.collect("collect", policy, tasks, first, "collect").require_verdicts()
        outcomes = _first_outcomes(collector, policy, tasks)
    mixed = [task for task in tasks if outcomes[task.id] == {"pass", "fail"}]
    collector.progress.note(f"{len(mixed)} of {len(tasks)} tasks have both passed and failed, and get more samples.")
    unlike_before = replace(further, seed=derive_seed(further.seed, "band"))
    return collector.collect("collect", policy, mixed, unlike_before, "collect in the band", tags={"band": True})


def collect_and_pause(
    collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan, until_pass: bool
) -> Collection:
    """`improve` stops after this, so that the server which sampled can give up its GPU."""
    collection = collector.collect("collect", policy, tasks, plan, "collect", until_pass=until_pass)
    collection.require_verdicts()
    runs = collector.store.runs
    with runs.working_on(_PAUSE, _pause_settings(collector, policy, tasks, plan), collector.progress.note) as run:
        runs.finish(run, {"collection": collection.run})
    return collection


def collect_unless_paused(
    collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan, label: str, until_pass: bool
) -> Collection:
    """After a pause the server may be gone, so the tasks that met an error before it are taken as they stand."""
    store, own = collector.store, conditions(_pause_settings(collector, policy, tasks, plan))
    pauses = (run for run in store.runs.all() if (run.kind, run.status) == (_PAUSE, "done"))
    collections = (run.result["collection"] for run in pauses if conditions(run.settings) == own)
    made = (one for run in collections for one in store.attempts.summaries(run))
    erred = {one.task_digest for one in made if one.task_digest and one.outcome == "error"}
    return collector.collect("collect", policy, tasks, plan, label, spared=erred, until_pass=until_pass)


def _pause_settings(collector: Collector, policy: Policy, tasks: Sequence[Task], plan: Plan) -> dict[str, object]:
    request = collector.provider.request_options(policy)
    return {"policy": policy.id, "request": request, "tasks": task_set(tasks), "grader": collector.grader, "plan": plan}


def note_uneven(store: Store, runs: Iterable[str], progress: Progress) -> None:
    """For work that can use more of a task than its first pass."""
    for run in filter(store.tallies.is_uneven, runs):
        progress.note(f"Run {run} has fewer attempts on some tasks. `etude collect` makes the rest.")


def _first_outcomes(collector: Collector, policy: Policy, tasks: Sequence[Task]) -> defaultdict[str, set[str]]:
    todays = {task.digest for task in tasks}
    outcomes = defaultdict(set)
    for run in collector.runs_of(policy, tasks):
        lopsided = run.settings.get("band") or collector.store.tallies.is_uneven(run.id)
        for one in () if lopsided else collector.store.attempts.summaries(run.id):
            graded = one.outcome in ("pass", "fail") and one.cause != "crash"
            if graded and one.retry == 0 and one.task_digest in todays:
                outcomes[one.task_id].add(str(one.outcome))
    return outcomes
