"""The fork server: a small warm process that starts each job's programs, watches them and ends them.

It is not confined and runs no untrusted code. It ends its job and itself when its driver closes the pipe or dies.
"""

import gc
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from etude.sandbox import linux
from etude.sandbox.children import Child, Output, confined, kill_all, launch_child, take_streams
from etude.sandbox.jobs import MB, Ending, Job, Launch, Limit, Limits
from etude.sandbox.program import begin, function_of, settle

_GO = b"."
_BLOCK = 4096
_MOST_THREADS = 512
_PATIENCE = 5
"""A job that is never given a CPU is stopped after this many times its limit."""
_WRAPPER_PROCESSES = 2
_PAUSES = (0.02, 0.25)
"""Least and most seconds between two looks at a job. Within them, looking takes about a tenth of the time."""
_FIRST_PAUSE = 0.1
"""For a job that cannot fork. Most end sooner, and are never looked at."""


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    if sys.platform == "linux":
        linux.adopt_orphans()
    server = _Server(requests.fileno())
    gc.freeze()  # or a collection in a fork would copy every page
    try:
        with suppress(EOFError, BrokenPipeError), replies:
            while True:
                pickle.dump(server.run(pickle.load(requests)), replies)
                replies.flush()
    finally:
        server.close()


class _Fresh:
    """New processes for one job. Of two programs, each reads what the other writes. One alone reads nothing."""

    signals: Sequence[socket.socket] = ()

    def __init__(self, job: Job) -> None:
        self.job = job
        self.children: list[Child] = []
        self.outputs = [Output(keep=not launch.program.warm) for launch in job.launches]

    def begin(self) -> None:
        pipes = _crossed_pipes() if len(self.job.launches) == 2 else [(os.dup(0), os.dup(self.outputs[0].inside))]
        for launch, ends, output in zip(self.job.launches, pipes, self.outputs, strict=True):
            self.children.append(launch_child(launch, self.job.limits, (*ends, output.inside)))
            _close(*ends, output.inside)

    def finish(self) -> int | None:
        """The first program's status."""
        kill_all(self.children)
        return self.children[0].status


class _Kept:
    """A pair under Landlock whose programs cannot fork. Nearly all the cost of a short job is forks, so it has one.

    The first program's process is kept, and its function is called for each job. The second is new each time, forked
    by a process that does nothing else: a parent pays for every page of memory that it touches between two forks.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.outputs: list[Output] = []
        (first, inside_first), (self._forker, inside_forker) = socket.socketpair(), socket.socketpair()
        self.signals = [first]
        """Readable when the first program is done."""
        kept, forked = job.launches
        calls = partial(confined, kept, job.limits, partial(_call_for_each_job, function_of(kept.program)))
        forks = partial(_fork_for_each_job, forked, job.limits, function_of(forked.program))
        with inside_first, inside_forker:
            self.children = [
                Child(calls, (0, 0, 0, inside_first.fileno())),
                Child(forks, (inside_forker.fileno(), 0, 2)),
            ]

    def begin(self) -> None:
        self.outputs = [output := Output(keep=False)]
        first, second = _crossed_pipes()
        with suppress(OSError):  # one has died, which shows as a job that did not start
            socket.send_fds(self.signals[0], [_GO], first)
            socket.send_fds(self._forker, [_GO], (*second, output.inside))
        _close(*first, *second, output.inside)

    def finish(self) -> int | None:
        """0 once the second program is gone, and the pair can serve again. Else all is ended, as by `close`."""
        with suppress(OSError):
            done = self.signals[0].recv(1, socket.MSG_DONTWAIT)
            if done and self._forker.send(_GO) and self._forker.recv(1):
                return 0
        self.close()
        return self.children[0].status

    def close(self) -> None:
        kill_all(self.children)
        for line in (*self.signals, self._forker):
            line.close()


class _Usage:
    """What a job's processes use together. The server runs one job at a time, so they are all its descendants."""

    def __init__(self, job: Job) -> None:
        self.cpu_of_ended = 0.0
        self._cpu_before: float | None = None
        self._limits = job.limits
        self._folders = [launch.program.folder for launch in job.launches]
        own = sum(_WRAPPER_PROCESSES for launch in job.launches if launch.wrapper) + job.keep
        self._processes = job.limits.processes * len(job.launches) + own
        self._began = self._sampled = time.monotonic()
        self._asleep = 0.0

    def broken_limit(self) -> Limit | None:
        sample, now, limits = _sample(), time.monotonic(), self._limits
        self._asleep += 0 if sample.running else now - self._sampled
        self._sampled = now
        if self._cpu_before is None:  # of a kept process's time, at most that since the start is this job's
            self._cpu_before = max(sample.cpu - (now - self._began), 0)
        cpu = sample.cpu + self.cpu_of_ended - self._cpu_before
        broken: dict[Limit, bool] = {
            "processes": sample.processes > self._processes or sample.threads > _MOST_THREADS,
            "memory": sample.memory > limits.memory_mb * MB,
            "time": cpu >= limits.seconds,
            "waiting": (cpu + self._asleep >= limits.seconds and not sample.running)
            or now - self._began >= _PATIENCE * limits.seconds,
        }
        return next((limit for limit in broken if broken[limit]), "files" if self.too_many_files() else None)

    def too_many_files(self) -> bool:
        return any(_holds_more(folder, self._limits.files_mb * MB) for folder in self._folders)


class _Server:
    def __init__(self, requests: int) -> None:
        self._driver = os.getppid()
        self._requests = requests
        self._endings = _pipe_of_endings()
        self._running: _Fresh | _Kept | None = None

    def run(self, job: Job) -> Ending:
        running, usage, limits = self._processes_for(job), _Usage(job), job.limits
        running.begin()
        limit = self._watch(running, usage)
        status = running.finish()
        for output in running.outputs:
            while output.read() and output.printed <= limits.output_mb * MB:
                pass
            os.close(output.outside)
        # A quick job is held to the same totals as one that was looked at.
        limit = limit or _too_loud(running.outputs, limits) or ("files" if usage.too_many_files() else None)
        printed = b"".join(output.tail for output in running.outputs).decode(errors="replace")
        return Ending(None if limit else status, limit, printed, all(output.started for output in running.outputs))

    def close(self) -> None:
        kill_all(self._running.children if self._running else ())

    def _processes_for(self, job: Job) -> _Fresh | _Kept:
        if isinstance(kept := self._running, _Kept):
            _reap(kept.children)
            if kept.job == job and all(child.status is None for child in kept.children):
                return kept
            kept.close()
        self._running = _Kept(job) if job.keep else _Fresh(job)
        return self._running

    def _watch(self, running: _Fresh | _Kept, usage: _Usage) -> Limit | None:
        limits, outputs = running.job.limits, {output.outside: output for output in running.outputs}
        next_look = time.monotonic() + (_PAUSES[0] if limits.processes > 1 else _FIRST_PAUSE)
        while running.children[0].status is None:
            ready = self._wait([*outputs, *(line.fileno() for line in running.signals)], next_look)
            if ready - {self._endings, *outputs}:
                return None
            for pipe in outputs.keys() & ready:
                if not outputs[pipe].read():
                    del outputs[pipe]
            if self._endings in ready:
                os.read(self._endings, 4096)
                usage.cpu_of_ended += _reap(running.children)
            if limit := _too_loud(running.outputs, limits):
                return limit
            if time.monotonic() >= next_look:
                before = time.process_time()
                if limit := usage.broken_limit():
                    return limit
                next_look = time.monotonic() + min(max(10 * (time.process_time() - before), _PAUSES[0]), _PAUSES[1])
        return None

    def _wait(self, descriptors: Sequence[int], until: float) -> set[int]:
        """Raises EOFError if the driver has gone. A fork of the driver may still hold its pipe."""
        watched = [self._requests, self._endings, *descriptors]
        ready = set(select.select(watched, [], [], max(until - time.monotonic(), 0))[0])
        if self._requests in ready or os.getppid() != self._driver:
            raise EOFError
        return ready


def _pipe_of_endings() -> int:
    """Readable when a child has ended."""
    endings, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return endings


def _reap(children: Sequence[Child]) -> float:
    """The CPU time of those that have ended."""
    seconds = 0.0
    with suppress(ChildProcessError):
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, used = ended
            seconds += used.ru_utime + used.ru_stime
            for child in children:
                if child.pid == pid:
                    child.ended(status)
    return seconds


def _too_loud(outputs: Sequence[Output], limits: Limits) -> Limit | None:
    return "output" if sum(output.printed for output in outputs) > limits.output_mb * MB else None


def _call_for_each_job(function: Callable[[], object]) -> None:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, 3)
    while ends := socket.recv_fds(line, 1, 2)[1]:
        for target, source in enumerate(ends):
            os.dup2(source, target)
        _close(*ends)
        function()
        line.send(_GO)


def _fork_for_each_job(launch: Launch, limits: Limits, function: Callable[[], object]) -> None:
    """Its forks inherit all of their confinement but the filter, which keeps them from forking and from signalling."""
    line, syscalls = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, 0), linux.Filter(launch.syscalls)
    settle(launch.program, limits)
    linux.restrict(launch.program)
    while streams := socket.recv_fds(line, 1, 3)[1]:
        if (pid := linux.fork()) == 0:
            try:
                take_streams(streams)
                linux.end_with_parent()
                syscalls.apply()
                begin(function)
            finally:
                os._exit(0)
        _close(*streams)
        line.recv(1)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        line.send(_GO)


def _crossed_pipes() -> list[tuple[int, int]]:
    there, back = os.pipe(), os.pipe()
    return [(back[0], there[1]), (there[0], back[1])]


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


@dataclass(slots=True)
class _Sample:
    processes: int = 0
    threads: int = 0
    memory: int = 0
    cpu: float = 0
    running: bool = False


def _sample() -> _Sample:
    sample = _Sample()
    for process in psutil.Process().children(recursive=True):
        sample.processes += 1
        with suppress(psutil.Error), process.oneshot():
            sample.threads += process.num_threads()
            sample.memory += process.memory_info().rss
            sample.cpu += sum(process.cpu_times()[:4])  # with its children that have ended
            sample.running |= process.status() == psutil.STATUS_RUNNING
    return sample


def _holds_more(folder: str, most: int) -> bool:
    """Every entry counts as a block at least, which bounds their number and the time that this takes."""
    waiting, total = [folder], 0
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                total += max(entry.stat(follow_symlinks=False).st_size, _BLOCK)
                if total > most:
                    return True
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return False
