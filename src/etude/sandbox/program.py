"""What a program is given (files to read, limits and variables), and the last steps before its untrusted code."""

import json
import math
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import NoReturn

from etude.sandbox.jobs import MB, Limits, Program

STARTED = b"\0started\0"
"""Printed once all is in place. Whatever goes wrong before it is the sandbox's fault, not the program's."""
BOOT = str(Path(__file__).with_name("boot.py"))
VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "USER": "sandbox",
    "PYTHONHASHSEED": "0",  # or the order of a set would change verdicts from run to run
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
PACKAGE = str(Path(__file__).parents[1])

_SPARE_THREADS = 2048
_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64", "libexec")),
    *(f"/usr/share/{name}" for name in ("zoneinfo", "locale", "git-core")),
    *(f"/etc/{name}" for name in ("ld.so.cache", "localtime", "mime.types", "alternatives")),
    "/nix/store",
)
"""What every program may read. `/usr` and a Python's prefix are not given whole: projects are kept there too."""


def function_of(program: Program) -> Callable[[], object]:
    """What to call once the process is ready. A warm program's module is imported now."""
    name, *arguments = program.command
    return partial(pkgutil.resolve_name(name), *arguments) if program.warm else partial(_execute, program.command)


def settle(program: Program, limits: Limits) -> None:
    """Gives this process the program's limits, folder and variables."""
    _set_limits(program, limits)
    os.chdir(Path(program.folder, program.start_in))
    os.environ.clear()
    os.environ.update({**VARIABLES, "HOME": program.folder, "TMPDIR": program.folder, **program.variables})


def begin(function: Callable[[], object]) -> None:
    os.write(2, STARTED)
    function()


def hand_over(program: Program, limits: Limits) -> tuple[str, ...]:
    """Python's arguments inside a wrapper. A file carries the program's variables, which `ps` must not show."""
    note = Path(program.folder, ".etude-launch.json")
    note.touch(0o600, exist_ok=False)
    note.write_text(json.dumps([asdict(program), asdict(limits)]))
    return ("-P", BOOT, f"{__name__}:take_over", str(note))


def take_over(note: str) -> NoReturn:
    fields, limits = json.loads(Path(note).read_text())
    Path(note).unlink()
    settle(program := Program(**fields), Limits(**limits))
    begin(function_of(program))
    os._exit(0)


def python_paths(*prefixes: str) -> tuple[str, ...]:
    """An interpreter and its installed packages, from its `sys.prefix` and `sys.base_prefix`."""
    places = (place for prefix in prefixes for place in (Path(prefix), Path(prefix).resolve()))
    return outermost(str(place / name) for place in places for name in ("bin", "lib", "lib64", "pyvenv.cfg"))


def readable_by(program: Program) -> tuple[str, ...]:
    return _with_system(*program.readable)


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """Those that exist and lie in no other."""
    found = {Path(path) for path in paths if Path(path).exists()}
    return tuple(sorted(str(path) for path in found if found.isdisjoint(path.parents)))


def _execute(command: tuple[str, ...]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def _set_limits(program: Program, limits: Limits) -> None:
    """The kernel holds each process to these at once. The server watches the totals, with a delay."""
    import resource  # which Windows lacks

    most = {
        resource.RLIMIT_DATA: limits.memory_mb * MB,
        resource.RLIMIT_FSIZE: limits.files_mb * MB + 1,
        resource.RLIMIT_NOFILE: 1024,
        resource.RLIMIT_CORE: 0,
    }
    if not program.warm:  # a kept process adds up the time of many jobs
        most[resource.RLIMIT_CPU] = math.ceil(limits.seconds) + 2
    if (load := Path("/proc/loadavg")).exists():  # all the user's threads count, so the machine's are added
        most[resource.RLIMIT_NPROC] = int(load.read_bytes().split()[3].partition(b"/")[2]) + _SPARE_THREADS
    for kind, value in most.items():
        with suppress(ValueError, OSError):  # a lower limit is already set, or the system has none
            resource.setrlimit(kind, (value, value))


@lru_cache(maxsize=16)
def _with_system(*paths: str) -> tuple[str, ...]:
    return outermost((*_SYSTEM, *python_paths(sys.prefix, sys.base_prefix), *paths))
