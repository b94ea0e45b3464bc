"""The current policy, answering clients from a thread of its own, so that loading a model holds up no other route."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.sampling import Completion, Decoding, Model
from etude.core.tasks import Task
from etude.models.endpoint import BusyError, UpstreamError
from etude.models.fallback import FallbackModel
from etude.models.faults import RefusedError
from etude.net.event_loops import LoopThread
from etude.policies.lineage import Lineage
from etude.predict.ask import as_task, opening_of
from etude.project.context import ProjectContext
from etude.rollout.agents import ChatAgent
from etude.serve.audit import Auditor
from etude.serve.recorder import Feedback, NotRecordedError, Rated, Recorder
from etude.web.chat import POLICY, Answer, Chat, Piece
from etude.web.choices import StreamingModel, choices_of, reply_to

_CLOSING_SECONDS = 15


class Service:
    """Use it in a `with` block, which closes `context` at its end. Await its methods from one event loop."""

    def __init__(self, context: ProjectContext, *, record: bool, capacity: int) -> None:
        self._context, self._capacity, self._reloader = context, capacity, _ModelReloader(context.lineage)
        self._recorder, self._records_all = Recorder(context.store, context.progress), record
        self._auditor = Auditor(context)
        self._in_progress = 0

    @property
    def has_teacher(self) -> bool:
        return self._context.configured and self._context.config.teacher is not None

    def __enter__(self) -> Self:
        self._thread = LoopThread("etude-policy", self._reloader.aclose)
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.stop()
        self._thread.join(_CLOSING_SECONDS)  # a download cannot be interrupted
        self._context.close()

    def preload(self) -> None:
        """Returns at once."""
        self._thread.submit(self._preload())

    async def answer(self, chat: Chat, tell: Callable[[Piece], None] | None = None) -> Answer:
        if self._in_progress >= self._capacity:
            raise BusyError(f"{self._capacity} chats are in progress already. Try again shortly")
        here = asyncio.get_running_loop()
        work = self._answer(chat, tell and (lambda piece: here.call_soon_threadsafe(tell, piece)))
        self._in_progress += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            self._in_progress -= 1

    async def rate(self, feedback: Feedback) -> Rated:
        return await asyncio.wrap_future(self._thread.submit(self._rate(feedback)))

    async def _preload(self) -> None:
        try:
            async with self._reloader.current():
                pass
        except EtudeError as error:
            self._context.progress.warn(f"{error}.")

    async def _rate(self, feedback: Feedback) -> Rated:
        if not (self._records_all or self._context.lineage.current().fallback):
            raise NotRecordedError("this server records nothing. Start it with --record")
        return self._recorder.rate(feedback)

    async def _answer(self, chat: Chat, tell: Callable[[Piece], object] | None) -> Answer:
        task = await asyncio.to_thread(self._task, chat.messages) if chat.agent else None
        seed = secrets.randbits(64) if chat.seed is None else chat.seed
        async with self._reloader.current() as (policy, model):
            self._check(policy, chat)
            make = partial(self._run_task, chat, task) if task else partial(reply_to, chat, self._decoding(chat))
            try:
                choices = await choices_of(chat, model, policy.id, seed, make, tell, self._unset(policy, chat))
            except EtudeError as error:
                raise self._blamed(policy, error) from None
        try:
            self._record(policy, chat, choices)
        except (EtudeError, OSError) as error:
            self._context.progress.warn(f"A conversation was answered but not recorded: {error}.")
        return Answer(policy.id, choices if policy.fallback else [replace(one, confidence=None) for one in choices])

    def _record(self, policy: Policy, chat: Chat, choices: Sequence[Transcript]) -> None:
        """What the teacher answers in a student's place is kept as the teacher's, if `distill` can learn from it.

        So a student's calls are kept one by one, even in an episode.
        """
        episode = None if policy.fallback else chat.episode
        if (fallback := choices[0].fallback) and (self._records_all or fallback != "other job"):
            self._recorder.record(chat, self._context.provider.teacher_of(policy), choices, episode)
        elif self._records_all:
            self._recorder.record(chat, policy, choices, episode)
        if policy.fallback:
            route = self._context.store.routes.add(policy.id, fallback)
            if not (fallback or chat.agent):
                self._auditor.consider(route, choices[0], partial(self._ask_teacher, policy, chat))

    async def _ask_teacher(self, policy: Policy, chat: Chat) -> Completion | None:
        """As a fallback would. None if the policy has changed since."""
        async with self._reloader.current() as (current, model):
            if current != policy or not isinstance(model, FallbackModel):
                return None
            teacher = StreamingModel(model.teacher, chat.options, None, self._unset(policy, chat))
            return (await teacher.sample(chat.messages, chat.tools, self._decoding(chat), [secrets.randbits(64)]))[0]

    def _unset(self, policy: Policy, chat: Chat) -> set[str]:
        """A teacher, and the model behind a proxy, get a request as the client made it."""
        as_asked = policy.fallback or not (self._context.has_tasks or policy.skill or policy.learned)
        return {"temperature", "max_tokens", "top_p", "top_k"} - chat.decoding.keys() if as_asked else set()

    def _check(self, policy: Policy, chat: Chat) -> None:
        if policy.command:
            raise InputError("the policy is an agent command, which is never run for a client. Serve a model")
        if chat.agent and self._context.provider.agent:
            raise InputError(f"[agent] is never run for a client. Run it yourself, and have it ask the model {POLICY}")
        chat.require_support(self._context.provider.table(self._remote(policy)))

    async def _run_task(self, chat: Chat, task: Task, model: Model, seed: int) -> Transcript:
        agent = ChatAgent(model, self._decoding(chat), self._context.config.collect.max_turns)
        with tempfile.TemporaryDirectory(prefix="etude-", ignore_cleanup_errors=True) as folder:
            async with opening_of(self._context, task, Path(folder)) as opening:
                return await agent.act(opening, Path(folder), seed)

    def _decoding(self, chat: Chat) -> Decoding:
        """As in `eval`: one choice is decoded as at the gate, and several as in collection."""
        config = self._context.config
        plan = config.gate.plan(config.collect) if chat.n == 1 else config.collect.plan(0)
        return replace(plan.decoding, **chat.decoding)

    def _task(self, messages: tuple[Message, ...]) -> Task:
        """A conversation without a system message of its own gets the project's, and its template."""
        *earlier, last = messages
        if messages[0].role == "system":
            return Task("ask", messages, root=self._context.folder)
        task = as_task(self._context, last.text)
        return replace(task, messages=(*task.messages[:-1], *earlier, task.messages[-1]))

    def _blamed(self, policy: Policy, error: EtudeError) -> EtudeError:
        remote = (policy := self._remote(policy)).base_url or self._context.provider.on_vllm(policy)
        return UpstreamError(error) if remote and not isinstance(error, InputError | RefusedError) else error

    def _remote(self, policy: Policy) -> Policy:
        """The part of it that may run on a server."""
        return self._context.provider.teacher_of(policy) if policy.fallback else policy


class _ModelReloader:
    """Keeps the current policy's model open, across the promotions and rollbacks that other processes make.

    Only one model is in memory: after a change, new users wait until the old one's are done and the new is open.
    """

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._switching, self._unused = asyncio.Lock(), asyncio.Event()
        self._exits = AsyncExitStack()
        self._open: tuple[Policy, Model] | None = None
        self._users = 0

    @asynccontextmanager
    async def current(self) -> AsyncIterator[tuple[Policy, Model]]:
        async with self._switching:
            opened = self._open if self._open and self._open[0] == self._lineage.current() else await self._switch()
            self._users += 1
            self._unused.clear()
        try:
            yield opened
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()

    async def aclose(self) -> None:
        self._open = None
        await self._exits.aclose()

    async def _switch(self) -> tuple[Policy, Model]:
        if self._users:
            await self._unused.wait()
        await self.aclose()
        policy, provider = self._lineage.current(), self._lineage.provider
        self._open = policy, await self._exits.enter_async_context(provider.open(policy))
        provider.progress.note(f"Policy {policy.id} answers from now on.")
        return self._open
