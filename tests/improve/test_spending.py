"""What commands say before they spend, and what they count, against what a server saw."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from etude import Project
from etude.net.retry import Backoff
from tests.judges import judge_table
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, invoke, questions, quick_learner, served, write_project
from tests.skilled import HELPFUL, Script, skill_project, stage_of

IMPROVE = ("skill", "improve", "--no-check")
EXACT = {"match": "exact"}


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(Backoff, "wait", lambda *_: 0)


def flaky(respond):
    """Two requests in three fail, each in its own way."""
    number = count()

    def sometimes(body):
        match next(number) % 6:
            case 0:
                raise ConnectionError
            case 1 | 3:
                return Response(429)
            case 4:
                return {"choices": []}
        return respond(body)

    return sometimes


def said(folder, *arguments):
    """The command's announcements, and its result."""
    result = invoke(folder, *arguments, "--json")
    return [line for line in result.stderr.splitlines() if line.startswith("Work ahead")], json.loads(result.stdout)


def announced(lines):
    [line] = lines
    return int(re.match(r"Work ahead: (\d+) model call", line)[1])


@pytest.mark.slow
def test_a_budget_caps_requests_that_are_sent_again_too(tmp_path):
    with ChatServer(flaky(Script())) as server:
        patient = {"max_retries": 50}
        tables = {"model": served(server, skill="polite", **patient), "teacher": served(server, name="big", **patient)}
        skill_project(tmp_path, server, **tables)
        for _ in range(30):
            before, result = len(server.requests), etude(tmp_path, *IMPROVE, "--budget", 20)
            assert result["model_calls"] == len(server.requests) - before <= 20
            if not result["budget_spent"]:
                break
    assert (result["promoted"], len(server.requests) > 100) == (True, True)


def test_a_small_budget_goes_to_attempts_that_end_and_a_refused_judge_is_no_error(tmp_path):
    with ChatServer(lambda body: "Score: 9" if body["model"] == "marker" else "yes") as server:
        tables = {"tasks": {"env": "rubric"}, "judge": judge_table(server)}
        skill_project(tmp_path, server, questions(30, dev=1), **tables)
        result = etude(tmp_path, *IMPROVE, "--budget", 9)
    assert (result["budget_spent"], result["model_calls"], len(server.requests)) == (True, 9, 9)
    with Project(tmp_path, quiet=True) as project:
        assert [one.outcome for run in project.runs() for one in project.attempts(run.id)] == ["pass"] * 4


@pytest.mark.slow
def test_each_models_tokens_are_reported_and_unknown_ones_are_not_zero(tmp_path):
    script = Script()
    with ChatServer(lambda body: completion(script(body), usage=(70, 9) if stage_of(body) else None)) as server:
        result = etude(skill_project(tmp_path, server), *IMPROVE)
        taught = sum(map(bool, map(stage_of, server.requests)))
        others = len(server.requests) - taught
        lines = invoke(skill_project(tmp_path / "again", server), *IMPROVE).stdout
    usage = {one["model"]: (one["calls"], one["prompt_tokens"], one["completion_tokens"]) for one in result["usage"]}
    assert usage == {"scripted": (others, None, None), "teacher": (taught, 70 * taught, 9 * taught)}
    assert f"teacher: {taught} calls; tokens: {70 * taught} read, {9 * taught} written" in lines
    assert f"scripted: {others} calls; tokens: unknown read, unknown written" in lines


def test_collect_and_judge_count_what_the_server_saw_and_announce_what_is_owed(tmp_path):
    replies, refused = count(), {"train 3?"}

    def respond(body):
        if body["model"] == "marker":
            return completion("Score: 9" if len(body["messages"]) > 2 else "Hmm.", usage=(40, 2))
        return Response(400) if body["messages"][0]["content"] in refused else f"reply {next(replies)}"

    with ChatServer(flaky(respond)) as server:
        tables = {"model": served(server, max_retries=50), "judge": judge_table(server, max_retries=50)}
        write_project(tmp_path, questions(4), collect={"k": 3}, env=EXACT, **tables)
        for command, owed in [("collect", 12), ("collect", 3), ("judge", 12)]:
            before, (lines, result) = len(server.requests), said(tmp_path, command)
            assert (announced(lines), result["model_calls"]) == (owed, len(server.requests) - before)
            refused.clear()
        assert [(one["replies"], one["prompt_tokens"]) for one in result["usage"]] == [(24, 24 * 40)]
        for command in ("collect", "judge"):
            lines, result = said(tmp_path, command)
            assert (lines, result["model_calls"]) == ([], 0)


def test_the_time_comes_from_the_first_replies_and_then_from_that_run(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(10), model=served(server, concurrency=2), collect={"k": 2})
        first, second = (invoke(tmp_path, "collect", "--seed", seed).stderr for seed in (0, 1))
    assert len(server.requests) == 40
    assert "Work ahead: 20 model calls. The first replies will tell" in first
    assert "At the pace of the first 8 replies, the other 12 take about" in first
    assert re.search(r"Work ahead: 20 model calls\. About \d+ s at the pace of an earlier run\.\n", second)
    assert ("first replies" in second, "$" in first + second) == (False, False)


@pytest.mark.slow
def test_skill_improve_announces_once_and_only_what_is_owed(tmp_path):
    with ChatServer(Script("Keep to one word.", HELPFUL)) as server:
        skill_project(tmp_path, server, train={"repair": "reference"})
        lines, _ = said(tmp_path, *IMPROVE, "--budget", 3)
        assert "39 model calls (5 collect, 8 teacher, 6 held back, 16 gate, 4 test)" in lines[0]
        assert (announced(lines), "The budget allows 3 calls" in lines[0]) == (39, True)
        assert announced(said(tmp_path, *IMPROVE, "--budget", 21)[0]) == 36
        lines, result = said(tmp_path, *IMPROVE)
        assert (announced(lines), "collect" in lines[0], result["promoted"]) == (result["model_calls"], False, True)
        assert said(tmp_path, *IMPROVE)[0] == []


@pytest.mark.parametrize(
    ("command", "calls"),
    [(["eval"], 3), (["compare", "base", "teacher"], 6), (["repair", "solve"], 2)],
)
def test_other_commands_announce_their_calls(tmp_path, command, calls):
    with ChatServer(lambda body: "yes" if body["model"] == "big" else "no") as server:
        tables = {"model": served(server), "teacher": served(server, name="big"), "collect": {"k": 1}}
        etude(write_project(tmp_path, questions(2, dev=3), **tables), "collect")
        assert announced(said(tmp_path, *command)[0]) == len(server.requests) - 2 == calls


def test_a_judges_check_is_part_of_the_announcement(tmp_path):
    def respond(body):
        return f"Score: {9 * ('Assistant: yes' in str(body))}" if body["model"] == "marker" else "yes"

    with ChatServer(respond) as server:
        skill_project(tmp_path, server, tasks={"env": "rubric"}, judge=judge_table(server))
        [line], _ = said(tmp_path, "skill", "improve", "--budget", 0)
    assert (f"({17 * 5} check, 10 collect," in line, server.requests) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize(("method", "collected"), [("sft", 8), ("grpo", 4)])
def test_improve_announces_its_attempts_and_that_it_trains(tmp_path, tiny_folder, method, collected):
    tables = quick_learner(tiny_folder, train={"steps": 1, "batch_size": 2}, env=EXACT)
    etude(write_project(tmp_path, questions(4, dev=3, test=1), **tables), "eval")
    [line], _ = said(tmp_path, "improve", "--no-check", "--method", method)
    assert (f"({collected} collect, 3 gate, 2 test)" in line, "training comes on top" in line) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "edits"), [((0, 0), [HELPFUL]), ((0, 1), [HELPFUL]), ((0, 1), [HELPFUL, f"{HELPFUL} Always."])]
)
def test_two_at_once_each_report_what_happened(tmp_path, seeds, edits):
    def improve(seed):
        with Project(tmp_path, quiet=True) as project:
            return project.improve_skill(check=False, seed=seed)

    with ChatServer(Script(*edits), latency=0.02) as server, ThreadPoolExecutor(2) as threads:
        skill_project(tmp_path, server)
        results = list(threads.map(improve, seeds))
    current = etude(tmp_path, "policy", "show")["id"]
    [promoter] = [one for one in results if one.promoted and not one.already_current]
    [other] = [one for one in results if one is not promoter]
    assert promoter.candidate == promoter.current == other.current == current
    assert other.promoted == other.already_current == (other.candidate == current) == (len(edits) == 1)
    assert other.promoted or other.improvement.baseline == current
    assert promoter.model_calls + other.model_calls == len(server.requests)
    assert etude(tmp_path, "runs", "show", promoter.improvement.run)["result"]["promoted"]
