"""Runs programs in the best confinement that this machine has."""

import sys
import threading
from collections.abc import Sequence

from etude.core.errors import InputError
from etude.sandbox import wrappers
from etude.sandbox.jobs import Ending, Job, Launch, Limits, Program
from etude.sandbox.scratch import require_room, scratch
from etude.sandbox.servers import Servers

KINDS = ("landlock", *wrappers.PRESETS)
NAMES = ("auto", *KINDS, "off")

Kind = str | tuple[str, ...]
"""One of `NAMES`, or the words of a wrapper command."""

_PROBE = Limits(seconds=20)


class Sandbox:
    """Starts nothing until it is used. Safe to share between threads."""

    def __init__(self, kind: Kind = "auto") -> None:
        self._wanted: Sequence[Kind] = KINDS if kind == "auto" else (kind,)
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


def _launch(kind: Kind, program: Program, limits: Limits) -> Launch:
    if kind == "off":
        return Launch(program)
    if kind == "landlock":
        return Launch(program, syscalls=_syscalls(program, limits))
    words = wrappers.PRESETS[kind](program, limits) if isinstance(kind, str) else wrappers.own(kind, program)
    return Launch(program, wrapper=tuple(words))


def _syscalls(program: Program, limits: Limits) -> bytes:
    if sys.platform != "linux":
        raise OSError("it needs Linux")
    from etude.sandbox.linux import scopes_signals
    from etude.sandbox.syscalls import compile_filter

    forks = limits.processes > 1
    return compile_filter(forks=forks, signals=forks and scopes_signals())
