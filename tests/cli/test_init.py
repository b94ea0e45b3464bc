import os
import pty
import subprocess
import sys

import pytest
import skills_ref

from tests.projects import etude, invoke, questions, write_project

PLACES = [".agents/skills/etude/SKILL.md", ".claude/skills/etude/SKILL.md"]


def test_the_skill_for_coding_agents_is_offered_and_can_be_added_later(tmp_path):
    assert "init --agent-skill" in invoke(tmp_path, "init").stdout
    assert not list(tmp_path.rglob("SKILL.md"))
    settings = (write_project(tmp_path, questions(3)) / "etude.toml").read_text()
    started = etude(tmp_path, "init", "--agent-skill")
    assert (started["files"], started["tasks"], (tmp_path / "etude.toml").read_text()) == (PLACES, 3, settings)
    assert [skills_ref.validate((tmp_path / place).parent) for place in PLACES] == [[], []]
    (tmp_path / PLACES[0]).write_text("mine")
    assert "will not overwrite" in etude(tmp_path, "init", "--agent-skill", status=2)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "written"), [(b"y\n", 2), (b"\n", 0), (b"\x04", 0)])
def test_a_terminal_is_asked_about_the_skill(tmp_path, typed, written):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    subprocess.run([sys.executable, "-m", "etude", "init", tmp_path], stdin=terminal, stdout=terminal, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert len(list(tmp_path.rglob("SKILL.md"))) == written


@pytest.mark.parametrize("options", [["--base-url", "http://127.0.0.1:1/v1"], ["--base-url", "here", "--model", "m"]])
def test_a_server_needs_an_address_and_a_model(tmp_path, options):
    assert "base" in etude(tmp_path, "init", *options, status=2)["error"]
    assert not list(tmp_path.iterdir())
