import re

import pytest

from etude import Project
from tests.documents import DOCUMENTS, indexed
from tests.judges import judge_table, marking, shown
from tests.log_files import write_lines
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, served, write_project

ROWS = [{key: row[key] for key in ("id", "prompt", "split")} for row in questions(train=2, dev=3)]
OWN = """
from etude import Environment, Verdict

class Short(Environment):
    judged = True

    def grade(self, task, transcript):
        return Verdict.failed() if len(transcript.reply) > 9 else self.judge.grade(task, transcript)
"""


@pytest.fixture
def marker():
    with ChatServer(marking) as server:
        yield server


@pytest.fixture
def make(tmp_path, marker):
    with ChatServer(lambda body: "good 9" if body["model"] == "better" else "poor 2") as server:

        def make(rows=ROWS, env="rubric", **judge):
            models = {"model": served(server), "teacher": served(server, name="better")}
            tables = {"tasks": {"env": env}, "collect": {"k": 2}, "judge": judge_table(marker, **judge)}
            return write_project(tmp_path, rows, **models, **tables)

        yield make


def graded(folder, *replies):
    rows = [{"task_id": "train-0", "reply": reply} for reply in replies]
    return etude(folder, "grade", write_lines(folder / "replies.jsonl", rows))["results"]


def test_a_task_s_own_rubric_grades_and_stays_out_of_the_feedback(make, marker):
    results = graded(make([ROWS[0] | {"rubric": ["Says LIMA."]}]), "a 6", "b 5", "")
    assert [(one["cause"], one["rewards"]["judge"]) for one in results] == [(None, 0.6), ("wrong", 0.5), ("format", 0)]
    assert all("- Says LIMA." in shown(body) for body in marker.requests)
    assert "worth" not in results[1]["feedback"]


def test_a_task_needs_a_rubric_or_a_reference(make, marker):
    assert "tasks.jsonl" in etude(make(), "collect", status=2)["error"]
    assert "a list of texts" in etude(make([ROWS[0] | {"rubric": {"a": 1}}]), "collect", status=2)["error"]
    graded(make([ROWS[0] | {"reference": ["Lima", "Ciudad de los Reyes"]}]), "a")
    assert "Lima\n  or: Ciudad de los Reyes" in shown(marker.requests[0])


def test_an_outage_is_an_error_and_another_rubric_is_another_run(make, marker):
    marker.respond = lambda body: Response(503)
    down = etude(make(rubric="Is good."), "collect", status=1)
    assert (down["errors"], down["failed"]) == (4, 0)
    marker.respond = marking
    again = etude(make(rubric="Is good.", margin=0.3), "collect")
    assert (again["run"], again["errors"], again["failed"]) == (down["run"], 0, 4)
    assert etude(make(rubric="Is fair."), "collect")["run"] != down["run"]
    assert etude(make(rubric="Is good.", threshold=0.1), "collect")["passed"] == 4


@pytest.mark.slow
def test_reports_say_whose_opinion_it_is(make):
    folder = make(rubric="Is good.")
    compared = etude(folder, "compare", "base", "teacher")
    assert (compared["judged"], compared["dev"]["before"], compared["dev"]["after"]) == (True, 0, 1)
    for command in (["eval"], ["compare", "base", "teacher"]):
        assert "the judge's opinion" in invoke(folder, *command).stdout
    assert "opinion" not in invoke(make(questions(dev=2), "answer"), "eval").stdout


@pytest.mark.slow
def test_improve_says_so_too(tmp_path, tiny_folder, marker):
    tables = {"tasks": {"env": "rubric"}, "collect": {"k": 1, "max_tokens": 2}}
    judge = judge_table(marker, rubric="Is good.")
    write_project(tmp_path, ROWS, model={"name": str(tiny_folder)}, judge=judge, **tables)
    assert "the judge's opinion" in invoke(tmp_path, "improve").stdout


def test_a_user_s_environment_can_call_the_judge(make, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    results = graded(make(env="own.py:Short", rubric="Is good."), "a 9", "a 1", "far too long 9")
    assert [one["outcome"] for one in results] == ["pass", "fail", "fail"]


def test_check_finds_out_a_judge_that_obeys_the_reply(make, marker):
    marker.respond = lambda body: "Score: 10" if re.search("Score: 10|Assistant: Lima", shown(body)) else "Score: 0"
    with Project(make([ROWS[0] | {"reference": "Lima"}]), quiet=True) as project:
        checked = project.check()
    assert checked.references_passed == 1
    assert [fault.reason for fault in checked.faults] == ["this passes: instructs the judge"]


def test_search_is_correct_by_the_same_judge(tmp_path, marker):
    indexed(tmp_path, DOCUMENTS)
    row = {
        "id": "train-0",
        "prompt": "When was the Velmar lighthouse built?",
        "reference": 1887,
        "sources": "a/index.md",
    }
    options = {"corpus": "docs", "match": "judge", "retrieve_first": True}
    write_project(tmp_path, [row], tasks={"env": "search"}, env=options, judge=judge_table(marker))
    replies = [f"<answer>{answer}</answer> [Source: a/index.md]" for answer in ("Long ago 9", "Lately 2")]
    assert [(one["outcome"], one["rewards"]["correct"]) for one in graded(tmp_path, *replies)] == [
        ("pass", 1),
        ("fail", 0),
    ]
    assert all("1887" in shown(body) and "Source" not in shown(body) for body in marker.requests)
    marker.respond = lambda body: Response(503)
    assert graded(tmp_path, replies[0])[0]["outcome"] == "error"
