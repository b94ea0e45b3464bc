"""Commands in a child process, where the disk can be full or read-only."""

import os
import shutil
import subprocess
import sys

import pytest

FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""


def in_a_child(project, script, before=()):
    command = [*before, sys.executable, "-B", "-c", script]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, start_new_session=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


def as_a_user():
    """The words before a command that make it heed permissions."""
    words = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if words and not (shutil.which("setpriv") and subprocess.run([*words, "true"]).returncode == 0):
        pytest.skip("nothing is read-only to root")
    return words
