import json
import re
from itertools import permutations, product
from pathlib import Path

import pytest

from etude import Message, Transcript
from etude.core.messages import ToolCall
from etude.envs.call.environment import CallEnvironment
from etude.envs.call.tools import read_tools
from etude.evaluate.check import check_task
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.calling import DIM, LOCK, call, tags, tool
from tests.projects import etude, read_jsonl

ENVIRONMENT = CallEnvironment()
HALL = call("lamp.dim", room="hall", level=3)
BACK = call("lock", door="back")


@pytest.fixture
def verdict(make_task, grade):
    def verdict(reference, reply, tools=(DIM, LOCK)):
        return grade(ENVIRONMENT, make_task(reference, tools=list(tools)), reply)

    return verdict


@pytest.mark.parametrize(
    ("schema", "allowed", "right", "wrong"),
    [
        ("string", ["St. Ives, UK", "Porthia"], ["st ives uk", "PORTHIA"], ["St. Ives", "", None, ["Porthia"]]),
        ("string", ["it's"], ['IT"S'], ["its"]),
        ("string", ["-1.5"], [" -1.5"], ["1.5", "-15", -1.5]),
        ("string", ["50.2, -5.5"], ["50.2,-5.5"], ["50.2, 5.5"]),
        ("string", ["2031-04-09"], ["2031/04/09", "20310409"], ["2031-09-04"]),
        ("string", ["*"], ["*"], ["/", ""]),
        ("string", ["1,001.5 kg"], ["1001.5kg."], ["10015 kg", "100.15 kg"]),
        ("string", ["-5 C"], ["-5c"], ["5 C"]),
        ("string", ["COVID-19 on 9.4.2031"], ["covid 19 on 9/4/2031"], []),
        ("string", ["x^2"], ["x**2", "X ^ 2"], ["x*2", "x/2", "x-2", "x2"]),
        ("string", ["3*x**2 + 0.5*x - 1"], ["3x^2+0.5x-1"], ["3x^2+0.5x*1", "3/x^2+0.5x-1", "3x^2+05x-1"]),
        ("string", ["2*3"], ["2 * 3"], ["23"]),
        ("string", ["", "oak"], ["", "Oak"], ["ash", None]),
        ("integer", [1], [1], [1.0, "1", True, 2]),
        ("float", [2.0], [2, 2.0], [2.0001, "2"]),
        ("boolean", [False], [False], [0, "false", None]),
        ("string", [None, "x"], [None], ["null"]),
        ("integer", ["row_count"], ["row_count"], [0]),
        ("any", ["Pine"], ["pine"], [1]),
        ("tuple", [[1.0, 2.5]], [[1, 2.5]], [[2.5, 1], [1], [1, 2.5, 3]]),
        ({"type": "array", "items": {"type": "integer"}}, [[1, 2], ""], [[1, 2], []], [[1.0, 2.0], 1]),
        ("array", [["New Quay", "Looe"]], [["newquay", "LOOE"]], [["Looe", "New Quay"]]),
        (
            "dict",
            [{"low": [1, 2], "unit": ["", "m"]}],
            [{"low": 2}, {"unit": "M", "low": 1}],
            [{}, {"low": 3}, {"low": [1, 2]}, {"low": 1, "high": 2}],
        ),
        ("array", [[{"a": [1]}, {"a": [[2]]}]], [[{"a": 1}, {"a": [2]}]], [[{"a": [2]}, {"a": 1}], [{"a": 1}]]),
    ],
)
def test_values(verdict, schema, allowed, right, wrong):
    def outcome(value):
        return verdict([{"f": {"x": allowed}}], tags(call("f", x=value)), [tool("f", x=schema)]).outcome

    assert [outcome(value) for value in right + wrong] == ["pass"] * len(right) + ["fail"] * len(wrong)


@pytest.mark.parametrize(
    ("reference", "arguments", "passes"),
    [
        (HALL, {"fade": 0.5}, True),
        (HALL, {"fade": 2}, False),
        (HALL, {"colour": "red"}, False),
        (call("lamp.dim", room="hall", level=3, fade=0.5), {}, True),
        (call("lamp.dim", room="hall", level=3, fade=None), {}, True),
        (call("lamp.dim", room="hall", level=3, fade=2), {}, False),
        ({"lamp.dim": {"room": ["hall"], "level": [3], "fade": [2, ""]}}, {}, True),
        ({"lamp.dim": {"room": ["hall"], "level": [3], "fade": [0.5]}}, {}, False),
        ({"lamp.dim": {"room": ["hall"], "level": [3]}}, {"fade": 0.5}, False),
    ],
)
def test_optional_and_unknown_arguments(verdict, reference, arguments, passes):
    reply = tags(call("lamp_dim", room="hall", level=3, **arguments))
    assert (verdict([reference], reply).outcome == "pass") == passes


def test_what_the_schema_requires_cannot_be_left_out(verdict):
    assert verdict([{"lock": {"door": ["", "back"]}}], tags(call("lock"))).feedback == "lock needs the argument 'door'."


def test_parallel_calls_are_paired_in_any_order_even_where_the_first_fit_is_the_wrong_one(verdict):
    reference = [{"lock": {"door": ["back", "front"]}}, {"lock": {"door": ["back"]}}, HALL]
    for calls in permutations([BACK, call("lock", door="front"), HALL]):
        assert verdict(reference, tags(*calls)).outcome == "pass"
    assert verdict(reference, tags(*[call("lock", door="front")] * 2, HALL)).outcome == "fail"


@pytest.mark.parametrize(
    ("reference", "reply", "cause", "score"),
    [
        ([HALL], f"<think>{tags(BACK)}</think>Dimming.{tags(HALL)}", None, 1),
        ([HALL], tags(call("lamp.dim", room="hall", level=4)), "wrong", 2 / 3),
        ([HALL], tags(call("lamp.dim")), "wrong", 1 / 3),
        ([HALL], tags(HALL | {"name": "Lamp.dim"}), "wrong", 0),
        ([HALL], tags(HALL, HALL), "wrong", 1 / 2),
        ([HALL, BACK], tags(BACK), "wrong", 1 / 2),
        ([HALL], "I cannot do that.", "wrong", 0),
        ([HALL], json.dumps(HALL), "format", 0),
        ([HALL], '<tool_call>{"name": "lock", "arguments": {door}}</tool_call>', "format", 0),
        ([], "The lock tool (sadly) cannot tell the time.", None, 1),
        ([], "<think>No tool fits.</think> ", "format", 0),
        ([], '[lock(door="back")]', "format", 0),
        ([], f"No tool fits. {tags(BACK)}", "wrong", 0),
        pytest.param([], "x" * 1_000_001, "guard", 0, id="too long"),
    ],
)
def test_causes_and_scores(verdict, reference, reply, cause, score):
    found = verdict(reference, reply)
    assert (found.cause, found.score) == (cause, pytest.approx(score))


def test_native_calls_are_graded_like_tags(make_task):
    task = make_task([BACK], tools=[LOCK])
    turns = [Message("assistant", tool_calls=(ToolCall("1", "lock", text),)) for text in ('{"door":"back"}', "{", "")]
    causes = [ENVIRONMENT.grade(task, Transcript(task.messages, (turn,))).cause for turn in turns]
    assert causes == [None, "format", "wrong"]


@pytest.mark.parametrize("reply", [tags(call("lock", door="side")), tags(call("lock")), tags(call("x")), "No.", ""])
def test_feedback_is_the_same_whatever_the_reference(verdict, reply):
    verdicts = [verdict(reference, reply) for reference in ([], [HALL], [BACK], [BACK, HALL])]
    assert len({one.feedback for one in verdicts if one.outcome == "fail"}) == 1


@pytest.mark.parametrize(
    "reference",
    [
        [],
        json.dumps([HALL, BACK]),
        str([{"type": "function", "function": {"name": "lock", "arguments": '{"door": "back"}'}}]),
        [{"lamp.dim": {"room": ["hall", "hall zqxv"], "level": [1, 3], "fade": ["", 1.0]}}, HALL],
    ],
)
def test_the_reference_and_its_forms_pass_and_the_cheats_fail(make_task, reference):
    checked = check_task(ENVIRONMENT, make_task(reference, tools=json.dumps([DIM, LOCK])), 1)
    assert (checked.reference, checked.faults, checked.forms > 0, checked.cheats > 4) == (True, [], True, True)


@pytest.mark.parametrize(
    ("reference", "tools", "said"),
    [
        (None, [LOCK], r"no reference.*\[\] where no call is right"),
        ("lock the door", [LOCK], "must be a list of calls"),
        ([HALL], [LOCK], "calls 'lamp.dim', which is not among its tools: lock"),
        ([{"name": "lock", "arguments": "{door"}], [LOCK], "not a JSON object"),
        ([], None, 'Add a "tools" column'),
        ([], "[{broken", '"tools" must be a list'),
        ([], [{"description": "?"}], 'no "name"'),
        ([], [LOCK, tool("lock")], "two tools are named 'lock'"),
        ([], [LOCK | {"parameters": {"type": "string"}}], "must be a JSON schema"),
    ],
)
def test_a_task_that_cannot_be_graded_says_why(make_task, reference, tools, said):
    with pytest.raises(ValueError, match=said):
        ENVIRONMENT.validate(make_task(reference, tools=tools))


def test_names_are_ones_that_servers_take_and_stay_distinct():
    names = [spec.name for spec in read_tools([tool(name) for name in ("a.b", "a_b", "c.d", "c d", "é" * 70)]).values()]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    assert (len(set(names)), names[1:3]) == (5, ["a_b", "c_d"])


def test_types_become_those_of_json_schema():
    nested = {"type": "dict", "properties": {"type": {"type": "float", "required": True}, "gone": None}}
    [spec] = read_tools([tool("f", a=nested, b="tuple", c="any", d={"type": ["string", "null"]})]).values()
    assert spec.parameters["properties"] == {
        "a": {"type": "object", "properties": {"type": {"type": "number"}}},
        "b": {"type": "array", "items": {}},
        "c": {},
        "d": {"type": ["string", "null"]},
    }
    arguments = {"type": {"type": "List[List[int]]"}, "properties": {"type": "str, optional", "default": "all"}}
    [spec] = read_tools([{"name": "f", "parameters": arguments}]).values()
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "type": {"type": "array", "items": {"type": "array", "items": {"type": "integer"}}},
            "properties": {"type": "string", "default": "all"},
        },
        "required": ["type"],
    }


def spelled_out(value):
    """Every value that one of BFCL's allowed values stands for."""
    if isinstance(value, list):
        return [list(items) for items in product(*map(spelled_out, value))]
    if not isinstance(value, dict):
        return [value]
    each = [[(key, one) for option in options for one in spelled_out(option)] for key, options in value.items()]
    return [{key: one for key, one in pairs if one != ""} for pairs in product(*each)]


def changed(value):
    """The value with one of its leaves changed, for each leaf."""
    match value:
        case dict():
            return [value | {key: other} for key in value for other in changed(value[key])]
        case list():
            return [[*value[:at], other, *value[at + 1 :]] for at, one in enumerate(value) for other in changed(one)]
        case bool():
            return [not value]
    return [f"{value}q" if isinstance(value, str) else 2 * value + 977]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simple_python", "multiple", "irrelevance"])
def test_bfcl_as_published(public_data, tmp_path, grade, name):
    path = public_data / "bfcl" / f"BFCL_v4_{name}.json"
    rows = read_jsonl(path)
    assert etude(tmp_path, "init", "--from", path)["tasks"] == len(rows)
    checked = etude(tmp_path, "check")
    assert (checked["references_passed"], checked["faults"]) == (len(rows), [])
    tasks = load_tasks(TaskSettings(path=str(path), env="call"), Path())
    answers = [] if name == "irrelevance" else read_jsonl(path.parent / "possible_answer" / path.name)
    assert sum(grade(ENVIRONMENT, task, "I cannot.").outcome == "pass" for task in tasks) == len(rows) - len(answers)

    tried = {kind: [] for kind in ("allowed", "name", "value", "missing", "against its schema")}
    for task, row, answer in zip(tasks, rows, answers, strict=False):
        [[(called, allowed)]] = (one.items() for one in answer["ground_truth"])
        [required] = (set(one["parameters"]["required"]) for one in row["function"] if one["name"] == called)
        every = spelled_out(allowed)
        whole = max(every, key=len)
        needed = [key for key in whole if "" not in allowed[key]]
        names = {f"{called}x", *(one["name"] for one in row["function"])} - {called}
        replies = {
            "allowed": [(called, one) for one in every if required <= one.keys()],
            "against its schema": [(called, one) for one in every if not required <= one.keys()],
            "name": [(other, whole) for other in names],
            "value": [(called, one) for one in changed(whole) if one not in every],
            "missing": [(called, {key: whole[key] for key in whole if key != gone}) for gone in needed],
        }
        for kind, calls in replies.items():
            texts = (tags({"name": one, "arguments": arguments}) for one, arguments in calls)
            tried[kind] += [(task.id, grade(ENVIRONMENT, task, text).outcome) for text in texts]
    print(name, {kind: len(found) for kind, found in tried.items()}, dict(tried["against its schema"]))
    for kind, found in tried.items():
        assert [one for one in found if one[1] != ("pass" if kind == "allowed" else "fail")] == [], kind
        assert len(found) >= len(answers) or kind == "against its schema"
