import pytest

from etude import Project
from tests.gating import solves, write_rows
from tests.help_desk import requests
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, quick_learner, write_project
from tests.skilled import Script, skill_project

CLOSE = """
from etude import Environment, Message, Verdict

class Close(Environment):
    def grade(self, task, transcript):
        miss = abs(int(transcript.reply) - task.reference)
        return Verdict.failed(score=1 - miss / 4) if miss else Verdict.passed()

    def solve(self, task):
        return [Message("assistant", str(task.reference))]
"""


def label(task):
    return "spam" if task % 100 >= 88 else "ham"


def labelled(reference=label, dev=100):
    return [row | {"reference": reference(int(row["id"].split("-")[1]))} for row in questions(100, dev)]


def right_unless(wrong):
    return lambda task: "neither" if wrong(task) else label(task)


def guard(folder, count=6):
    rows = [{"prompt": f"guard {100 + number}?", "reference": "yes"} for number in range(count)]
    write_rows(folder / "guard.jsonl", rows)
    return {"guards": ["guard.jsonl"]}


def passing(*tasks):
    return lambda task: "yes" if any(task in some for some in tasks) else "no"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "refused"),
    [
        (right_unless(lambda task: task < 30), lambda _: "ham", ["commonest", "recall"]),
        (lambda _: "neither", lambda _: "ham", ["commonest"]),
        (right_unless(lambda task: task < 30), right_unless(lambda task: task >= 89), ["recall"]),
        (right_unless(lambda task: task < 30), right_unless(lambda task: task in (0, 99)), []),
    ],
    ids=["always the common label", "the same, over nothing", "nearly always", "a real gain"],
)
def test_a_win_must_beat_the_commonest_answer_and_keep_the_rare_labels(compare, before, after, refused):
    result = compare(before, after, "--require", "better", rows=labelled(), status=3 * bool(refused))
    assert (result["p_value"] < 0.01, result["decision"] == "better") == (True, not refused)
    assert [one["check"] for one in result["refusals"]] == refused


def test_the_commonest_answer_earns_its_partial_scores(compare, tmp_path):
    (tmp_path / "close.py").write_text(CLOSE)
    rows = labelled(lambda task: [3, 3, 2, 4][task % 4], dev=20)
    tables = {"tasks": {"env": "close.py:Close"}, "env": {}, "gate": {"metric": "score"}}
    [refusal] = compare(lambda _: "1", lambda _: "3", rows=rows, **tables)["refusals"]
    assert '"3", scores 87.5%' in refusal["reason"]


@pytest.mark.parametrize(
    ("after", "refused"),
    [
        (passing(range(20), [100, 101, 102]), False),
        (passing(range(20), [100, 101, 103]), False),
        (passing(range(20), [100, 103]), True),
        (lambda task: Response(500) if task == 100 else passing(range(20), [101, 102])(task), True),
    ],
    ids=["kept", "one for one", "two for one", "an error"],
)
def test_a_win_may_break_no_more_tasks_in_a_guard_than_it_fixes(compare, tmp_path, after, refused):
    result = compare(passing([100, 101, 102]), after, gate=guard(tmp_path))
    assert (result["decision"] == "better", len(result["refusals"])) == (not refused, refused)
    assert result["guards"]["guard.jsonl"]["n"] + result["guards"]["guard.jsonl"]["errors"] == 6


@pytest.mark.slow
def test_a_guard_is_read_with_the_projects_template_and_choices_and_a_bad_one_is_named(compare, tmp_path):
    write_rows(tmp_path / "guard.jsonl", [{"prompt": "guard 199?", "reference": "spam"}])
    tables = {"tasks": {"template": "One of {choices}: {prompt}"}, "gate": {"guards": ["guard.jsonl"]}}
    assert compare(lambda _: "neither", label, rows=labelled(), **tables)["decision"] == "better"
    asked = compare.server.requests[-1]["messages"][0]["content"]
    assert all(part in asked for part in ("ham", "spam", "guard 199?"))
    error = compare(solves(0), solves(20), gate={"guards": ["gone.jsonl"]}, status=2)["error"]
    assert ("[gate] guards" in error, "gone.jsonl" in error, compare.server.requests) == (True, True, [])


@pytest.mark.slow
def test_a_refused_candidate_is_proven_nowhere_and_each_place_says_why(tmp_path):
    def student(system, prompt):
        return "yes" if ("Edit" in system) != prompt.startswith("guard") else "no"

    with ChatServer(Script("Edit.", student=student)) as server:
        skill_project(tmp_path, server, gate=guard(tmp_path))
        result = etude(tmp_path, "skill", "improve")
        said = invoke(tmp_path, "skill", "improve").stdout
        assert len(server.requests) == result["model_calls"]
    candidate, reason = result["candidate"], "In the guard guard.jsonl it broke 6 tasks"
    invoke(tmp_path, "report", page := tmp_path / "report.html")
    shown = invoke(tmp_path, "policy", "show", candidate).stdout
    assert all(reason in text for text in (result["advice"][0], said, shown, page.read_text()))
    assert ("Gate: refused" in said, "is better than" in page.read_text()) == (True, False)
    assert (result["promoted"], etude(tmp_path, "skill", "diff", candidate)["proven"]) == (False, False)
    assert etude(tmp_path, "policy", "promote", candidate)["proven"] is False


@pytest.mark.slow
def test_a_launch_takes_its_guards_along_and_trains_on_none_of_their_tasks(tmp_path, tiny_folder):
    write_project(tmp_path, questions(8, dev=8), **quick_learner(tiny_folder, gate={"guards": ["guard.jsonl"]}))
    file = write_rows(tmp_path / "guard.jsonl", [{"prompt": "Train  3?", "reference": "yes"}])

    def confirm(_):
        file.unlink()
        return True

    with Project(tmp_path, quiet=True) as project:
        assert [task.id for task in project.tasks("train")] == [f"train-{n}" for n in range(8) if n != 3]
        result = project.wait(project.launch(confirm=confirm).run).result
    assert (result["rounds"][0]["collection"]["tasks"], result["gate"]["guards"]["guard.jsonl"]["n"]) == (7, 1)


def test_a_near_copy_of_a_guard_is_not_trained_on(tmp_path):
    rows = [row | {"id": str(number), "split": "train"} for number, row in enumerate(requests(8))]
    write_project(tmp_path, rows, gate={"guards": ["guard.jsonl"]})
    write_rows(tmp_path / "guard.jsonl", [{"prompt": f"Hi, {rows[3]['prompt']}", "reference": rows[3]["reference"]}])
    with Project(tmp_path, quiet=True) as project:
        assert [task.id for task in project.tasks("train")] == list("0124567")
