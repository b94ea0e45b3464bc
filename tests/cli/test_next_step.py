import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from etude.cli.app import app
from etude.cli.next_step import USUAL
from tests.loopback import ChatServer
from tests.projects import etude, in_turn, invoke, questions, served, write_project
from tests.promises.surface import commands

ROOT = typer.main.get_command(app)
RUNNABLE = {name.removeprefix("etude "): one for name, one in commands(ROOT) if one is not ROOT and one.params}


def said_after(name, file, capsys, *options):
    """Runs the command with nothing in place of its work, and a file's name for all that it requires."""
    command = RUNNABLE[name]
    command.callback = lambda **_: None
    required = [one for one in command.params if one.required]
    words = [word for one in required for word in [*one.opts[: one.param_type_name == "option"], str(file)]]
    words += ["--state", "text"] * (name == "decide")
    ROOT.main([*name.split(), *words, *options], "etude", standalone_mode=False)
    return capsys.readouterr()


def test_every_command_has_a_usual_step():
    assert sorted(USUAL) == sorted(RUNNABLE)


@pytest.mark.parametrize("name", [name for name in RUNNABLE if USUAL.get(name)])
def test_a_command_names_one_that_exists_and_keeps_it_out_of_pipes_and_json(name, tmp_path, capsys):
    (file := tmp_path / "file").touch()
    out, err = said_after(name, file, capsys)
    assert (out, err.count("\n"), err.startswith("Next: etude ")) == ("", 1, True)
    for shown in re.findall("`(.+?)`", USUAL[name]):
        named = max((one for one in RUNNABLE if f"{shown} ".startswith(f"{one} ")), key=len)
        assert set(re.findall(r"--[a-z-]+", shown)) <= {flag for one in RUNNABLE[named].params for flag in one.opts}
    assert said_after(name, file, capsys, "--json") == ("", "")


def test_the_step_follows_the_result_and_can_be_pasted(tmp_path):
    with ChatServer(in_turn(dev_0=["yes"])) as server:
        folder = write_project(tmp_path / "my `tasks` {1}", questions(2, dev=2), model=served(server))
        missed = invoke(folder, "eval", "--fail-under", 1, status=3)
    [step] = re.findall("^Next: (.*)", missed.stderr, re.M)
    assert "Next" not in missed.stdout
    assert shlex.split(step)[:3] == ["etude", "-C", str(folder)]
    assert [one["task_id"] for one in etude(folder, *shlex.split(step)[3:])["attempts"]] == ["dev-1"]


def test_init_names_the_folder_that_it_made(tmp_path):
    assert invoke(tmp_path, "init", "new").stderr.endswith(f"Next: etude -C {tmp_path / 'new'} improve\n")


def test_a_command_that_fails_names_no_step(tmp_path):
    assert "Next" not in invoke(tmp_path, "check", status=2).output


def test_help_lists_each_command_once_under_its_job_and_cuts_no_summary():
    said = CliRunner().invoke(app, ["--help"]).stdout.partition("Every day:\n")[2]
    listed = re.findall(r"^  ([a-z]+)  ", said, re.M)
    assert (listed[:2], sorted(listed)) == (["init", "improve"], sorted({name.split()[0] for name in RUNNABLE}))
    assert "..." not in said
