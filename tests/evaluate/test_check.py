import pytest

from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, quick_learner, served, write_project

OWN = """
from itertools import count
from etude import Environment, Message, Verdict

calls = count()

class Own(Environment):
    def solve(self, task):
        return [Message("assistant", "wrong" if task.fields.get("fault") == "reference" else "yes")]

    def cheats(self, task):
        return {"hedge": "yes or no"}

    def grade(self, task, transcript):
        match task.fields.get("fault"), transcript.reply:
            case "flaky", "yes":
                passed = next(calls) % 2
            case "lenient", reply:
                passed = "yes" in reply
            case "crash", "":
                raise IndexError("no words")
            case _, reply:
                passed = reply == "yes"
        return Verdict.passed() if passed else Verdict.failed("No.")
"""


def project(folder, rows, faults=(), **tables):
    for row, fault in zip(rows, faults, strict=False):
        row["fault"] = fault
    write_project(folder, rows, tasks={"env": "own.py:Own"}, **tables)
    (folder / "own.py").write_text(OWN)
    return folder


@pytest.mark.slow
def test_the_sql_template_is_sound(tmp_path):
    etude(tmp_path, "init", "--template", "sql")
    result = etude(tmp_path, "check", "--repeats", 1)
    assert (result["tasks"], result["references_passed"], result["cheats_accepted"]) == (324, 324, 0)
    assert result["cheats_tried"] > 2 * 324
    assert result["duplicates"] == []


def test_each_fault_is_named_with_its_task(tmp_path):
    result = etude(project(tmp_path, questions(5), ["reference", "flaky", "lenient", "crash"]), "check", status=1)
    assert [result[key] for key in ("tasks", "references_passed", "cheats_tried", "cheats_accepted")] == [5, 3, 15, 1]
    assert result["flaky"] == ["train-1"]
    kinds = {fault["task_id"]: fault["kind"] for fault in result["faults"]}
    assert kinds == {"train-0": "reference", "train-1": "flaky", "train-2": "cheat", "train-3": "error"}
    assert "train-2: this passes: hedge" in invoke(tmp_path, "check", status=1).stdout


@pytest.mark.parametrize(("split", "status", "leaks"), [("train", 0, []), ("dev", 1, [["train-0", "copy"]])])
def test_duplicates_and_leaks(tmp_path, split, status, leaks):
    copy = {"id": "copy", "prompt": " TRAIN  0?", "reference": "yes", "group": "own", "split": split}
    result = etude(write_project(tmp_path, [*questions(2), copy]), "check", status=status)
    assert (result["duplicates"], result["leaks"]) == ([["train-0", "copy"]], leaks)


def test_one_question_about_two_databases_is_no_duplicate(tmp_path):
    rows = [
        {"prompt": "How many?", "reference": f"SELECT sum(x) FROM {name}", "group": name, "split": split}
        | {"schema": f"CREATE TABLE {name} (x); INSERT INTO {name} VALUES (7), (35);"}
        for name, split in (("cats", "train"), ("dogs", "dev"))
    ]
    write_project(tmp_path, rows, tasks={"env": "sql"}, env={"show_schema": True})
    assert etude(tmp_path, "check")["duplicates"] == []


def test_improve_spends_no_model_time_on_a_grader_that_is_often_at_fault(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        project(tmp_path, questions(4, dev=4), ["lenient"] * 2, model=served(server, weights="unused"))
        assert "2 of 8 tasks fail the check" in etude(tmp_path, "improve", status=2)["error"]
    assert server.requests == []


@pytest.mark.slow
def test_improve_trains_on_no_faulty_or_leaking_task_and_checks_sound_ones_once(tmp_path, tiny_folder):
    leak = {"id": "leak", "prompt": "dev 0?", "reference": "yes", "group": "own", "split": "train"}
    project(tmp_path, [*questions(4, dev=8), leak], ["lenient"], **quick_learner(tiny_folder))
    first, second = (invoke(tmp_path, "improve", "--repair", "none") for _ in range(2))
    assert "solving 0 of 3 tasks" in first.stdout
    assert ("check: 13/13" in first.stderr, "check: 1/1" in second.stderr) == (True, True)
    assert "solving 0 of 5 tasks" in invoke(tmp_path, "improve", "--repair", "none", "--no-check").stdout


@pytest.mark.slow
def test_improve_stops_at_a_grader_that_passes_wrong_answers_and_says_what_to_set(tmp_path):
    rows = [row | {"reference": f"open until {number} pm"} for number, row in enumerate(questions(6, dev=6))]
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, rows, model=served(server, weights="unused"), env={"match": "f1"})
        assert 'Set [env] match = "text"' in etude(tmp_path, "improve", status=2)["error"]
    assert server.requests == []
    assert etude(tmp_path, "check", status=1)["cheats_accepted"] > 24
    result = etude(write_project(tmp_path, rows), "check")
    assert (result["forms_tried"], result["forms_refused"], result["cheats_accepted"], result["remedy"]) == (
        48,
        0,
        0,
        "",
    )


@pytest.mark.slow
def test_a_grader_that_takes_any_rows_answer_is_stopped_however_many_rows_there_are(tmp_path):
    rows = [row | {"reference": 0.001 if number < 1500 else 0.005} for number, row in enumerate(questions(3000))]
    result = etude(write_project(tmp_path, rows, env={"match": "number", "tolerance": 0.01}), "check", status=1)
    assert (result["cheats_accepted"] < 300, "tolerance" in result["remedy"]) == (True, True)


def test_a_form_that_must_pass_and_does_not_is_a_fault(tmp_path):
    project(tmp_path, questions(1))
    (tmp_path / "own.py").write_text(
        OWN + '\n    def forms(self, task):\n        return {"with a full stop": "yes."}\n'
    )
    [fault] = etude(tmp_path, "check", status=1)["faults"]
    assert (fault["kind"], fault["reason"]) == ("form", "the reference fails with a full stop")


@pytest.mark.parametrize(("copies", "status"), [(2, 0), (3, 1)])
def test_a_few_leaks_are_shown_and_many_fail_the_check(tmp_path, copies, status):
    rows = questions(4, dev=20, test=20)
    rows += [row | {"id": f"copy-{number}", "split": "train"} for number, row in enumerate(rows[-copies:])]
    result = etude(write_project(tmp_path, rows), "check", status=status)
    assert (len(result["leaks"]), result["left_out"]) == (copies, [f"copy-{number}" for number in range(copies)])


def test_one_leak_across_the_tasks_own_groups_fails_the_check(tmp_path):
    rows = questions(4, dev=20, test=20)
    rows.append(rows[-1] | {"id": "copy", "group": "own", "split": "train"})
    assert etude(write_project(tmp_path, rows), "check", status=1)["left_out"] == ["copy"]
