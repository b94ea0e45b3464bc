import asyncio
import json
import sqlite3

import pytest

from etude import EtudeError, Project
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, in_turn, invoke, questions, served, start, wait_until, write_project

GRADER = """
from etude import Environment, Verdict

class Own(Environment):
    def grade(self, task, transcript):
        return Verdict.passed() if transcript.reply == {!r} else Verdict.failed()
"""


def test_the_same_command_does_nothing_twice(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(3, dev=2), model=served(server), collect={"k": 2})
        first, second = etude(tmp_path, "collect"), etude(tmp_path, "collect")
    assert second == first | {"model_calls": 0, "usage": []}
    assert [first[key] for key in ("attempts", "passed", "failed", "errors")] == [6, 6, 0, 0]
    assert len(server.requests) == 6
    assert not any("dev" in str(request) for request in server.requests)


def test_errors_are_no_fails_and_are_made_again(tmp_path):
    with ChatServer(lambda body: Response(500) if "train 0" in str(body) else "yes") as server:
        write_project(tmp_path, questions(3), model=served(server), collect={"k": 2})
        first = etude(tmp_path, "collect")
        assert etude(tmp_path, "repair", "list") == {"repairs": []}
        server.respond = lambda body: "yes"
        second = etude(tmp_path, "collect")
    assert (first["passed"], first["failed"], first["errors"]) == (4, 0, 2)
    assert (second["run"], second["attempts"], second["passed"], len(server.requests)) == (first["run"], 6, 6, 8)


def test_a_run_of_nothing_but_errors_fails(tmp_path):
    with ChatServer(lambda body: Response(500)) as server:
        write_project(tmp_path, questions(2), model=served(server), collect={"k": 1})
        assert etude(tmp_path, "collect", status=1)["errors"] == 2
    assert [run["status"] for run in etude(tmp_path, "runs", "list")["runs"]] == ["failed"]


def test_a_refused_key_stops_the_run_at_once(tmp_path):
    with ChatServer(lambda body: Response(401)) as server:
        write_project(tmp_path, questions(50), model=served(server, concurrency=2))
        assert "api_key_env" in etude(tmp_path, "collect", status=1)["error"]
    assert len(server.requests) < 10


def test_a_changed_task_or_grader_starts_a_new_run(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        tables = {"model": served(server), "collect": {"k": 1}, "tasks": {"env": "own.py:Own"}}
        write_project(tmp_path, questions(2), **tables)
        (tmp_path / "own.py").write_text(GRADER.format("yes"))
        first = etude(tmp_path, "collect")
        (tmp_path / "own.py").write_text(GRADER.format("never"))
        regraded = etude(tmp_path, "collect")
        write_project(tmp_path, questions(3), **tables)
        grown = etude(tmp_path, "collect")
    assert len({one["run"] for one in (first, regraded, grown)}) == 3
    assert (first["passed"], regraded["passed"]) == (2, 0)


def test_a_store_that_cannot_be_written_fails_before_the_first_model_call(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(2), model=served(server))
        with Project(tmp_path, quiet=True) as project:
            project.tasks()
            project._context.store.runs._database.execute("PRAGMA query_only = ON")
            with pytest.raises(EtudeError, match="writable"):
                project.collect()
    assert server.requests == []


def test_most_replies_cut_off_names_the_setting(tmp_path):
    with ChatServer(lambda body: completion("yes", finish_reason="length")) as server:
        write_project(tmp_path, questions(2), model=served(server), collect={"k": 1})
        assert "max_tokens" in invoke(tmp_path, "collect").stderr
        assert "max_tokens" in invoke(tmp_path, "eval", "--split", "train").stderr


def test_it_works_inside_a_running_event_loop(tmp_path):
    async def notebook():
        with Project(tmp_path, quiet=True) as project:
            return project.collect(k=1)

    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(2), model=served(server))
        assert asyncio.run(notebook()).passed == 2


def stored(folder):
    with sqlite3.connect(folder / ".etude" / "etude.db") as database:
        return database.execute("SELECT rowid, id FROM attempts").fetchall()


@pytest.mark.slow
def test_kill_9_loses_and_repeats_nothing(tmp_path):
    async def stall_after_ten(body):
        await asyncio.sleep(600 if len(server.requests) > 10 else 0)
        return "yes"

    with ChatServer(stall_after_ten) as server:
        write_project(tmp_path, questions(10), model=served(server, concurrency=1), collect={"k": 3})
        process = start(tmp_path, "collect")
        wait_until(lambda: len(server.requests) > 10 and len(stored(tmp_path)) == 10, process)
        process.kill()
        process.communicate()
        assert [run["status"] for run in etude(tmp_path, "runs", "list")["runs"]] == ["interrupted"]
        before, asked = stored(tmp_path), len(server.requests)
        server.respond = lambda body: "yes"
        assert etude(tmp_path, "collect")["passed"] == 30
    assert len(server.requests) - asked == 20
    assert set(before) < set(stored(tmp_path))


@pytest.mark.slow
def test_two_collectors_share_a_database(tmp_path):
    with ChatServer(lambda body: "yes", latency=0.01) as server:
        write_project(tmp_path, questions(40), model=served(server))
        processes = [start(tmp_path, "collect", "--seed", seed) for seed in "12"]
        wait_until(lambda: server.requests, processes[0])
        etude(tmp_path, "stats")
        assert [json.loads(process.communicate()[0])["passed"] for process in processes] == [320, 320]


def test_the_band_spends_further_samples_on_tasks_that_both_passed_and_failed(tmp_path):
    with ChatServer(in_turn(train_0=["yes"], train_1=["yes", "no"])) as server:
        write_project(tmp_path, questions(3), model=served(server), collect={"k": 4})
        further = etude(tmp_path, "collect", "--band", "-k", 6)
        assert etude(tmp_path, "collect", "--band", "-k", 6) == further | {"model_calls": 0, "usage": []}
    assert (further["tasks"], further["attempts"], len(server.requests)) == (1, 6, 18)
    assert {request["messages"][0]["content"] for request in server.requests[12:]} == {"train 1?"}
    assert len({request["seed"] for request in server.requests}) == 18


def test_an_empty_band_is_no_failure(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(2), model=served(server), collect={"k": 2})
        assert etude(tmp_path, "collect", "--band")["attempts"] == 0


def test_eval_gives_unbiased_pass_at_k(tmp_path):
    with ChatServer(in_turn(dev_0=["yes", "no", "no", "no"])) as server:
        write_project(tmp_path, questions(0, dev=2), model=served(server))
        rates = etude(tmp_path, "eval", "-k", 4)["pass_at"]
    assert {k: rate["value"] for k, rate in rates.items()} == {"1": 0.125, "2": 0.25, "4": 0.5}
    assert all(rate["interval"][0] < rate["value"] < rate["interval"][1] for rate in rates.values())
