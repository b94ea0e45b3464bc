"""The driver's side: it starts workers, sends them files and chains, and replaces those that are lost."""

import asyncio
import math
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.sampling import Budget
from etude.core.tasks import Task
from etude.files.bundle import Bundle
from etude.rollout.engine import Chain, RolloutRequest
from etude.rollout.ray.connection import gist, start_actor
from etude.rollout.ray.worker import Rebuild, Site, Worker, WorkerResults
from etude.rollout.settings import Plan, Shape

_IDLE_SECONDS = 0.05
_PATIENCE_SECONDS = 30
_SHUTDOWN_SECONDS = 5
_LOSSES_PER_WORKER = 3


@dataclass(frozen=True, slots=True)
class WorkerSpec:
    """All that it takes to run a policy elsewhere."""

    shape: Shape
    bundle: Bundle
    rebuild: Rebuild
    tasks: Mapping[str, Task]
    """Packed, by id."""


@dataclass(eq=False)
class _WorkerHandle:
    actor: Any
    site: Site | None = None
    """None while Ray has found no room for it."""


class RayEngine:
    """Workers live until `close`, so that the runs of one command start them, and send each file, only once."""

    def __init__(self, build: Callable[[Policy], WorkerSpec], progress: Progress, budget: Budget) -> None:
        self._build, self._progress, self._budget = build, progress, budget
        self._token = secrets.token_hex(8)
        self._handles: list[_WorkerHandle] = []
        self._shape: Shape | None = None
        self._sent: defaultdict[str, set[Path]] = defaultdict(set)
        self._warned: set[str] = set()

    async def run(
        self, request: RolloutRequest, chains: Sequence[Chain], on_attempt: Callable[[Attempt], None]
    ) -> None:
        spec = self._build(request.policy)
        if spec.shape != self._shape:
            self.close()
            self._shape = spec.shape
        workers = min(spec.shape.workers, len(chains))
        self._handles += [_WorkerHandle(self._start(spec.shape)) for _ in range(workers - len(self._handles))]
        queue = ChainQueue((replace(chain, task=spec.tasks[chain.task.id]) for chain in chains), request.plan)
        work = _Work(request, spec, queue, math.ceil(len(chains) / workers), on_attempt, defaultdict(asyncio.Lock))

        tasks = [asyncio.create_task(self._supervise(handle, work)) for handle in self._handles[:workers]]
        tasks.append(asyncio.create_task(self._warn_while_waiting(spec.shape)))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            _await_all([handle.actor.end.remote() for handle in self._handles if handle.site])

    def close(self) -> None:
        _await_all([handle.actor.clear.remote() for handle in self._handles if handle.site])
        for handle in self._handles:
            ray.kill(handle.actor)
        self._handles.clear()
        self._sent.clear()

    def _start(self, shape: Shape) -> Any:
        options = {"num_cpus": shape.cpus, "num_gpus": shape.gpus, "scheduling_strategy": "SPREAD"}
        return start_actor(Worker, self._token, shape.cpus, **options)

    async def _supervise(self, handle: _WorkerHandle, work: "_Work") -> None:
        """Keep a worker running, and replace it if it is lost, until every chain has ended."""
        while True:
            try:
                return await self._feed(handle, work)
            except RayTaskError as error:
                kind = type(error.cause) if isinstance(error.cause, EtudeError) else EtudeError
                raise kind(f"on a Ray worker: {error.cause}") from error
            except RayError as error:
                ray.kill(handle.actor)  # it may only be out of reach. Nothing that it says from now on is read
                work.losses += 1
                if work.losses >= _LOSSES_PER_WORKER * work.spec.shape.workers:
                    raise EtudeError(
                        f"{work.losses} Ray workers in a row were lost, the last with: {gist(error)}. Every node needs "
                        "Etude installed and memory for the model. The same command goes on from here"
                    ) from error
                self._progress.warn(f"A Ray worker was lost. Its {work.queue.take_back(handle)} chains go to others.")
                handle.actor, handle.site = self._start(work.spec.shape), None

    async def _feed(self, handle: _WorkerHandle, work: "_Work") -> None:
        actor, queue = handle.actor, work.queue
        site = handle.site = await actor.site.remote()
        site.require_same_etude()
        async with work.sending[site.node]:
            for batch in work.spec.bundle.without(self._sent[site.node]).batches():
                await actor.receive.remote(batch)
            self._sent[site.node].update(work.spec.bundle.files)
        most = min(work.share, await actor.begin.remote(work.request, work.spec.rebuild))
        while queue.unfinished:
            chains = queue.lend(handle, most)
            if queue.holds(handle):
                self._accept(await actor.exchange.remote(chains), handle, work)
            else:
                await asyncio.sleep(_IDLE_SECONDS)  # another worker may yet be lost

    def _accept(self, results: WorkerResults, handle: _WorkerHandle, work: "_Work") -> None:
        self._budget.add(*results.usage)
        for warning in set(results.warnings) - self._warned:
            self._warned.add(warning)
            self._progress.warn(warning)
        for attempt in results.attempts:
            work.on_attempt(attempt)
            work.queue.settle(handle, attempt)
            work.losses = 0

    async def _warn_while_waiting(self, shape: Shape) -> None:
        while True:
            await asyncio.sleep(_PATIENCE_SECONDS)
            if not any(handle.site for handle in self._handles):
                self._progress.warn(
                    f"Still waiting for a Ray node with {shape.cpus:g} CPUs and {shape.gpus:g} GPUs free. "
                    "[ray] cpus and gpus set what a worker takes."
                )


class ChainQueue:
    """A chain is waiting, with exactly one worker, or finished. Only a delivered attempt moves it on."""

    def __init__(self, chains: Iterable[Chain], plan: Plan) -> None:
        self._waiting, self._plan = deque(chains), plan
        self._held: defaultdict[Hashable, dict[tuple[str | None, int], Chain]] = defaultdict(dict)
        self.unfinished = len(self._waiting)

    def holds(self, worker: Hashable) -> int:
        return len(self._held[worker])

    def lend(self, worker: Hashable, most: int) -> list[Chain]:
        """Fill the worker up to `most` chains, and return the new ones."""
        chains = [self._waiting.popleft() for _ in range(min(most - self.holds(worker), len(self._waiting)))]
        self._held[worker].update({(chain.task.id, chain.number): chain for chain in chains})
        return chains

    def settle(self, worker: Hashable, attempt: Attempt) -> None:
        held, key = self._held[worker], (attempt.task_id, attempt.chain)
        if self._plan.ends_chain(attempt):
            del held[key]
            self.unfinished -= 1
        else:
            held[key] = replace(held[key], last=attempt)

    def take_back(self, worker: Hashable) -> int:
        """A lost worker's chains wait again, last in line in case one of them is what killed it."""
        chains = self._held.pop(worker, {}).values()
        self._waiting.extend(chains)
        return len(chains)


@dataclass
class _Work:
    request: RolloutRequest
    spec: WorkerSpec
    queue: ChainQueue
    share: int
    """A worker takes no more at once, so that the first to start does not take all of a small run."""
    on_attempt: Callable[[Attempt], None]
    sending: Mapping[str, asyncio.Lock]
    """By node: its workers share one mirror."""
    losses: int = 0
    """Since the last attempt was delivered."""


def _await_all(calls: list[Any]) -> None:
    """Whether they succeed makes no difference."""
    if calls:
        ray.wait(calls, num_returns=len(calls), timeout=_SHUTDOWN_SECONDS)
