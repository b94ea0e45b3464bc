"""The filter for an old kernel, tried on what Landlock allows: the program's own file and process."""

import subprocess
import sys

import pytest

CODE = """
import os, socket, sys, threading
from etude.sandbox import linux
from etude.sandbox.jobs import Program
from etude.sandbox.syscalls import compile_filter
syscalls = compile_filter(forks=False, signals=False)
linux.restrict(Program((), os.path.dirname(sys.argv[1])))
linux.Filter(syscalls).apply()
trials = {
    "thread": lambda: threading.Thread().start(),
    "rewrite": lambda: open(sys.argv[1], "w").write("new"),
    "stream pair": socket.socketpair,
    "datagram pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    "truncate": lambda: os.truncate(sys.argv[1], 0),
    "truncate by reading": lambda: os.open(sys.argv[1], os.O_RDONLY | os.O_TRUNC),
    "signal": lambda: os.kill(os.getpid(), 0),
    "fork": lambda: os.fork() or os._exit(0),
    "leave the group": os.setsid,
    "file in memory": lambda: os.memfd_create("x"),
}
for name, trial in trials.items():
    try:
        trial()
        print(name)
    except OSError:
        pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_the_filter_closes_what_an_old_landlock_leaves_open(tmp_path):
    done = subprocess.run([sys.executable, "-c", CODE, tmp_path / "file"], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["thread", "rewrite", "stream pair"]
    assert (tmp_path / "file").read_text() == "new"
