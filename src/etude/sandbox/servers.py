"""The driver's side of the fork servers: one for each job in progress, and at most one for each processor."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from etude.core.errors import AttemptError
from etude.core.interrupts import await_reply
from etude.sandbox.jobs import Ending, Job
from etude.sandbox.program import BOOT, VARIABLES
from etude.sandbox.scratch import require_room, scratch


class LateStartError(AttemptError):
    """A job's time ran out before its programs had begun, as it can on a busy machine."""


class Servers:
    """Started as they are needed, and stopped with this object. Safe to share between threads."""

    def __init__(self) -> None:
        self._idle: list[Server] = []
        self._size = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._slots = threading.Semaphore(self._size)
        self._queue = threading.Lock()
        weakref.finalize(self, _stop_all, self._idle)

    @contextmanager
    def take(self, *, alone: bool = False) -> Iterator["Server"]:
        """Waits for a free processor or, with `alone`, for all of them."""
        with self._holding(self._size if alone else 1):
            server = self._idle_or_new()
            try:
                yield server
            except BaseException:
                server.stop()
                raise
            self._idle.append(server)

    @contextmanager
    def _holding(self, slots: int) -> Iterator[None]:
        held = 0
        try:
            with self._queue:  # or two jobs that want every slot could each hold half
                while held < slots:
                    held += self._slots.acquire()
            yield
        finally:
            if held:
                self._slots.release(held)

    def _idle_or_new(self) -> "Server":
        try:
            return self._idle.pop()
        except IndexError:
            return Server()


class Server:
    def __init__(self) -> None:
        self._scratch = ExitStack()
        self.renew_folder()
        # A fork can read its parent's memory, so the user's variables must never reach the server.
        self._process = subprocess.Popen(
            [sys.executable, "-P", BOOT, "etude.sandbox.server:serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**VARIABLES, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # it must outlive a killed driver for long enough to end the job
        )

    def renew_folder(self) -> None:
        """An empty folder that stays with this server, since a kept process is confined to one."""
        self._scratch.close()
        self.folder = self._scratch.enter_context(scratch())

    def run(self, job: Job) -> Ending:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        try:
            requests.write(pickle.dumps(job))
            requests.flush()
            await_reply(replies)
            ending: Ending = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            _kill_session(self._process.pid)
            raise AttemptError(f"the sandbox's server ended with status {self._process.wait()}") from None
        if ending.limit != "files":
            require_room(self.folder)
        if not ending.started and ending.limit in ("time", "waiting"):
            raise LateStartError(
                f"the sandbox did not start within the {job.limits.seconds:g} s that a check may take. "
                "Run less on this machine at once, or raise timeout"
            )
        if not ending.started:
            raise AttemptError(f"the sandbox did not start: {ending.output.strip()[-500:] or 'no reason was given'}")
        return ending

    def stop(self) -> None:
        """Closes the pipes and waits. Killing it would leave its job running."""
        with self._scratch, suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._process.communicate(timeout=5)


def _kill_session(server: int) -> None:
    """What a dead server left running. Until it is waited for, no other session can have its number."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if pid and os.getsid(pid) == server:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


def _stop_all(servers: list[Server]) -> None:
    while servers:
        servers.pop().stop()
