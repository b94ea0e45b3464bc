"""A real file system of a few megabytes, mounted where only the test's child can see it."""

import json
import shutil
import subprocess
import sys

import pytest

GRADE = """
import json, os, sys
from pathlib import Path
from etude import Message, Task
from etude.envs.loading import EnvironmentSpec
from etude.rollout.grading import grade_turns

name, root, options, fields, reply = json.loads(sys.argv[1])
environment, task = EnvironmentSpec(name, options, Path(root)).build(), Task("t", (Message("user"),), None, fields)
def outcome():
    print(grade_turns(environment, task, [Message("assistant", reply)]).outcome)
outcome()
with open(Path(os.environ["TMPDIR"], "ballast"), "wb") as file:
    file.write(bytes(6 << 20))
outcome()
"""
WRITES = "def f():\n    with open('big', 'wb') as file:\n        return file.write(bytes(4 << 20))"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "fields", "reply"),
    [
        ("code", {}, {"tests": "assert f()", "entry_point": "f"}, WRITES),
        (
            "repo",
            {"repository": "../shop", "command": "python -m pytest --disable-plugin-autoload"},
            {"tests": ["test_shop.py"]},
            f"WRITE shop.py\n```\n{WRITES}\n```",
        ),
    ],
    ids=["code", "repo"],
)
def test_a_right_reply_on_a_full_disk_is_an_error(tmp_path, name, options, fields, reply):
    for folder in ("small", "shop", "project"):
        (tmp_path / folder).mkdir()
    (tmp_path / "shop" / "test_shop.py").write_text("import shop\ndef test_f():\n    assert shop.f()\n")
    small = str(tmp_path / "small")
    inside = ["bwrap", "--dev-bind", "/", "/", "--size", str(8 << 20), "--tmpfs", small, "--setenv", "TMPDIR", small]
    if not shutil.which("bwrap") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs bubblewrap")
    request = json.dumps([name, str(tmp_path / "project"), options, fields, reply])
    done = subprocess.run([*inside, sys.executable, "-c", GRADE, request], capture_output=True, text=True)
    assert done.stdout.split() == ["pass", "error"], done.stderr
