"""The example of docs/reference/code.md is read as it is printed."""

import re

from etude.envs.repo.actions import Delete, Replace, Write
from etude.envs.repo.parsing import parse
from tests.manual import ROOT

CODE = (ROOT / "docs/reference/code.md").read_text()


def test_the_example_reply_is_read():
    [reply] = re.findall(r"````text\n(.*?)````", CODE, re.S)
    assert [*map(type, parse(reply))] == [Replace, Write, Delete]
