import asyncio
import io

import datasets
import numpy
import pandas
import pytest

from etude import EtudeError, InputError, Project, Verdict
from etude.models.provider import ModelProvider
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, quick_learner, write_project

ROWS = [{"question": f"Name {thing}.", "most": 3, "split": "train"} for thing in ("a fruit", "one sea", "the king")]


@pytest.fixture
def server():
    with ChatServer(lambda body: "yes") as server:
        yield server


@pytest.fixture
def create(tmp_path, server):
    def create(tasks=ROWS, **options):
        usual = {"model": "scripted", "base_url": server.url, "settings": {"collect.k": 1}, "quiet": True}
        return Project.create(tmp_path, tasks=tasks, **usual | options)

    return create


def short(task, reply):
    return len(reply) <= task.fields["most"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.slow
def test_a_notebook_improves_and_predicts_inside_its_loop(tmp_path, tiny_folder):
    async def reward(task, reply):
        await asyncio.sleep(0)
        return reply == task.reference

    async def cell():
        settings = quick_learner(tiny_folder)
        model = settings.pop("model")["name"]
        with Project.create(tmp_path, tasks=questions(8, 16, 4), reward=reward, model=model, settings=settings) as made:
            return made.improve().promoted, made.eval().pass_at[1].value, made.predict([{"prompt": "dev 3?"}])

    assert asyncio.run(cell()) == (True, 1, [{"prompt": "dev 3?", "prediction": "yes"}])
    assert "Python function" in etude(tmp_path, "launch", "--yes", status=2)["error"]
    for command in (["report", tmp_path / "report.html"], ["pairs", "list"], ["policy", "show"], ["ask", "dev 3?"]):
        invoke(tmp_path, *command)


def test_the_prompt_is_the_rows_own_and_no_reference_is_made_up(create, server):
    with create(reward=short) as project:
        assert (project.collect().passed, {task.reference for task in project.tasks()}) == (3, {None})
    assert sorted(str(body["messages"]) for body in server.requests) == sorted(
        str([{"role": "user", "content": row["question"]}]) for row in ROWS
    )


def test_the_function_finds_the_answer_under_either_name(create):
    rows = [row | {"Answer": "yes"} for row in ROWS]
    with create(rows, reward=lambda task, reply: task.fields["answer"] == task.reference == reply) as project:
        assert (project.collect().passed, project.check().references_passed) == (3, 3)


@pytest.mark.parametrize(
    ("result", "outcome", "score"),
    [
        (True, "pass", None),
        (numpy.False_, "fail", None),
        (1, "pass", 1),
        (numpy.float32(0.75), "fail", 0.75),
        (Verdict.passed(score=0.5), "pass", 0.5),
        *((odd, "error", None) for odd in (None, 2, float("nan"), "yes")),
    ],
)
def test_what_the_function_returns(create, result, outcome, score):
    with create(ROWS[:1], reward=lambda task, reply: result) as project:
        [attempt] = project.attempts(project.collect().run)
    assert (attempt.outcome, attempt.verdict.score) == (outcome, score)


def test_the_same_cell_repeats_nothing_and_a_change_does_only_what_it_must(create):
    def cell(rows, most):
        exec(f"MOST = {most}\nreward = lambda task, reply: len(reply) <= MOST", names := {})
        with create(rows, reward=names["reward"]) as project:
            return project.collect()

    first, again, stricter = cell(ROWS, 3), cell(ROWS, 3), cell(ROWS, 2)
    assert (first.passed, first.model_calls, again.run, again.model_calls) == (3, 3, first.run, 0)
    assert (stricter.passed, stricter.failed, stricter.model_calls) == (0, 3, 0)
    more = cell([*ROWS, {"question": "Which star?", "split": "train"}], 3)
    assert (more.passed, more.model_calls) == (4, 1)


def test_a_global_that_changes_after_create_changes_the_grader(create):
    exec("MOST = 3\nreward = lambda task, reply: len(reply) <= MOST", names := {})
    with create(reward=names["reward"]) as project:
        assert project.collect().passed == 3
        names["MOST"] = 2
        assert project.collect().passed == 0


@pytest.mark.slow
def test_a_file_that_the_function_reads_changes_the_grader_and_no_model_is_asked_again(create, tmp_path):
    def cell(right):
        key.write_text(right)
        with create(reward=lambda task, reply: reply == key.read_text()) as project:
            return project.collect()

    key = tmp_path / "key.txt"
    first, same, other, again = cell("yes"), cell("yes"), cell("no"), cell("no")
    assert [(one.passed, one.model_calls) for one in (first, same, other, again)] == [(3, 3), (3, 0), (0, 0), (0, 0)]
    assert first.run == same.run != other.run == again.run
    with Project(tmp_path, quiet=True) as project:
        assert project._context.grader == project.run(other.run).settings["grader"]
    assert cell("yes").passed == 3


def test_a_function_whose_verdicts_vary_stays_the_same_grader(create):
    flips = io.StringIO("110" + "01" * 50)
    with create(reward=lambda task, reply: flips.read(1) == "1") as project:
        first, again = project.collect(), project.collect()
    assert (again.run, again.passed, flips.tell() > 3) == (first.run, 2, True)


@pytest.mark.slow
def test_a_librarys_object_changes_the_grader_of_another_task_file_too(create, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelProvider, "is_served", lambda *_: False)  # or each evaluation would ask anew
    key = io.StringIO("1")
    (other := tmp_path / "other.jsonl").write_text('{"question": "Why?", "most": 1}\n')
    with create(reward=lambda task, reply: key.getvalue() == "1") as project:
        assert project.eval(tasks=other).pass_at[1].value == 1
        key.write("0")
        assert project.eval(tasks=other).pass_at[1].value == 0


def test_rows_with_references_need_no_function_and_read_alike_in_any_form(create, tmp_path):
    names, texts = ["no", "yes"], [f"Is {n} odd?" for n in range(8)]
    rows = [{"text": text, "label": names[n % 2]} for n, text in enumerate(texts)]
    create(rows)
    written = files(tmp_path)
    coded = datasets.Dataset.from_dict({"text": texts, "label": [n % 2 for n in range(8)]})
    for same in (pandas.DataFrame(rows), iter(rows), coded.cast_column("label", datasets.ClassLabel(names=names))):
        create(same)
        assert files(tmp_path) == written
    assert etude(tmp_path, "eval", "--split", "all")["pass_at"]["1"]["value"] == 0.5


def test_the_command_line_predicts_and_refuses_to_grade_before_any_call(create, tmp_path, server):
    with create([*ROWS, {"question": "Why?", "most": 1, "split": "dev"}], reward=short) as project:
        (tmp_path / "replies.csv").write_text(f"task_id,reply\n{project.tasks()[0].id},yes\n")
        assert project.eval(tasks=tmp_path / "tasks.jsonl").pass_at[1].value == 0.75
    server.requests.clear()
    for command in (["improve"], ["collect"], ["eval"], ["check"], ["grade", tmp_path / "replies.csv"]):
        assert "Project.create" in etude(tmp_path, *command, status=2)["error"]
    assert server.requests == []
    assert etude(tmp_path, "predict", tmp_path / "tasks.jsonl", "--out", tmp_path / "out.csv")["errors"] == 0


def test_a_users_own_project_is_never_overwritten(create, tmp_path):
    before = files(write_project(tmp_path, questions()))
    with pytest.raises(InputError, match="already exists"):
        create(reward=short)
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", ["etude.toml", "tasks.jsonl"])
def test_an_edit_by_hand_is_never_lost(create, tmp_path, name):
    create(reward=short)
    with (tmp_path / name).open("a") as file:
        file.write("\n")
    edited = files(tmp_path)
    create(reward=short)
    with pytest.raises(InputError, match="edited by hand"):
        create(ROWS[:2], reward=lambda task, reply: True)
    assert files(tmp_path) == edited


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"reward": lambda reply: True}, "two arguments"),
        ({"reward": "short"}, "two arguments"),
        ({"tasks": []}, "no rows"),
        ({"tasks": {"question": ["a"]}}, "list of dicts"),
        ({"tasks": [*ROWS, {"question": ""}]}, "row 4: the row has no question"),
        ({"reward": None, "reference": "nothing"}, 'reference names "nothing"'),
        ({"settings": {"collect.kk": 1}}, "settings: collect.kk"),
        ({"settings": {"k": 1}}, "name the table"),
        ({"settings": {"train.processes": 2}}, "other processes"),
    ],
)
def test_a_faulty_call_leaves_the_project_as_it_was(create, tmp_path, options, error):
    create(reward=short)
    before = files(tmp_path)
    with pytest.raises(EtudeError, match=error):
        create(**{"reward": short} | options)
    assert files(tmp_path) == before
