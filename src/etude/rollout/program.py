"""An attempt as one run of the user's own agent, whose model calls come to an endpoint here under a key of its own."""

import asyncio
import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from fastapi import Request
from starlette.exceptions import HTTPException

from etude.core.attempts import Finish, Transcript
from etude.core.conversations import with_call, with_tokens_of
from etude.core.environment import Agent, Opening
from etude.core.errors import CrashError, InputError
from etude.core.hashing import derive_seed, digest
from etude.core.messages import Message
from etude.core.sampling import Model
from etude.models.agent import AgentProgram
from etude.models.command import REPLY_FILE, Launcher, as_text
from etude.models.faults import RefusedError, WindowError
from etude.models.settings import ModelSettings
from etude.rollout.settings import Plan
from etude.rollout.workspace import changes_in, laid_out
from etude.sandbox.scratch import require_room
from etude.web.app import Listener, create_app
from etude.web.chat import POLICY, Answer, Chat, Piece
from etude.web.choices import choices_of, reply_to
from etude.web.errors import refusal
from etude.web.guards import Access, bearer
from etude.web.routes import model_routes

_HOST = "127.0.0.1"
_KEY_AT_IMPORT = "sk-etude-none"
_NO_TRACES = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
"""That SDK would send each attempt to OpenAI, under the attempt's key."""


@asynccontextmanager
async def open_program(
    program: AgentProgram, policy: str, table: ModelSettings, plan: Plan
) -> AsyncIterator[Callable[[Model], Agent]]:
    """Yields what makes an agent of a model. All of them share one port."""
    endpoint = _Endpoint(Listener(_HOST, 0, Access()))
    routes = model_routes(endpoint.attempt_of, lambda request: endpoint.attempt_of(request).reading())
    routes.get("/v1/models")(lambda: {"object": "list", "data": [{"id": POLICY, "object": "model"}]})
    async with (
        endpoint.listener.serving(create_app([routes])),
        program.launcher(endpoint.variables(_KEY_AT_IMPORT)) as launcher,
    ):
        yield partial(ProgramAgent, endpoint, launcher, program.settings.timeout, policy, table, plan)


class _Endpoint:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self._attempts: dict[str, _Calls] = {}
        self.key_is_kept = False
        """Whether a library reads the key as it is imported, so that each attempt has to import it anew."""

    def variables(self, key: str) -> dict[str, str]:
        url = f"{self.listener.url}/v1"
        direct = ",".join(filter(None, [_HOST, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
        own = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": key}
        return own | dict.fromkeys(("no_proxy", "NO_PROXY"), direct) | _NO_TRACES

    def attempt_of(self, request: Request) -> "_Calls":
        if calls := self._attempts.get(key := bearer(request.headers)):
            return calls
        self.key_is_kept |= key == _KEY_AT_IMPORT
        raise HTTPException(401, "this key is no running attempt's. Send the one that OPENAI_API_KEY holds")

    @contextmanager
    def key_for(self, calls: "_Calls") -> Iterator[str]:
        self._attempts[key := f"sk-etude-{secrets.token_hex(24)}"] = calls
        try:
            yield key
        finally:
            del self._attempts[key]
            calls.close()


@dataclass(frozen=True, slots=True)
class ProgramAgent:
    endpoint: _Endpoint
    launcher: Launcher
    timeout: float
    policy: str
    table: ModelSettings
    plan: Plan
    model: Model

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        """An agent that fails once the model has answered it fails on those answers. Before, nothing tells why."""
        if opening.tools:
            raise InputError("this environment offers tools, and an [agent] brings its own. Remove one or the other")
        prompt, calls = await laid_out(opening, folder), _Calls(self, seed)
        with self.endpoint.key_for(calls) as key:
            forks = None if self.endpoint.key_is_kept else self.launcher.forks
            launcher = replace(self.launcher, variables=self.endpoint.variables(key), forks=forks)
            running = asyncio.create_task(launcher.run(as_text(prompt), folder))
            ends: list[asyncio.Future[Any]] = [running, calls.stopped]
            try:
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                running.cancel()
                await asyncio.wait([running])
        failure = None if running.cancelled() else running.exception()
        if forks and self.endpoint.key_is_kept:
            raise CrashError("a library of the agent kept the key with which it was imported")  # so it is tried again
        if calls.stopped.done():
            finish, said = calls.stopped.result()
        elif isinstance(failure, CrashError):
            require_room(folder if folder.is_dir() else folder.parent)
            finish, said = calls.ending_after(failure)
        else:
            printed, changes = running.result(), await changes_in(opening, folder, folder / REPLY_FILE)
            finish = "length" if printed.cut_off and not changes else "stop"
            said = Message("assistant", changes) if changes else printed.message
        if finish in ("failed", "timeout") and not calls.conversations:
            raise CrashError(said.text)
        made = Transcript(prompt, (said,), (), finish, folder=folder, conversations=calls.conversations)
        return with_tokens_of(made, calls.conversations)


class _Calls:
    """Those of one attempt. They are answered with the run's decoding, and kept as conversations."""

    def __init__(self, agent: ProgramAgent, seed: int) -> None:
        self._agent, self._seed, self._loop = agent, seed, asyncio.get_running_loop()
        self.conversations: tuple[Transcript, ...] = ()
        self.stopped: asyncio.Future[tuple[Finish, Message]] = self._loop.create_future()
        """Done once there is no use in going on: at a limit, or with the error of the machinery."""
        self._asked: Counter[str] = Counter()
        self._open: set[asyncio.Task[object]] = set()
        self._outgrown, self._closed = False, False
        self._seconds_left = agent.timeout
        self._start_clock()

    async def answer(self, chat: Chat, tell: Callable[[Piece], None] | None = None) -> Answer:
        agent, plan = self._agent, self._agent.plan
        if self._asked.total() + chat.n > plan.max_turns:
            self._stop("turns", _notice(f"The agent was stopped after {self._asked.total()} model calls."))
        if self._closed or self.stopped.done():
            raise HTTPException(401, "this key's attempt has ended")
        # Seeds follow from what is asked, and not from the order in which parallel calls arrive.
        self._asked[asked := digest([(one.role, one.text) for one in chat.messages])] += chat.n
        seed, own_limit = derive_seed(self._seed, asked, self._asked[asked]), chat.decoding.get("max_tokens")
        decoding = replace(
            plan.decoding, max_tokens=min(own_limit or plan.decoding.max_tokens, plan.decoding.max_tokens)
        )
        with self._waiting_for_the_model():
            chat.require_support(agent.table)
            if chat.agent:
                raise RefusedError(f"an [agent] talks to the model {POLICY}, under any other name but this")
            choices = await choices_of(chat, agent.model, agent.policy, seed, partial(reply_to, chat, decoding), tell)
        choices, self._outgrown = [replace(one, confidence=None) for one in choices], False
        self.conversations = reduce(with_call, choices, self.conversations)
        if decoding.max_tokens != own_limit and (cut := next((one for one in choices if one.cut_off), None)):
            self._stop("length", cut.turns[-1])
        return Answer(agent.policy, choices)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A request that Etude cannot serve says nothing of the policy."""
        try:
            yield
        except Exception as error:
            self._fail(RefusedError(f"the agent's request was refused: {refusal(error).message}"))
            raise

    def ending_after(self, failure: CrashError) -> tuple[Finish, Message]:
        if self._outgrown and not self.conversations:
            raise WindowError("the agent's first request does not fit the model's window")
        return "length" if self._outgrown else "failed", _notice(str(failure))

    def close(self) -> None:
        self._closed = True
        self._clock.cancel()
        for call in self._open:
            call.cancel()
        if self.stopped.done():
            self.stopped.exception()  # where the attempt was cancelled, nobody else will read it

    @contextmanager
    def _waiting_for_the_model(self) -> Iterator[None]:
        """The agent's clock stands still. It may recover from a full window, but it gets past no other error."""
        if not self._open:
            self._seconds_left = self._clock.when() - self._loop.time()
            self._clock.cancel()
        call = asyncio.current_task()
        assert call is not None
        self._open.add(call)
        try:
            yield
        except WindowError as error:
            self._outgrown = True
            raise WindowError(f"{error} (context_length_exceeded: this is over the maximum context length)") from None
        except Exception as error:
            self._fail(error)
            raise HTTPException(401, "this key's attempt has ended") from None
        finally:
            self._open.remove(call)
            if not (self._open or self._closed):
                self._start_clock()

    def _start_clock(self) -> None:
        late = f"The agent was stopped after {self._agent.timeout:g} s. If it needs longer, raise [agent] timeout."
        self._clock = self._loop.call_later(self._seconds_left, self._stop, "timeout", _notice(late))

    def _fail(self, error: Exception) -> None:
        if not (self._closed or self.stopped.done()):
            self.stopped.set_exception(error)

    def _stop(self, finish: Finish, said: Message) -> None:
        if not self.stopped.done():
            self.stopped.set_result((finish, said))


def _notice(text: str) -> Message:
    return Message("user", text, speaker="environment")
