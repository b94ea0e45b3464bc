import json
from contextlib import closing
from itertools import count, permutations

import pytest

from etude.store.store import Store
from tests.deciders import tiny  # noqa: F401
from tests.judges import judge_table, marking, shown
from tests.log_files import chat, write_lines
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, served, write_project


@pytest.fixture
def policy():
    """Of four replies on a task, two pass and one is empty."""
    turn = count()
    with ChatServer(lambda body: ["yes 9", "yes 3", "no 1", ""][next(turn) % 4]) as server:
        yield served(server, concurrency=1)


@pytest.fixture
def marker():
    with ChatServer(marking) as server:
        yield server


def project(folder, model, judge, rows=None):
    tables = {"model": model, "env": {"extract": r"^\w+"}, "collect": {"k": 4}, "judge": judge}
    return write_project(folder, rows or questions(train=1), **tables)


def stored(folder, run):
    with closing(Store(folder / ".etude")) as store:
        attempts = list(store.attempts.of_run(run))
        scores = store.scores.newest(one.id for one in attempts)
    return {one.transcript.reply: scores.get(one.id) for one in attempts}


def test_scores_are_stored_reused_and_made_again_for_another_rubric(tmp_path, policy, marker):
    run = etude(project(tmp_path, policy, judge_table(marker)), "collect")["run"]
    first = etude(tmp_path, "judge")
    assert first["scorers"] == {"chat:marker": 3, "rule:empty": 1}
    assert (first["model_calls"], first["ranked"], first["mean"]) == (3, 1, pytest.approx({"pass": 0.6, "fail": 0.05}))
    scores = stored(tmp_path, run)
    assert {reply: score.rank for reply, score in scores.items()} == {"yes 9": 1, "yes 3": 2, "no 1": None, "": None}

    assert etude(tmp_path, "pairs", "extract")["kinds"]["ranked"] == 1

    assert "Model calls: 0\nCached: 3." in invoke(tmp_path, "judge", run[:6]).stdout
    assert etude(project(tmp_path, policy, judge_table(marker, margin=0.7)), "judge")["ranked"] == 0
    assert len(marker.requests) == 3
    assert etude(project(tmp_path, policy, judge_table(marker, rubric="Be kind.")), "judge")["model_calls"] == 3
    assert etude(project(tmp_path, policy, judge_table(marker)), "judge")["model_calls"] == 0
    assert stored(tmp_path, run) == scores


def test_after_an_outage_only_what_is_owed_is_asked(tmp_path, policy, marker):
    run = etude(project(tmp_path, policy, judge_table(marker)), "collect")["run"]
    marker.respond = lambda body: Response(503)
    assert etude(tmp_path, "judge", status=1)["errors"] == 3
    marker.respond = lambda body: Response(401) if "yes 3" in shown(body) else marking(body)
    assert "wants a key" in etude(tmp_path, "judge", status=1)["error"]
    assert not any(score.rank for score in stored(tmp_path, run).values() if score)
    marker.respond = marking
    done = etude(tmp_path, "judge")
    assert (done["model_calls"], done["cached"], done["errors"], done["ranked"]) == (1, 2, 0, 1)


def test_imported_attempts_are_judged_without_reading_the_tasks(tmp_path, policy, marker):
    project(tmp_path, policy, judge_table(marker, max_chars=500))
    assert "no attempts to judge" in etude(tmp_path, "judge", status=2)["error"]
    logs = [chat("Plan a trip", "Lisbon 8", reward=1), chat("Plan a trip", "Stay home 2", reward=1)]
    logs.append(chat("Write at length", "word " * 400 + "5"))
    run = etude(tmp_path, "logs", "import", write_lines(tmp_path / "log.jsonl", logs))["run"]
    (tmp_path / "tasks.jsonl").unlink()
    done = etude(tmp_path, "judge")
    assert (done["mean"], done["shortened"]) == ({"pass": 0.5, "ungraded": 0.5}, 1)
    assert [stored(tmp_path, run)[reply].rank for reply in ("Lisbon 8", "Stay home 2")] == [1, 2]


@pytest.mark.slow
def test_a_judge_is_fitted_on_train_evaluated_on_dev_and_then_used(tmp_path, policy, tiny):  # noqa: F811
    (tmp_path / "own.json").write_text(json.dumps({"models": {"m": {"model": tiny("llama")}}}))
    prompts = map("".join, permutations("wxzq"))  # alike, since random weights generalise no further
    rows = [row | {"prompt": next(prompts)} for row in questions(train=10, dev=3, test=1)]
    run = etude(project(tmp_path, policy, {"registry": "own.json"}, rows), "collect")["run"]
    assert "etude collect --split dev" in etude(tmp_path, "decide", "eval", status=2)["error"]
    etude(tmp_path, "collect", "--split", "dev")
    graded = {}
    for split, found in (("train", run), ("dev", etude(tmp_path, "runs", "list")["runs"][-1]["id"])):
        attempts = etude(tmp_path, "runs", "show", found, "--attempts", 99)["attempts"]
        replies = {(one["task_id"], one["transcript"]["turns"][0]["text"]) for one in attempts}
        graded[split] = sum(bool(reply) for _, reply in replies)

    assert etude(tmp_path, "decide", "fit", "--name", "fitted", "--method", "head")["rows"] == graded["train"]
    after = etude(tmp_path, "decide", "eval", "--model", "fitted")
    assert (after["n"], after["seen"]) == (graded["dev"], 0)
    assert after["accuracy"] > 2 / 3  # which always saying yes would get
    assert "every one" in etude(tmp_path, "decide", "eval", "--model", "fitted", "--split", "train", status=2)["error"]

    project(tmp_path, policy, {"registry": "own.json", "name": "fitted"}, rows)
    etude(tmp_path, "judge")
    values = {reply: score.value for reply, score in stored(tmp_path, run).items()}
    assert min(values["yes 9"], values["yes 3"]) > 0.5 > values["no 1"]
    assert "[judge] rubric" in etude(tmp_path, "decide", "eval", "--ask", "Good?", status=2)["error"]


def test_logs_with_rewards_fit_a_judge_without_a_project(tmp_path, tiny):  # noqa: F811
    logs = [chat(f"Request {n}", reply, reward=reward) for n in range(10) for reply, reward in (("yes", 1), ("no", 0))]
    splits = etude(tmp_path, "logs", "import", write_lines(tmp_path / "log.jsonl", logs))["splits"]
    assert etude(tmp_path, "decide", "fit", "--name", "j", "--model", tiny("llama"))["rows"] == splits["train"]
    found = etude(tmp_path, "decide", "eval", "--model", "j", "--split", "test")
    assert (found["n"], found["seen"]) == (splits["test"], 0)
