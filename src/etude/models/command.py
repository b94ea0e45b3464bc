"""Running a user's own program: a prompt goes in, and text comes out. It is a model, or an agent that talks to one."""

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

from etude.core.errors import AttemptError, CrashError, EtudeError, InputError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.files.cache import source_digest
from etude.models import tool_tags
from etude.models.settings import ModelSettings

REPLY_FILE = ".etude-reply"

_SUPERVISOR = (sys.executable, "-P", str(Path(__file__).with_name("supervisor.py")))
_PLACE = re.compile(r"\{(prompt|folder|skill|project|reply)\}")
_MOST_BYTES = 4 << 20
_QUOTED = 500

_Streams = tuple[Path, Path, Path]
"""The files of standard input, output and error."""


@dataclass(frozen=True, slots=True)
class Launcher:
    """The program runs without a shell, with the user's own variables. Nothing that it starts outlives it, or Etude."""

    words: Sequence[str]
    sandbox: str | Sequence[str] | None
    root: Path
    timeout: float | None = None
    name: str = ""
    """For messages, if not its first word."""
    variables: Mapping[str, str] = field(default_factory=dict)
    forks: str | None = None
    """The socket of a process that has started already, and forks in place of running the words."""

    async def run(self, prompt: str, folder: Path, skill: Path | None = None) -> Completion:
        """Raises CrashError if it fails or runs out of time: its own fault and a dead endpoint look alike."""
        with tempfile.TemporaryDirectory(prefix="etude-") as aside:
            streams = given, printed, _ = Path(aside, "in"), Path(aside, "out"), Path(aside, "err")
            reply = folder / REPLY_FILE if self._uses("reply") else printed
            given.write_text("" if self._uses("prompt") else prompt, encoding="utf-8", errors="replace")
            wrapper, words = self._filled(prompt, folder=folder, skill=skill or "", project=self.root, reply=reply)
            try:
                await self._execute([*wrapper, *words], folder, streams)
            except CrashError:
                if wrapper:
                    await self._require_working(wrapper, folder, streams)
                raise
            text = _head(reply)
        answer = text[:_MOST_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
        return Completion(Message("assistant", answer), cut_off=len(text) > _MOST_BYTES)

    def _uses(self, place: str) -> bool:
        return any(f"{{{place}}}" in word for word in self.words)

    def _filled(self, prompt: str, **places: object) -> tuple[list[str], list[str]]:
        """The wrapper's words, and the command's."""
        # A space keeps a prompt from being read as an option.
        places["prompt"] = (" " * prompt.startswith("-") + prompt).replace("\0", "")

        def command(words: Sequence[str]) -> list[str]:
            program, *arguments = (_PLACE.sub(lambda place: str(places[place[1]]), word) for word in words)
            found = shutil.which(self.root / Path(program).expanduser() if "/" in program else program)
            if found is None:
                raise InputError(f"cannot run {program!r}: it is not installed, or not executable. Check etude.toml")
            return [str(Path(found).absolute()), *arguments]

        return command(self.sandbox) if isinstance(self.sandbox, tuple) else [], command(self.words)

    async def _require_working(self, wrapper: Sequence[str], folder: Path, streams: _Streams) -> None:
        try:
            await self._execute([*wrapper, shutil.which("true") or "true"], folder, streams)
        except CrashError as error:
            raise EtudeError(
                f"the sandbox {wrapper[0]} cannot even run `true`, so {error}. Mend it, and run the command again"
            ) from None

    async def _execute(self, words: Sequence[str], folder: Path, streams: _Streams) -> None:
        name, variables = self.name or self.words[0], {**self.variables, "PWD": str(folder)}
        starting = _forked(self.forks, variables, streams) if self.forks else _spawned(words, variables, streams)
        try:
            async with starting as ended, asyncio.timeout(self.timeout):
                status = await ended()
        except TimeoutError:
            raise CrashError(
                f"{name} was stopped after {self.timeout:g} s. If it needs longer, raise timeout"
            ) from None
        except OSError as error:
            raise AttemptError(
                f"cannot start {name}: {error.strerror or error}. Without {{prompt}} in the command, a long prompt "
                "goes to its standard input"
            ) from None
        if status:
            said = (_tail(streams[2]) or _tail(streams[1]) or "it printed nothing").strip()
            raise CrashError(f"{name} ended with status {status}: {said}")


@dataclass(frozen=True, slots=True)
class Command:
    """A program in the place of a model."""

    settings: ModelSettings
    root: Path

    @property
    def capacity(self) -> int:
        return self.settings.concurrency

    @property
    def launcher(self) -> Launcher:
        return Launcher(self.settings.command or (), self.settings.sandbox, self.root, self.settings.timeout)

    def revision(self) -> str:
        """So that an edited script is another policy."""
        return digest([source_digest(path) for path in self.files()])

    def files(self) -> list[Path]:
        return named_files(self.launcher.words, self.root)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        """As a `Model`, in an empty folder each time. The command decodes in its own way."""
        completions = []
        for _ in seeds:
            with tempfile.TemporaryDirectory(prefix="etude-", ignore_cleanup_errors=True) as folder:
                completions.append(await self.launcher.run(as_text(tool_tags.flatten(messages, tools)), Path(folder)))
        return completions


def named_files(words: Sequence[str], root: Path) -> list[Path]:
    """The project's files that a command names."""
    named = [root / words[0]] if "/" in words[0] and not (Path(words[0]).is_absolute() or "{" in words[0]) else []
    named += [Path(word.replace("{project}", str(root))) for word in words if "{project}" in word]
    return [path for path in named if path.is_file()]


def tied_to_etude(words: Sequence[str]) -> list[str]:
    """A command for another library to start, which keeps its standard input, and ends when this process does."""
    return [*_SUPERVISOR, "-", *words]


@asynccontextmanager
async def _spawned(
    words: Sequence[str], variables: Mapping[str, str], streams: _Streams
) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    with streams[1].open("wb") as out, streams[2].open("wb") as err:
        process = await asyncio.create_subprocess_exec(
            *(*_SUPERVISOR, str(streams[0]), *words),
            cwd=variables["PWD"],
            env={**os.environ, **variables},
            stdin=PIPE,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    assert process.stdin is not None
    try:
        yield process.wait
    finally:
        process.stdin.close()
        await process.wait()


@asynccontextmanager
async def _forked(
    socket: str, variables: Mapping[str, str], streams: _Streams
) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    for file in streams:
        file.touch()
    replies, connection = await asyncio.open_unix_connection(socket)
    connection.write(json.dumps({"variables": variables, "streams": [*map(str, streams)]}).encode() + b"\n")

    async def ended() -> int:
        if not (status := await replies.read()):
            raise ConnectionError("the process that had imported its libraries has died")
        return int(status)

    try:
        yield ended
    finally:
        with suppress(OSError):
            connection.write_eof()
            await replies.read()
        connection.close()


def as_text(messages: Sequence[Message]) -> str:
    """A conversation as one prompt. Speakers are named only where it has replies."""
    if all(message.role != "assistant" for message in messages):
        return "\n\n".join(message.text for message in messages)
    return "\n\n".join(f"{message.role.capitalize()}:\n{message.text}" for message in messages)


def _head(path: Path) -> bytes:
    """The command may have left no file there, or a link to one that its wrapper hides from it."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return file.read(_MOST_BYTES + 1)
    return b""


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _QUOTED))
        return file.read().decode(errors="replace")
