"""Commands that confine a program where Landlock cannot. Each ends with the Python to start inside.

To add a preset, write one function and list it in `PRESETS`.
"""

import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from etude.sandbox.jobs import Limits, Program
from etude.sandbox.readable import PACKAGE, outermost, readable_by

DOCKER_IMAGE = "python:3.12-slim"

_MACOS = ("/System", "/Library/Frameworks", "/opt/homebrew/Cellar", "/usr/local/Cellar", "/private/var/db/dyld")


def bubblewrap(program: Program, limits: Limits) -> list[str]:
    command = [_find("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    for path in _readable(program):
        command += ["--ro-bind", path, path]
    command += ["--proc", "/proc", "--dev", "/dev"]
    command += ["--bind", program.folder, program.folder, "--bind", program.folder, "/dev/shm"]
    for path in ("/proc", "/dev", "/"):  # the last two are memory, which no limit would count
        command += ["--remount-ro", path]
    return [*command, sys.executable]


def docker(program: Program, limits: Limits) -> list[str]:
    """A container outlives a killed client, so `timeout` is its first process, which nothing inside can kill."""
    client = [f"{name}={value}" for name, value in os.environ.items() if name == "HOME" or name.startswith("DOCKER_")]
    command = [_find("env"), *client, _find("docker"), "run", "--rm", "--interactive", "--pull=never", "--read-only"]
    command += ["--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    command += [f"--user={os.getuid()}:{os.getgid()}"]
    command += [f"--memory={limits.memory_mb}m", f"--pids-limit={limits.processes + 64}", "--env=PYTHONHASHSEED=0"]
    own = (path for path in program.readable if not path.startswith(("/usr/", "/bin", "/lib")))  # the image has these
    command += [f"--volume={path}:{path}:ro" for path in outermost((PACKAGE, *own))]
    command += [f"--volume={program.folder}:{program.folder}", DOCKER_IMAGE]
    return [*command, "timeout", "--signal=KILL", str(math.ceil(limits.seconds) + 2), "python3"]


def sandbox_exec(program: Program, limits: Limits) -> list[str]:
    def places(paths: Sequence[str]) -> str:
        return " ".join(f"(subpath {json.dumps(str(Path(path).resolve()), ensure_ascii=False)})" for path in paths)

    profile = f"""(version 1) (deny default)
        (allow process-fork process-exec sysctl-read file-read-metadata)
        (allow signal (target same-sandbox))
        (allow file-read* (literal "/") (literal "/dev/urandom") (literal "/dev/zero"))
        (allow file-read* {places([*_readable(program), *_MACOS, sys.base_prefix])})
        (allow file-read* file-write* (literal "/dev/null") {places([program.folder])})"""
    return [_find("sandbox-exec"), "-p", profile, sys.executable]


def own(words: Sequence[str], program: Program) -> list[str]:
    """The user's command. It must show Etude and its Python at their usual paths."""
    name, *arguments = (word.replace("{folder}", program.folder) for word in words)
    return [_find(name), *arguments, sys.executable]


PRESETS: dict[str, Callable[[Program, Limits], list[str]]] = {
    "bubblewrap": bubblewrap,
    "sandbox-exec": sandbox_exec,
    "docker": docker,
}
"""In the order of choice."""


def _readable(program: Program) -> tuple[str, ...]:
    return outermost((PACKAGE, *readable_by(program)))


def _find(name: str) -> str:
    if not (path := shutil.which(name)):
        raise OSError(f"{name} is not installed")
    return str(Path(path).absolute())
