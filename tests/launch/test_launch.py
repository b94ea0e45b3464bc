import json
import os
import pty
import shutil
from contextlib import redirect_stderr

import pytest

from etude import Project
from etude.core.policy import Policy
from etude.launch.__main__ import main
from tests.launches import Stalling, collected, eventually, own_project
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, invoke, questions, quick_learner, write_project


@pytest.fixture
def undetached(monkeypatch):
    """A launch does its work in this process, before it returns."""

    def work(store, folder):
        with folder.log.open("a") as log, redirect_stderr(log):
            main(str(folder.project), folder.run)

    monkeypatch.setattr("etude.launch.start.detach", work)


def ahead(folder, **request):
    """What a launch shows before it asks."""
    seen = []
    with Project(folder) as project:
        assert project.launch(**request, check=False, confirm=seen.append) is None
    return seen[0]


def nothing_launched(folder):
    kinds = [run["kind"] for run in etude(folder, "runs", "list")["runs"]]
    return "launch" not in kinds and not list(folder.glob(".etude/runs/*"))


def test_it_shows_the_spread_of_rewards_and_the_work_and_refuses_without_a_terminal(tmp_path):
    def reply(body):
        return completion("yes" if "train 0" in str(body) else "never", usage=(10, 4))

    with ChatServer(reply) as server:
        own_project(tmp_path, server)
        result = invoke(
            tmp_path, "launch", "--no-check", "--set", "k=3", "--set", "retries=1", "--env-arg", "bonus=2", status=2
        )
    lines = [" ".join(line.split()) for line in result.stderr.splitlines()]
    assert {"pass 0 1 1", "length 3 5 2", "bonus 2 2 0"} <= set(lines)
    assert "Constant over both trial attempts: bonus." in result.stderr
    assert "Work ahead: 18 model calls (12 collect, 4 gate, 2 test), or up to 30 with" in result.stderr
    assert "Tokens: about 180 read and 72 written; at most 15,360 written." in lines
    assert "no terminal" in result.stderr
    assert len(server.requests) == 2
    assert nothing_launched(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"n\n", 1)])
def test_on_a_terminal_it_asks(fork, tmp_path, answer, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    with ChatServer(lambda body: "no") as server, Project(own_project(tmp_path, server), quiet=True) as project:
        attach = f"import os; os.dup2(os.open({os.ttyname(terminal)!r}, os.O_RDONLY | os.O_NOCTTY), 0)"
        asked = fork(tmp_path, "launch", "--no-check", "--name", "asked", first=attach)
        said = asked.communicate()[1]
        assert (asked.returncode, "Start?" in said) == (status, True), said
        assert nothing_launched(tmp_path) if status else project.wait("asked").status == "done"
    os.close(keyboard)
    os.close(terminal)


def test_what_does_not_validate_is_not_launched(tmp_path):
    with ChatServer(lambda body: Response(500)) as server:
        own_project(tmp_path, server)

        def refusal(*arguments, status=2):
            return etude(tmp_path, "launch", "--yes", *arguments, status=status)["error"]

        assert "'bonsu'" in refusal("--env-arg", "bonsu=1")
        assert "a name is" in refusal("--name", "../up")
        assert "no [teacher]" in refusal("--set", "repair=teacher")
        (tmp_path / "key.txt").write_text("")
        assert "this passes: an empty reply" in refusal()
        (tmp_path / "key.txt").write_text("yes")
        assert "cannot load the model" in refusal(status=1)
        assert server.requests == []
        assert "a trial attempt ended in an error" in refusal("--no-check", status=1)
        (tmp_path / "marks.py").write_text("open(__file__.replace('marks.py', 'tasks.jsonl')).close(); mark = len")
        assert "`files` method" in refusal()
    assert nothing_launched(tmp_path)


@pytest.mark.slow
def test_a_run_is_detached_keeps_its_snapshot_and_survives_a_stop_and_a_death(fork, tmp_path):
    with ChatServer(stalling := Stalling(2 + 3)) as server:
        own_project(tmp_path, server, concurrency=1)
        launch = ["launch", "--name", "Night", "--env-arg", "bonus=2", "--no-check", "--yes"]
        run = json.loads(fork(tmp_path, *launch).communicate()[0])["run"]
        with Project(tmp_path, quiet=True) as project:
            eventually(lambda: collected(project, run) == 3 and len(server.requests) == 6)
            assert "which is running" in etude(tmp_path, *launch, status=2)["error"]
            assert "Choose another name" in etude(tmp_path, "launch", "--name", "night", status=2)["error"]
            assert "nothing to resume" in etude(tmp_path, "runs", "resume", "night", status=2)["error"]
            [measured] = etude(tmp_path, "runs", "metrics", "night")["runs"]
            assert (measured["status"], measured["rewards"]) == ("running", {"bonus": 2, "length": 2})

            assert etude(tmp_path, "runs", "stop", measured["run"])["id"] == run
            assert project.run(run).status == "stopped"
            assert "not running" in etude(tmp_path, "runs", "stop", run, status=2)["error"]

            write_project(tmp_path, questions(1))
            for name in ("own.py", "marks.py", "key.txt"):
                (tmp_path / name).unlink()
            assert etude(tmp_path, "runs", "resume", "night")["status"] == "running"
            eventually(lambda: len(server.requests) == 7)
            project._context.store.runs.process(run).kill()
            assert project.wait(run).died
            assert "interrupted (its process died)" in invoke(tmp_path, "runs", "list").stdout

            stalling.released = True
            project.resume("night")
            assert list(project.logs("night", follow=True))[-1].endswith("Done. Nothing was learned.")
            assert (project.run(run).status, collected(project, run)) == ("done", 8)
    assert len(server.requests) == 2 + 8 + 2 + 1  # the trial, train, the two that were cut short, and test
    assert "0 of 8 attempts passed" in invoke(tmp_path, "runs", "show", "night").stdout
    assert sum("Working on run" in line for line in etude(tmp_path, "runs", "logs", run)["lines"]) == 3


@pytest.mark.slow
def test_a_failure_is_in_the_log_and_a_resume_needs_the_same_policy(tmp_path):
    server = ChatServer(lambda body: "no" if len(server.requests) <= 2 else Response(401))
    with server, Project(own_project(tmp_path, server), quiet=True) as project:
        run = project.launch(check=False).run
        assert "api_key_env" in list(project.logs(run, follow=True))[-1]
        assert project.run(run).status == "failed"

        policies = project._context.store.policies
        policies.add(other := Policy("weights", adapter="other"))
        policies.promote("weights", other, None)
        project.resume(run)
        assert f"the current one is now {other.id}" in project.wait(run).result["error"]

        shutil.rmtree(tmp_path / ".etude" / "runs")
        assert "is gone" in etude(tmp_path, "runs", "resume", run, status=2)["error"]
        assert "is gone" in etude(tmp_path, "runs", "logs", run, status=2)["error"]


def test_an_eval_file_takes_the_place_of_the_test_split_and_is_never_trained_on(tmp_path, undetached):
    (tmp_path / "held.csv").write_text("\ufeffID,Prompt,Reference\r\ndev-0,new?,yes\r\nb,train 3?,yes\r\n")
    with ChatServer(lambda body: "no") as server, Project(own_project(tmp_path, server), quiet=True) as project:
        launched = project.launch(eval_file=tmp_path / "held.csv", check=False)
        result = project.wait(launched.run).result
    assert (launched.work.stages, launched.work.prompt_tokens) == ({"collect": 6, "gate": 4, "test": 4}, None)
    assert (result["test"]["n"], result["rounds"][0]["collection"]["tasks"]) == (2, 3)
    asked = [request["messages"][0]["content"] for request in server.requests]
    assert [asked.count(prompt) for prompt in ("new?", "train 3?", "test 0?")] == [1, 1, 0]


def test_rounds_hold_back_part_of_train(tmp_path):
    with ChatServer(lambda body: "no") as server:
        work = ahead(own_project(tmp_path, server, questions(10, dev=2)), settings={"rounds": 3}).work
    assert work.stages == {"collect": 3 * 8 * 2, "held_back": 3 * 2, "gate": 4}


def test_grpo_counts_the_attempts_of_its_steps(tmp_path, tiny_folder):
    write_project(tmp_path, questions(8, dev=2), **quick_learner(tiny_folder))
    work = ahead(tmp_path, settings={"method": "grpo", "epochs": None, "steps": 5, "retries": 1}).work
    assert (work.stages, work.most_attempts) == ({"collect": 5 * 2 * 2, "gate": 4}, 24)


@pytest.mark.slow
def test_smoke_trains_and_gates_in_miniature_and_promotes_nothing(undetached, tmp_path, tiny_folder):
    write_project(tmp_path, questions(20, dev=16, test=9), **quick_learner(tiny_folder))
    launched = etude(tmp_path, "launch", "--smoke", "--yes")
    run = etude(tmp_path, "runs", "show", launched["run"])
    assert (run["status"], run["result"]["promoted"], run["result"]["gate"]["dev"]["n"]) == ("done", False, 2)
    assert run["result"]["rounds"][0]["candidate"]["training"]["rows"] == {"repair": 4}
    made = etude(tmp_path, "runs", "metrics", run["id"])["runs"]
    assert [step["step"] for one in made for step in one["steps"] if step["values"]["loss"] > 0] == [1, 2]
    assert sum(one["attempts"] for one in made if one["kind"] != "repair") == launched["work"]["attempts"] == 16


@pytest.mark.slow
def test_a_command_in_the_foreground_can_be_stopped_and_has_no_log(fork, tmp_path):
    with ChatServer(Stalling(0)) as server:
        process = fork(own_project(tmp_path, server), "collect")
        eventually(lambda: server.requests)
        [run] = etude(tmp_path, "runs", "list")["runs"]
        assert etude(tmp_path, "runs", "stop", run["id"])["status"] == "stopped"
        process.communicate()
    for command in ("logs", "resume"):
        assert "not started by `etude launch`" in etude(tmp_path, "runs", command, run["id"], status=2)["error"]
