"""docs/reference/code.md and docs/reference/sandbox.md say what the code does."""

import re
from pathlib import Path

from etude.envs.code.environment import CodeSettings
from etude.envs.repo.actions import Delete, Replace, Write
from etude.envs.repo.parsing import parse
from etude.envs.repo.problem import RepoSettings

CODE, SANDBOX = (
    (Path(__file__).parents[2] / "docs/reference" / name).read_text() for name in ("code.md", "sandbox.md")
)


def test_every_option_is_listed_with_its_limits():
    for name in RepoSettings.model_fields:
        assert f"| `{name}` |" in CODE + SANDBOX
    for name in ("timeout", "memory_mb", "output_mb", "files_mb", "processes"):
        assert f"| `{name}` | {getattr(CodeSettings(), name):g} | {getattr(RepoSettings(), name):g} |" in SANDBOX


def test_the_example_reply_is_read():
    [reply] = re.findall(r"````text\n(.*?)````", CODE, re.S)
    assert [*map(type, parse(reply))] == [Replace, Write, Delete]
