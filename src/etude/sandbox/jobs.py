"""What the sandbox is asked to run, and how that ended. These records have no slots, which pickle slowly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

MB = 1 << 20
REQUEST, ANSWER = "request", "answer"

Limit = Literal["time", "waiting", "memory", "output", "files", "processes"]
"""`time` was spent on the CPU. `waiting` was not: the program slept, or the machine was too busy to run it."""


@dataclass(frozen=True)
class Limits:
    """For all the processes of a job together."""

    seconds: float = 60
    """On the CPU or asleep. Time in the queue for a CPU is free, up to five times as much."""
    memory_mb: int = 2048
    output_mb: int = 16
    files_mb: int = 1024
    """All that a program's folder holds."""
    processes: int = 32
    """For each program, itself included."""


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    """Run without a shell."""
    folder: str
    """An absolute path: the only place that the program can change."""
    start_in: str = "."
    readable: tuple[str, ...] = ()
    """Beyond the system's libraries and programs, and Etude's own interpreter."""
    variables: Mapping[str, str] = field(default_factory=dict)
    warm: bool = False
    """`command` is a `module:function` of Etude and its arguments. It is called in a fork, with nothing to import.

    The program can read the server's memory, which holds earlier jobs. So secrets go in files, never in arguments.
    """
    hidden: tuple[str, ...] = ()
    """The real paths of files that it may not read all the same. A user's own wrapper does not hide them."""


@dataclass(frozen=True)
class Launch:
    """A program and its confinement: a seccomp filter, which goes with Landlock; or a wrapper; or, by name, none."""

    program: Program
    syscalls: bytes = b""
    wrapper: tuple[str, ...] = ()
    """Ends with the Python to start inside."""


@dataclass(frozen=True)
class Job:
    launches: tuple[Launch, ...]
    """One program, or a pair. The job ends with the first."""
    limits: Limits
    keep: bool = False
    """Keep the first program's process for the next job, if that is an equal one."""


@dataclass(frozen=True)
class Ending:
    status: int | None
    """Of the job's first program; negative for a signal. None if it was stopped."""
    limit: Limit | None
    output: str
    """The end of what the programs printed. Of a warm program's output nothing is kept."""
    started: bool = True
    """False if the sandbox broke before a program began."""
