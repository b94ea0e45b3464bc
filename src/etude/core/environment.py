"""The interface that built-in environments and users' own share, and the agent that acts in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Protocol

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task


class Workspace(Protocol):
    """A task as files, for an agent command to change."""

    @property
    def request(self) -> Sequence[Message]:
        """What such an agent is asked, in place of the opening's messages."""

    def lay_out(self, folder: Path) -> None: ...

    def reply(self, folder: Path, without: Path) -> str:
        """Its changes as the reply that `grade` takes, but for those under `without`. Empty if there are none."""


@dataclass(frozen=True, slots=True)
class McpServer:
    """Stands for all its tools. A command is started for each attempt, in its folder; a URL is connected to."""

    command: Sequence[str | Path] = ()
    _: KW_ONLY
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The command gets these variables, and of yours only a few such as PATH and HOME."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 60
    """Seconds, for each request."""

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or bool(self.command) == bool(self.url):
            raise ValueError(
                'an McpServer takes a command as a list of words, such as ["python", "server.py"], or a url'
            )

    @property
    def name(self) -> str:
        """For messages, so without the arguments and the query, which may hold a key."""
        return self.url.partition("?")[0].rpartition("@")[2] if self.url else Path(self.command[0]).name


@dataclass(frozen=True, slots=True)
class Opening:
    messages: Sequence[Message]
    tools: Sequence[object] = ()
    """Functions, fresh for this attempt, and `McpServer`s. The model sees a function's name, docstring and annotations.

    A `ToolSpec` only describes a tool, which is never run: the attempt ends at the turn that calls it.
    """
    workspace: Workspace | None = None
    _: KW_ONLY
    brief: str | None = None
    """What the `[user]` model wants and knows. It answers each reply, until it is done. The policy never sees this."""
    teardown: Callable[[], object] | None = None
    """Called once, after grading, however the attempt ended."""


class Grader(Protocol):
    """The project's judge, as an environment sees it."""

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        """By the rubric, and the task's reference if it has one. An `error` if the judge cannot be had."""

    def validate(self, task: Task) -> None:
        """Raises ValueError if the judge has nothing to go by."""


class Environment(ABC):
    """Turns a task into a prompt and grades a reply. Only `grade` must be written.

    The `[env]` table of `etude.toml` is passed to the constructor as keyword arguments. One instance serves many
    attempts at once, from several threads, so it must keep no state of an attempt. `start`, `grade`, tools and a
    teardown may be `async def`; they all run on one event loop.
    """

    judged = False
    """Set it to be given `judge` after the constructor has run. Reports then call the verdicts an opinion."""
    judge: Grader

    def start(self, task: Task, folder: Path) -> Opening:
        """The messages and tools for one attempt, which has the empty scratch `folder` to itself."""
        return Opening(task.messages)

    @abstractmethod
    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        """Judge a finished attempt. An exception is stored as an `error`, never as a fail."""

    def solve(self, task: Task) -> Sequence[Message] | None:
        """The task's reference as the turns of a passing attempt, if it can be put that way."""
        return None

    def forms(self, task: Task) -> Mapping[str, str]:
        """The reference in other ordinary forms, by name. `check` tries them, and each must pass."""
        return {}

    def cheats(self, task: Task) -> Mapping[str, str]:
        """Replies that must not pass, by name. `check` tries them, and an empty one."""
        return {}

    def validate(self, task: Task) -> None:
        """Raise ValueError if the task cannot be graded. Called on every task before any model time is spent."""
        return

    def files(self, task: Task) -> Sequence[Path]:
        """The files that grading reads. When one changes, earlier verdicts are not reused."""
        return ()


class Agent(Protocol):
    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        """Make one attempt. Raises as `Model.sample` does."""
