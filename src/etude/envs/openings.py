"""Starting a task in an environment, and ending what that started."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from inspect import isawaitable
from pathlib import Path

from etude.core.environment import Environment, McpServer, Opening
from etude.core.errors import AttemptError
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.net.event_loops import awaited, begun
from etude.sandbox.scratch import scratch


@contextmanager
def started(environment: Environment, task: Task, folder: Path) -> Iterator[Opening]:
    """The opening, with each MCP server's tools in its place. However the block ends, it is torn down."""
    with ExitStack() as ending:
        yield _start(environment, task, folder, ending)


def preview(environment: Environment, task: Task) -> Opening:
    """For its messages and what its tools say of themselves. It is torn down already."""
    with scratch() as folder, started(environment, task, folder) as opening:
        return opening


@asynccontextmanager
async def started_async(environment: Environment, task: Task, folder: Path) -> AsyncIterator[Opening]:
    """Likewise, with the environment's code in threads."""
    ending, lock, ended = ExitStack(), threading.Lock(), threading.Event()

    def start() -> Opening:
        with lock:
            return Opening(()) if ended.is_set() else _start(environment, task, folder, ending)

    def end() -> None:
        with lock:
            ended.set()
            ending.close()

    opening = None
    try:
        yield (opening := await asyncio.to_thread(start))
    finally:
        try:
            cancelled = (own := asyncio.current_task()) and own.cancelling()
            if not cancelled and (opening is None or opening.teardown):
                await asyncio.to_thread(end)
        finally:
            end()  # when cancelled, no thread is waited for: they may all be busy grading


def _start(environment: Environment, task: Task, folder: Path, ending: ExitStack) -> Opening:
    """The result has a `teardown` if `ending` has work to do."""
    opening = awaited(environment.start(task, folder))
    if not isinstance(opening, Opening):
        raise AttemptError("start must return Opening(messages, tools)")
    if teardown := opening.teardown:
        ending.callback(_tear_down, teardown)
    if not all(isinstance(one, Message) for one in opening.messages):
        raise AttemptError("start must return Opening(messages, tools), with each message a Message")
    if not any(isinstance(one, McpServer) for one in opening.tools):
        return opening
    from etude.envs.mcp import tools_of

    parts = [
        ending.enter_context(tools_of(one, folder)) if isinstance(one, McpServer) else [one] for one in opening.tools
    ]
    return replace(opening, tools=[tool for part in parts for tool in part], teardown=ending.close)


def _tear_down(teardown: Callable[[], object]) -> None:
    if isawaitable(result := teardown()):
        begun(result).result()  # `awaited` would give up at Ctrl-C
