"""Making a run's chains, each a first attempt and its retries: in this process, or on workers that do the same."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.environment import Agent, Environment, Opening
from etude.core.errors import AttemptError, CrashError, EtudeError
from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.sampling import BudgetSpent
from etude.core.tasks import GROUP_ASKED, Task
from etude.envs.openings import started_async
from etude.models import tool_tags
from etude.models.provider import ModelProvider
from etude.rollout.agents import ToolError, open_agent
from etude.rollout.grading import error_verdict, feedback_message, grade_attempt
from etude.rollout.settings import Plan
from etude.sandbox.scratch import is_unused, new_folder, remove

_TRIES = 2


class Scratch:
    """For one attempt at a time. A folder that was left empty serves the next: making one costs more than a request."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    @asynccontextmanager
    async def folder(self) -> AsyncIterator[Path]:
        """Raises AttemptError if none can be made."""
        folder = self._folder = self._folder or new_folder()
        try:
            yield folder
        except Exception:  # but not when cancelled: every thread may be busy grading, so `close` removes it
            await self._empty(folder)
            raise
        await self._empty(folder)

    def close(self) -> None:
        if self._folder:
            remove(self._folder)

    async def _empty(self, folder: Path) -> None:
        if not is_unused(folder):
            await asyncio.to_thread(remove, folder)
            self._folder = None


class Scratches:
    """The same for any number of threads, which may block."""

    def __init__(self) -> None:
        self._idle: list[Path] = []

    @contextmanager
    def folder(self) -> Iterator[Path]:
        try:
            folder = self._idle.pop()
        except IndexError:
            folder = new_folder()
        try:
            yield folder
        finally:
            if is_unused(folder):
                self._idle.append(folder)
            else:
                remove(folder)

    def close(self) -> None:
        while self._idle:
            remove(self._idle.pop())


@dataclass(frozen=True, slots=True)
class Chain:
    task: Task
    number: int
    last: Attempt | None = None
    """The failed attempt to go on from, when a chain is resumed."""


@dataclass(frozen=True, slots=True)
class Rollout:
    """Makes the attempts of one run."""

    run: str
    policy: str
    plan: Plan
    environment: Environment
    agent: Agent

    async def run_all(self, chains: Iterable[Chain], in_flight: int, on_attempt: Callable[[Attempt], None]) -> None:
        """Hand over each attempt as it ends. An error that no attempt can get past stops them all, and is raised."""
        waiting = iter(chains)

        async def take() -> Chain | None:
            return next(waiting, None)

        await self.run_from(take, in_flight, on_attempt)

    async def run_from(
        self, take: Callable[[], Awaitable[Chain | None]], in_flight: int, on_attempt: Callable[[Attempt], None]
    ) -> None:
        """As `run_all`, for chains that arrive over time, until `take` gives None."""
        spent: list[BudgetSpent] = []

        async def work() -> None:
            try:
                with closing(Scratch()) as scratch:
                    while chain := await take():
                        async for attempt in self._attempts(chain, scratch):
                            on_attempt(attempt)
            except BudgetSpent as error:  # the other workers' calls are paid for, so they may finish
                spent.append(error)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(in_flight):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if spent:
            raise spent[0]

    async def _attempts(self, chain: Chain, scratch: Scratch) -> AsyncIterator[Attempt]:
        task, last = chain.task, chain.last
        GROUP_ASKED.set(task.group)
        for retry in range(last.retry + 1 if last else 0, self.plan.retries + 1):
            seed = derive_seed(self.plan.seed, task.id, chain.number, retry)
            transcript, verdict = await self._try(task, last, scratch, seed)
            last = Attempt(self.run, task.id, task.digest, self.policy, chain.number, retry, transcript, verdict)
            yield last
            if not last.can_be_retried:
                return

    async def _try(self, task: Task, last: Attempt | None, scratch: Scratch, seed: int) -> tuple[Transcript, Verdict]:
        opening = Opening(task.messages)
        for _ in range(_TRIES):
            try:
                async with scratch.folder() as folder, started_async(self.environment, task, folder) as fresh:
                    opening = after(last, task, fresh)
                    made = await self.agent.act(opening, folder, seed)
                    unaided = replace(made, prompt=tuple(opening.messages))  # a skill must not speak to the grader
                    return made, await asyncio.to_thread(grade_attempt, self.environment, task, unaided)
            except (CrashError, ToolError) as error:
                verdict = Verdict.failed(str(error), cause="crash")
            except Exception as error:
                if isinstance(error, EtudeError) and not isinstance(error, AttemptError):
                    raise
                verdict = error_verdict(error)
                break
        return Transcript(tuple(opening.messages), (), finish="error"), verdict


def after(last: Attempt | None, task: Task, opening: Opening) -> Opening:
    """A retry gets fresh tools and a fresh folder, and the conversation so far with the grader's feedback."""
    if last is None or last.verdict is None:
        return opening
    *turns, final = last.transcript.turns
    if last.transcript.cut_off:  # half a call is none
        final = replace(final, tool_calls=())
    feedback = feedback_message(task, last.transcript, last.verdict)
    return replace(opening, messages=(*last.transcript.prompt, *tool_tags.spell_unanswered([*turns, final]), feedback))


@dataclass(frozen=True, slots=True)
class RolloutRequest:
    run: str
    policy: Policy
    plan: Plan
    exact: bool = True
    """False where attempts are only learned from, and so need not come from the very numbers that ship."""


class Engine(Protocol):
    async def run(
        self, request: RolloutRequest, chains: Sequence[Chain], on_attempt: Callable[[Attempt], None]
    ) -> None:
        """Hand over each attempt once, as it ends, and a chain's attempts in their order."""


@dataclass(frozen=True, slots=True)
class LocalEngine:
    environment: Environment
    provider: ModelProvider

    async def run(
        self, request: RolloutRequest, chains: Sequence[Chain], on_attempt: Callable[[Attempt], None]
    ) -> None:
        async with self.open(request) as (rollout, capacity):
            await rollout.run_all(chains, capacity, on_attempt)

    @asynccontextmanager
    async def open(self, request: RolloutRequest) -> AsyncIterator[tuple[Rollout, int]]:
        """The request's rollout, and how many chains keep it busy."""
        async with open_agent(self.provider, request.policy, request.plan, request.exact) as (agent, capacity):
            yield Rollout(request.run, request.policy.id, request.plan, self.environment, agent), capacity
