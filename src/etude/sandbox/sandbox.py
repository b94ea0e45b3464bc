"""Runs programs in the best confinement that this machine has: Landlock, or else a wrapper command.

To add a wrapper, write one function and list it in `PRESETS`. Its command ends with the Python to start inside.
"""

import json
import math
import os
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, field_validator

from etude.core.errors import InputError
from etude.core.settings import Settings
from etude.sandbox.jobs import ANSWER, REQUEST, Ending, Job, Launch, Limits, Program
from etude.sandbox.program import PACKAGE, outermost, readable_by
from etude.sandbox.scratch import is_unused, require_room, scratch
from etude.sandbox.servers import Servers

Kind = str | tuple[str, ...]
"""One of `_NAMES`, or the words of the user's wrapper, which must show Etude and its Python at their usual paths."""

_DOCKER_IMAGE = "python:3.12-slim"
_MACOS = ("/System", "/Library/Frameworks", "/opt/homebrew/Cellar", "/usr/local/Cellar", "/private/var/db/dyld")
_PROBE = Limits(seconds=20)


class Sandbox:
    """Starts nothing until it is used. Safe to share between threads."""

    def __init__(self, kind: Kind = "auto") -> None:
        self._wanted: Sequence[Kind] = _KINDS if kind == "auto" else (kind,)
        self._chosen: Kind | None = None
        self._choosing = threading.Lock()
        self.servers = Servers()

    def choose(self) -> Kind:
        """The first kind that can run a program here. Raises InputError if none can; AttemptError on a full disk."""
        with self._choosing:
            if self._chosen is None:
                self._chosen = self._first_that_works()
            return self._chosen

    def run(self, program: Program, limits: Limits, *, alone: bool = False) -> Ending:
        """Runs the program until it ends or breaks a limit, and leaves no process of it.

        With `alone`, no other job of this sandbox runs meanwhile. A broken sandbox raises AttemptError.
        """
        job = self.job([program], limits)
        with self.servers.take(alone=alone) as server:
            return server.run(job)

    def job(self, programs: Sequence[Program], limits: Limits, *, keep: bool = False) -> Job:
        kind = self.choose()
        launches = tuple(_launch(kind, program, limits) for program in programs)
        return Job(launches, limits, keep and kind == "landlock" and limits.processes == 1)

    def _first_that_works(self) -> Kind:
        with scratch() as folder:  # or a full disk would be taken for the lack of a sandbox
            require_room(folder)
        faults = []
        for kind in self._wanted:
            if not (fault := self._fault(kind)):
                return kind
            faults.append(f"{kind if isinstance(kind, str) else kind[0]}: {fault}")
        raise InputError(
            f"there is no sandbox for the code that a model writes ({'; '.join(faults)}). Install one, as "
            'docs/reference/sandbox.md says, or set sandbox = "off" under [env] to run that code with all your rights'
        )

    def _fault(self, kind: Kind) -> str | None:
        try:
            with scratch() as folder, self.servers.take() as server:
                ending = server.run(Job((_launch(kind, Program(("true",), str(folder)), _PROBE),), _PROBE))
        except Exception as error:  # each library has errors of its own for what is missing
            return str(error)
        return None if ending.status == 0 else ending.output.strip() or "a program that does nothing failed"


@dataclass(frozen=True, slots=True)
class Pair:
    """A trusted function and an untrusted one, confined apart. The standard output of each is the other's input."""

    sandbox: Sandbox
    trusted: Callable[[], object]
    """Reads the file `REQUEST` and writes the file `ANSWER`, in a folder that the other cannot reach."""
    untrusted: Callable[[], object]
    limits: Limits
    readable: tuple[str, ...] = ()

    def run(self, request: bytes, *, alone: bool = False, keep: bool = False) -> tuple[Ending, bytes | None]:
        """How it ended, and the answer if there is one. With `keep`, `trusted`'s process may serve other jobs too."""
        self.sandbox.choose()  # which needs a server itself
        with self.sandbox.servers.take(alone=alone) as server:
            own, other = server.folder / "trusted", server.folder / "untrusted"
            for folder in (own, other):
                folder.mkdir(exist_ok=True)
            (own / REQUEST).write_bytes(request)
            programs = (self._program(self.trusted, own), self._program(self.untrusted, other))
            ending = server.run(self.sandbox.job(programs, self.limits, keep=keep))
            answer = _take(own / ANSWER)
            (own / REQUEST).unlink(missing_ok=True)
            if not (is_unused(own) and is_unused(other)):
                server.renew_folder()
        return ending, answer

    def _program(self, function: Callable[[], object], folder: Path) -> Program:
        name = f"{function.__module__}:{function.__name__}"
        return Program((name,), str(folder), readable=self.readable, warm=True)


class SandboxSettings(Settings):
    """The keys of `[env]` that every environment with a sandbox has."""

    sandbox: str | tuple[str, ...] = "auto"
    """The name of a sandbox, or a wrapper's words."""
    readable: tuple[Path, ...] = ()
    """More paths that the code may read, relative to the project."""
    timeout: float = Field(default=60, gt=0, le=86_400)
    """Seconds for one check."""
    memory_mb: int = Field(default=2048, ge=128, le=1 << 24)
    """The most memory."""
    output_mb: int = Field(default=16, ge=1)
    """The most printed output."""
    files_mb: int = Field(default=1024, ge=1, le=1 << 24)
    """The most disk space."""
    processes: int = Field(default=32, ge=1, le=512)
    """The most processes."""

    @field_validator("sandbox", mode="before")
    @classmethod
    def _check_kind(cls, kind: object) -> object:
        if kind not in _NAMES and not (isinstance(kind, list | tuple) and kind):
            raise ValueError(f"one of {', '.join(_NAMES)}, or a wrapper command as a list of words")
        return kind

    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory_mb, self.output_mb, self.files_mb, self.processes)

    def own_readable(self, project: Path) -> list[Path]:
        """Those that belong to the project. An absolute path names something that is installed on each machine."""
        return [(project / path).resolve() for path in self.readable if not path.expanduser().is_absolute()]

    def readable_paths(self, project: Path) -> tuple[str, ...]:
        paths = [(project / path.expanduser()).resolve() for path in self.readable]
        for path in paths:
            if not path.exists():
                raise ValueError(f"readable: there is no {path}")
            if project.resolve().is_relative_to(path):
                raise ValueError(f"readable: {path} holds the project, so code could read its tests and references")
        return tuple(map(str, paths))


def _take(path: Path) -> bytes | None:
    if path.is_symlink() or not path.is_file():
        return None
    content = path.read_bytes()
    path.unlink()
    return content


def _launch(kind: Kind, program: Program, limits: Limits) -> Launch:
    if kind == "off":
        return Launch(program)
    if kind == "landlock":
        return Launch(program, syscalls=_syscalls(program, limits))
    if isinstance(kind, str):
        return Launch(program, wrapper=tuple(PRESETS[kind](program, limits)))
    name, *arguments = (word.replace("{folder}", program.folder) for word in kind)
    return Launch(program, wrapper=(_find(name), *arguments, sys.executable))


def _syscalls(program: Program, limits: Limits) -> bytes:
    if sys.platform != "linux":
        raise OSError("it needs Linux")
    from etude.sandbox.linux import scopes_signals
    from etude.sandbox.syscalls import compile_filter

    forks = limits.processes > 1
    return compile_filter(forks=forks, signals=forks and scopes_signals())


def _bubblewrap(program: Program, limits: Limits) -> list[str]:
    command = [_find("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    for path in _readable(program):
        command += ["--ro-bind", path, path]
    for path in _hidden(program, _readable(program)):
        command += ["--ro-bind", os.devnull, path]
    command += ["--proc", "/proc", "--dev", "/dev"]
    command += ["--bind", program.folder, program.folder, "--bind", program.folder, "/dev/shm"]
    for path in ("/proc", "/dev", "/"):  # the last two are memory, which no limit would count
        command += ["--remount-ro", path]
    return [*command, sys.executable]


def _docker(program: Program, limits: Limits) -> list[str]:
    """A container outlives a killed client, so `timeout` is its first process, which nothing inside can kill."""
    client = [f"{name}={value}" for name, value in os.environ.items() if name == "HOME" or name.startswith("DOCKER_")]
    command = [_find("env"), *client, _find("docker"), "run", "--rm", "--interactive", "--pull=never", "--read-only"]
    command += ["--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    command += [f"--user={os.getuid()}:{os.getgid()}"]
    command += [f"--memory={limits.memory_mb}m", f"--pids-limit={limits.processes + 64}", "--env=PYTHONHASHSEED=0"]
    own = (path for path in program.readable if not path.startswith(("/usr/", "/bin", "/lib")))  # the image has these
    shown = outermost((PACKAGE, *own))
    command += [f"--volume={path}:{path}:ro" for path in shown]
    command += [f"--volume={os.devnull}:{path}:ro" for path in _hidden(program, shown)]
    command += [f"--volume={program.folder}:{program.folder}", _DOCKER_IMAGE]
    return [*command, "timeout", "--signal=KILL", str(math.ceil(limits.seconds) + 2), "python3"]


def _sandbox_exec(program: Program, limits: Limits) -> list[str]:
    def places(paths: Sequence[str]) -> str:
        return " ".join(f"(subpath {json.dumps(str(Path(path).resolve()), ensure_ascii=False)})" for path in paths)

    profile = f"""(version 1) (deny default)
        (allow process-fork process-exec sysctl-read file-read-metadata)
        (allow signal (target same-sandbox))
        (allow file-read* (literal "/") (literal "/dev/urandom") (literal "/dev/zero"))
        (allow file-read* {places([*_readable(program), *_MACOS, sys.base_prefix])})
        (allow file-read* file-write* (literal "/dev/null") {places([program.folder])})"""
    profile += f" (deny file-read-data {places(program.hidden)})" if program.hidden else ""
    return [_find("sandbox-exec"), "-p", profile, sys.executable]


def _readable(program: Program) -> tuple[str, ...]:
    return outermost((PACKAGE, *readable_by(program)))


def _hidden(program: Program, mounts: Sequence[str]) -> list[str]:
    """In each mount that shows them: `lib64` is often a link to `lib`."""
    places = ((Path(mount), Path(mount).resolve(), Path(file)) for mount in mounts for file in program.hidden)
    return [str(mount / file.relative_to(real)) for mount, real, file in places if file.is_relative_to(real)]


def _find(name: str) -> str:
    if not (path := shutil.which(name)):
        raise OSError(f"{name} is not installed")
    return str(Path(path).absolute())


PRESETS: dict[str, Callable[[Program, Limits], list[str]]] = {
    "bubblewrap": _bubblewrap,
    "sandbox-exec": _sandbox_exec,
    "docker": _docker,
}
"""In the order of choice."""
_KINDS = ("landlock", *PRESETS)
_NAMES = ("auto", *_KINDS, "off")
