"""A script that runs a user's command, and ends all that it started once it is done or Etude has gone.

Its standard input is a pipe that Etude holds open and never writes to, so it closes however Etude ends. With `-` for
the prompt's file, that pipe is the command's own to read, and the script watches its parent instead.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_LOOK_SECONDS = 0.2


def supervise(start: Callable[[], int], until_gone: Callable[[], object]) -> int:
    """`start` gives the id of a child that leads a process group. Returns its exit status."""
    if sys.platform == "linux":  # or what has lost its parent, and has a group of its own, could not be found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = start()

    def end() -> None:
        for process in psutil.Process().children(recursive=True):  # some have a group of their own
            with suppress(psutil.Error):
                process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)

    def watch() -> None:
        with suppress(OSError):
            until_gone()
        end()

    signal.signal(signal.SIGTERM, lambda *_: end())
    threading.Thread(target=watch, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    end()
    return status if status >= 0 else 128 - status


def _main(prompt_file: str, *command: str) -> int:
    parent, children = os.getppid(), list[subprocess.Popen[bytes]]()

    def start() -> int:
        prompt = None if prompt_file == "-" else Path(prompt_file).open("rb")  # noqa: SIM115
        children.append(subprocess.Popen(command, stdin=prompt, process_group=0))
        return children[0].pid

    def orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(_LOOK_SECONDS)

    return supervise(start, orphaned if prompt_file == "-" else lambda: os.read(0, 1))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
