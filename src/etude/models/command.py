"""A user's own command in place of a model: a prompt goes in, and text comes out."""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from etude.core.errors import AttemptError, CrashError, EtudeError, InputError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.files.cache import source_digest
from etude.models import tool_tags
from etude.models.settings import ModelSettings

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_PLACE = re.compile(r"\{(prompt|folder|skill|project|reply)\}")
_MOST_BYTES = 4 << 20
_QUOTED = 500


@dataclass(frozen=True, slots=True)
class Command:
    """It runs without a shell, with the user's own variables."""

    settings: ModelSettings
    root: Path

    @property
    def capacity(self) -> int:
        return self.settings.concurrency

    def revision(self) -> str:
        """So that an edited script is another policy."""
        return digest([source_digest(path) for path in self.files()])

    def files(self) -> list[Path]:
        """The project's files that the command names."""
        program = self._words[0]
        named = [self.root / program] if "/" in program and not Path(program).is_absolute() else []
        named += [Path(word.replace("{project}", str(self.root))) for word in self._words if "{project}" in word]
        return [path for path in named if path.is_file()]

    async def run(self, prompt: str, folder: Path, skill: Path | None = None) -> Completion:
        """Raises CrashError if it fails or runs out of time: its own fault and a dead endpoint look alike."""
        with tempfile.TemporaryDirectory(prefix="etude-") as aside:
            given, printed, complaints = (Path(aside, name) for name in ("in", "out", "err"))
            reply = folder / ".etude-reply" if self._uses("reply") else printed
            given.write_text("" if self._uses("prompt") else prompt, encoding="utf-8", errors="replace")
            wrapper, words = self._filled(prompt, folder=folder, skill=skill or "", project=self.root, reply=reply)
            try:
                await self._execute([*wrapper, *words], folder, given, printed, complaints)
            except CrashError:
                if wrapper:
                    await self._require_working(wrapper, folder, given, printed, complaints)
                raise
            text = _head(reply)
        answer = text[:_MOST_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
        return Completion(Message("assistant", answer), cut_off=len(text) > _MOST_BYTES)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        """As a `Model`, in an empty folder each time. The command decodes in its own way."""
        completions = []
        for _ in seeds:
            with tempfile.TemporaryDirectory(prefix="etude-", ignore_cleanup_errors=True) as folder:
                completions.append(await self.run(as_text(tool_tags.flatten(messages, tools)), Path(folder)))
        return completions

    @property
    def _words(self) -> tuple[str, ...]:
        return self.settings.command or ()

    def _uses(self, place: str) -> bool:
        return any(f"{{{place}}}" in word for word in self._words)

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

        wrapper = self.settings.sandbox
        return command(wrapper) if isinstance(wrapper, tuple) else [], command(self._words)

    async def _require_working(self, wrapper: Sequence[str], folder: Path, *streams: Path) -> None:
        try:
            await self._execute([*wrapper, shutil.which("true") or "true"], folder, *streams)
        except CrashError as error:
            raise EtudeError(
                f"the sandbox {wrapper[0]} cannot even run `true`, so {error}. Mend it, and run the command again"
            ) from None

    async def _execute(self, words: Sequence[str], folder: Path, given: Path, printed: Path, complaints: Path) -> None:
        with printed.open("wb") as out, complaints.open("wb") as err:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", _SUPERVISOR, str(given), *words),
                    cwd=folder,
                    env=os.environ | {"PWD": str(folder)},
                    stdin=PIPE,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                raise AttemptError(
                    f"cannot start {self._words[0]}: {error.strerror}. Without {{prompt}} in the command, a long "
                    "prompt goes to its standard input"
                ) from None
        assert process.stdin is not None
        try:
            async with asyncio.timeout(self.settings.timeout):
                status = await process.wait()
        except TimeoutError:
            late = f"{self._words[0]} was stopped after {self.settings.timeout:g} s. If it needs longer, raise timeout"
            raise CrashError(late) from None
        finally:
            process.stdin.close()
            await process.wait()
        if status:
            said = (_tail(complaints) or _tail(printed) or "it printed nothing").strip()
            raise CrashError(f"{self._words[0]} ended with status {status}: {said}")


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
