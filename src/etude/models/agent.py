"""The user's own agent as a program: the files that it is made of, and the launcher that runs it."""

import asyncio
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from subprocess import DEVNULL, PIPE

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.files.bundle import files_under
from etude.files.cache import source_digest
from etude.files.python import libraries_of, source_files, texts_in
from etude.models.command import Launcher, named_files
from etude.models.settings import AgentSettings

_CALLER = (sys.executable, "-P", str(Path(__file__).with_name("agent_function.py")))
_READ_BY_AGENTS = (".py", ".js", ".ts", ".sh", ".md", ".txt", ".yaml", ".yml", ".j2", ".jinja")
"""Programs and prompts. Other files that its code names may be ones that it writes."""
_LONGEST_NAME = 200


@dataclass(frozen=True)
class AgentProgram:
    settings: AgentSettings
    root: Path

    @cached_property
    def digest(self) -> str:
        """Of its files as they were when first asked for. Attempts of another are never reused."""
        files = {os.path.relpath(file, self.root): source_digest(file) for file in self.files}
        return digest(self.settings.command, self.settings.function, self.settings.timeout, files)

    @cached_property
    def files(self) -> list[Path]:
        """Those that the settings name, the modules beside them that they import, and what their code names."""
        if missing := [name for name in self.settings.files if not (self.root / name).exists()]:
            raise InputError(f"[agent] files names {missing[0]!r}, which is not in {self.root}")
        listed = [self.root / name for name in self.settings.files]
        waiting = [file for path in listed for file in (files_under(path) if path.is_dir() else [path])]
        waiting += [self._function[0]] if self.settings.function else named_files(self._words, self.root)
        found: set[Path] = set()
        while waiting:
            if (file := Path(os.path.normpath(waiting.pop()))) not in found and "__pycache__" not in file.parts:
                found.add(file)
                waiting += [*source_files(file), *self._named_in(file)] if file.suffix == ".py" else []
        return sorted(found)

    @asynccontextmanager
    async def launcher(self, variables: Mapping[str, str]) -> AsyncIterator[Launcher]:
        """It has no time limit. `variables` are those with which a function's libraries are imported."""
        settings = self.settings
        if not settings.function:
            yield Launcher(self._words, settings.sandbox, self.root, name=(settings.command or ("",))[0])
            return
        file, name = self._function
        launcher = Launcher((*_CALLER, str(file), name), settings.sandbox, self.root, name=settings.function)
        if settings.sandbox != "off" or sys.platform != "linux":  # system libraries elsewhere do not survive a fork
            yield launcher
            return
        with tempfile.TemporaryDirectory(prefix="etude-") as folder:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address := str(Path(folder, "forks")))
                listener.listen(settings.concurrency)
                server = await asyncio.create_subprocess_exec(
                    *(*launcher.words, str(listener.fileno()), *libraries_of(file)),
                    cwd=folder,
                    env={**os.environ, **variables},
                    stdin=PIPE,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    pass_fds=[listener.fileno()],
                    start_new_session=True,
                )
            try:
                yield replace(launcher, forks=address)
            finally:
                if server.returncode is None:
                    server.kill()
                await server.wait()

    @property
    def _function(self) -> tuple[Path, str]:
        file, _, name = str(self.settings.function).rpartition(":")
        if not (path := self.root / file).is_file():
            raise InputError(f"there is no file {path}. In [agent] function, give its path from the project's folder")
        return path, name

    @property
    def _words(self) -> list[str]:
        """It runs in the attempt's folder, where a file of the project would not be found by its name."""
        program, *arguments = self.settings.command or ("",)
        own = (not Path(word).is_absolute() and self._is_file(self.root, word) for word in arguments)
        return [
            program,
            *(f"{{project}}/{word}" if named else word for word, named in zip(arguments, own, strict=True)),
        ]

    def _named_in(self, file: Path) -> list[Path]:
        """Beside it, or in a folder there that it names too."""
        texts = {text for text in texts_in(file) if len(text) < _LONGEST_NAME and not Path(text).is_absolute()}
        folders = [file.parent, *(path for path in file.parent.iterdir() if path.name in texts and path.is_dir())]
        names = [text for text in texts if text.endswith(_READ_BY_AGENTS)]
        return [folder / name for folder in folders for name in names if self._is_file(folder, name)]

    @staticmethod
    def _is_file(folder: Path, name: str) -> bool:
        return len(name) < _LONGEST_NAME and "\0" not in name and (folder / name).is_file()
