"""Input at and past the limits of the built-in environments. A quadratic reader would take minutes over these."""

import pytest

from etude import InputError
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.builtin import MAX_REPLY
from etude.envs.loading import EnvironmentSpec, validate_tasks

DEEP = "[" * 100_000


@pytest.mark.parametrize("name", ["answer", "sql", "code", "search"])
def test_an_overlong_reply_is_refused_unread(tmp_path, make_task, grade, name):
    environment = EnvironmentSpec(name, {"corpus": "docs"} if name == "search" else {}, tmp_path).build()
    task = make_task("SELECT 1", tests="assert f()", entry_point="f")
    assert grade(environment, task, "x" * (MAX_REPLY + 1)).details == {"guard": "size"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("match", "reference", "loop", "cause"),
    [
        ("number", 4, "\\boxed{", "format"),
        ("number", 4, "11,", "wrong"),
        ("number", 4, "4 or 5 ", "format"),
        ("number", 4, "Answer: no ", "format"),
        ("math", "x+1", "\\boxed{$(", "wrong"),
        ("text", "Lima", "not Lima, ", "wrong"),
        ("text", "Lima", "Answer: ", "format"),
        ("text", "Lima", "**Lima** or Rome. ", "format"),
        ("json", {"a": 1}, '{"', "format"),
        ("f1", "Lima", "\u0301\u0316", "wrong"),
    ],
)
def test_a_reply_that_loops_is_graded(make_task, grade, match, reference, loop, cause):
    assert grade(AnswerEnvironment(match=match), make_task(reference), loop * 20_000).cause == cause


@pytest.mark.parametrize(
    ("name", "options", "reference", "fields", "message"),
    [
        ("answer", {}, "x" * 200_001, {}, "longer than 200,000"),
        ("answer", {"match": "json"}, '{"a":' + DEEP, {}, "not JSON: recursion limit"),
        ("answer", {"match": "regex"}, "(" * 5000, {}, "not a regular expression"),
        ("sql", {}, "SELECT 1", {"database": "x" * 300}, "name too long"),
        ("code", {}, None, {"entry_point": "f", "tests": "-" * 100_000 + "f()"}, "nested too deeply"),
        ("code", {}, None, {"entry_point": "f", "tests": '["", ' + DEEP}, "not Python"),
        ("repo", {"repository": "../shop"}, None, {"tests": DEEP}, "has no file"),
    ],
    ids=range(7),
)
def test_a_task_past_a_limit_is_named(tmp_path, make_task, name, options, reference, fields, message):
    for folder in ("shop", "project"):
        (tmp_path / folder).mkdir()
    environment = EnvironmentSpec(name, options, tmp_path / "project").build()
    with pytest.raises(InputError, match=f"tasks.jsonl:3: .*{message}"):
        validate_tasks(environment, [make_task(reference, root=tmp_path / "project", **fields)])
