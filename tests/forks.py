"""Commands in processes of their own, for tests of signals and exits, forked from one that has done the imports."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


class Command:
    """As much of `Popen` as the tests use."""

    def __init__(self, pid, folder):
        self._folder, self._process, self.returncode = folder, None, None
        with suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    def poll(self):
        with suppress(FileNotFoundError, ValueError):
            self.returncode = int((self._folder / "status").read_text())
        return self.returncode

    def send_signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()

    def printed(self):
        return tuple((self._folder / name).read_text() for name in ("stdout", "stderr"))

    def communicate(self, timeout=240):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, self.printed()
            time.sleep(0.005)
        return self.printed()


@pytest.fixture(scope="module")
def parent():
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as one:
        yield one


@pytest.fixture
def fork(parent):
    """Like `projects.start`. The Python code `first` runs before the command does."""
    started = []

    def start(folder, *arguments, first=""):
        files = Path(tempfile.mkdtemp(dir=scratch))
        for name in ("stdout", "stderr"):
            (files / name).touch()
        request = json.dumps([files, first, "-C", folder, *arguments, "--json"], default=str)
        print(request, file=parent.stdin, flush=True)
        started.append(Command(int(parent.stdout.readline()), files))
        return started[-1]

    with tempfile.TemporaryDirectory() as scratch:
        yield start
        for command in started:
            command.kill()
            command.communicate()


def _serve():
    """Returns only in a command's process. Its parent waits for it, and writes down how it ended."""
    for line in sys.stdin:
        files, first, *arguments = json.loads(line)
        if os.fork():
            continue
        if pid := os.fork():
            print(pid, flush=True)
            Path(files, "status").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            os._exit(0)
        os.setsid()
        for number, path in enumerate((os.devnull, Path(files, "stdout"), Path(files, "stderr"))):
            os.dup2(os.open(path, os.O_RDWR), number)
        return first, arguments
    sys.exit()


if __name__ == "__main__":
    import gc

    import etude.api
    import etude.cli.app
    import etude.decide.decider
    import etude.models.server  # noqa: F401
    from etude.__main__ import main

    gc.freeze()  # or each command would walk all that is imported as it ends
    first, sys.argv[1:] = _serve()
    exec(first, {})
    main()
