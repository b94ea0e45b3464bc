"""The actor that makes chains: a local engine, rebuilt from settings and shipped files. It has no store."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Budget, Usage
from etude.envs.portable import unpack_task
from etude.files.bundle import FileBatch
from etude.rollout.engine import Chain, LocalEngine, RolloutRequest

Rebuild = Callable[[Path, Progress], AbstractContextManager[LocalEngine]]
"""From a mirror to the engine that works in it. It is pickled."""

_LEAST_CAPACITY = 32
_GATHER_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Site:
    node: str
    mirror: Path
    etude: str

    def require_same_etude(self) -> None:
        if self.etude != (ours := version("etude")):
            raise InputError(f"Ray node {self.node[:8]} has Etude {self.etude}, and this is {ours}. Install the same")


class FileReceiver:
    """The part of an actor that receives files into a mirror, which those with one `token` on one node share."""

    def __init__(self, token: str) -> None:
        import ray

        self._node: str = ray.get_runtime_context().get_node_id()
        self._mirror = Path(tempfile.gettempdir()).resolve() / f"etude-{token}-{self._node[:8]}"

    def site(self) -> Site:
        return Site(self._node, self._mirror, version("etude"))

    def receive(self, batch: FileBatch) -> None:
        self._mirror.mkdir(0o700, exist_ok=True)
        batch.unpack(self._mirror)

    def clear(self) -> None:
        shutil.rmtree(self._mirror, ignore_errors=True)


@dataclass
class WorkerResults(Progress):
    """What a worker has made, and has had to say, since it was last asked."""

    attempts: list[Attempt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def take(self) -> "WorkerResults":
        taken = WorkerResults(self.attempts, self.warnings)
        self.attempts, self.warnings = [], []
        return taken


class Worker(FileReceiver):
    """Works on one request at a time, from `begin` to `end`."""

    def __init__(self, token: str, cpus: float) -> None:
        super().__init__(token)
        self._threads = ThreadPoolExecutor(int(cpus) + 4)  # Python's rule, for this worker's share of the node
        self._run: _WorkerRun | None = None

    async def begin(self, request: RolloutRequest, rebuild: Rebuild) -> int:
        """Build the environment and load the model. Returns how many chains keep the worker busy."""
        await self.end()
        asyncio.get_running_loop().set_default_executor(self._threads)
        run = self._run = _WorkerRun(request, rebuild, self._mirror)
        await run.wait(None)
        return run.capacity

    async def exchange(self, chains: Sequence[Chain]) -> WorkerResults:
        """Take more chains, and return the attempts that have ended."""
        assert self._run is not None
        for chain in chains:
            self._run.add(replace(chain, task=unpack_task(chain.task, self._mirror)))
        await self._run.wait(_GATHER_SECONDS)
        return replace(self._run.results.take(), usage=self._run.budget.take())

    async def end(self) -> None:
        """Drop what is unfinished, and free the model."""
        if run := self._run:
            self._run = None
            run.task.cancel()
            with suppress(Exception, asyncio.CancelledError):
                await run.task


class _WorkerRun:
    def __init__(self, request: RolloutRequest, rebuild: Rebuild, mirror: Path) -> None:
        self.results = WorkerResults()
        self.budget = Budget()
        self.capacity = 0
        self._plan = request.plan
        self._queue: asyncio.Queue[Chain] = asyncio.Queue()
        self._unfinished = 0
        self._wake_at = 0
        self._awake = asyncio.Event()
        self.task = asyncio.create_task(self._work(request, rebuild, mirror))
        self.task.add_done_callback(lambda _: self._awake.set())

    def add(self, chain: Chain) -> None:
        self._unfinished += 1
        self._queue.put_nowait(chain)

    async def wait(self, seconds: float | None) -> None:
        """Until half of the chains have ended: a call for each attempt would cost more than grading often does."""
        self._wake_at = self._unfinished // 2
        self._awake.clear()
        if not self.task.done() and (self._unfinished or not self.results.attempts):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._awake.wait(), seconds)
        if self.task.done() and not self.results.attempts:  # what was finished before a failure is delivered first
            self.task.result()

    async def _work(self, request: RolloutRequest, rebuild: Rebuild, mirror: Path) -> None:
        with rebuild(mirror, self.results) as engine:
            self.budget = engine.provider.budget
            async with engine.open(request) as (rollout, capacity):
                self.capacity = max(capacity, _LEAST_CAPACITY)
                self._awake.set()
                await rollout.run_from(self._queue.get, self.capacity, self._keep)

    def _keep(self, attempt: Attempt) -> None:
        self.results.attempts.append(attempt)
        self._unfinished -= self._plan.ends_chain(attempt)
        if self._unfinished <= self._wake_at:
            self._awake.set()
