import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etude import InputError, Message
from etude.envs.call.environment import CallEnvironment
from etude.rollout.grading import grade_turns
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.calling import DIM, LOCK, call, tags
from tests.gating import write_rows
from tests.projects import etude
from tests.tasks.starting import draft_for

ENVIRONMENT = CallEnvironment()
OFFERED = [{"type": "function", "function": LOCK}]


def read(path, **flags):
    drafted = draft_for(path, **flags)
    assert drafted.tasks["env"] == "call"
    return load_tasks(TaskSettings(path=path.name, **drafted.tasks), path.parent), " ".join(drafted.notes)


def solved(task):
    [turn] = ENVIRONMENT.solve(task)
    return [(one.name, one.parsed_arguments()) for one in turn.tool_calls] or turn.text


def outcome(task, reply):
    return grade_turns(ENVIRONMENT, task, [Message("assistant", reply)]).outcome


def says(role, text, **more):
    return {"role": role, "content": text, **more}


def locks(door, **more):
    function = {"name": "lock", "arguments": json.dumps({"door": door})}
    return {"role": "assistant", "tool_calls": [{"id": door, "type": "function", "function": function}], **more}


def test_the_task_of_a_chat_is_its_last_decision_that_is_meant_to_be_learned(tmp_path):
    asks, done = says("user", "Lock up."), says("tool", "ok", tool_call_id="back", name="lock")
    chats = [
        [says("system", "Be brief."), asks, locks("back")],
        [says("user", "Sing."), {"role": "assistant", "content": None, "refusal": "I only lock doors."}],
        [asks, locks("back", weight=0), done, locks("front")],
        [asks, locks("back"), done, says("assistant", "It is locked.")],
        [asks, locks("back"), done, says("user", "And the shed?"), locks("barn", weight=0)],
        [asks, locks("barn", weight=0)],
        [asks, locks("back"), done, says("assistant", "Locked."), says("user", "Thanks."), says("assistant", "Bye.")],
    ]
    tasks, notes = read(write_rows(tmp_path / "t.jsonl", [{"messages": chat, "tools": OFFERED} for chat in chats]))
    back, front = ([("lock", {"door": door})] for door in ("back", "front"))
    assert [solved(task) for task in tasks] == [back, "I only lock doors.", front, back, back, "Bye."]
    assert [len(task.messages) for task in tasks] == [2, 1, 3, 1, 1, 5]
    assert (tasks[2].messages[1].tool_calls[0].id, tasks[2].messages[2].call_id) == ("back", "back")
    assert (notes.count("1 chat(s)"), "No call is right in 2 of 6" in notes) == (3, True)


@pytest.mark.parametrize(
    "chat",
    [
        [
            says("user", "Lock up."),
            says("assistant", None, function_call={"name": "lock", "arguments": '{"door": "back"}'}),
            says("function", "ok", name="lock"),
            says("assistant", None, function_call={"name": "lock", "arguments": '{"door": "front"}'}),
        ],
        [
            {"from": "human", "value": "Lock up."},
            {"from": "function_call", "value": json.dumps(call("lock", door="back"))},
            {"from": "observation", "value": "ok"},
            {"from": "gpt", "value": tags(call("lock", door="front"))},
        ],
    ],
    ids=["functions", "ShareGPT"],
)
def test_older_chats_become_those_that_servers_take(tmp_path, chat):
    [task], _ = read(write_rows(tmp_path / "t.jsonl", [{"dialogue": chat, "functions": json.dumps([LOCK])}]))
    _, called, result = ENVIRONMENT.start(task, Path()).messages
    assert (result.role, result.text, result.call_id) == ("tool", "ok", called.tool_calls[0].id)
    assert solved(task) == [("lock", {"door": "front"})]


@pytest.mark.parametrize("suffix", [".json", ".csv", ".parquet"])
def test_rows_of_a_query_tools_and_answers_under_any_names(tmp_path, suffix):
    rights = [[call("lock", door="back")], [], [call("lamp.dim", room="hall", level=2), call("lock", door="side")]]
    rows = [
        {"Wish": f"Wish {at}", "system": "Be brief.", "APIs": [DIM, LOCK], "gold": calls}
        for at, calls in enumerate(rights)
    ]
    as_text = [row | {key: json.dumps(row[key]) for key in ("APIs", "gold")} for row in rows]
    path = tmp_path / f"t{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == ".json":
        path.write_text(json.dumps(as_text))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in as_text)])
    tasks, _ = read(path)
    assert [message.text for message in tasks[1].messages] == ["Be brief.", "Wish 1"]
    outcomes = [[outcome(task, tags(*calls) or "No.") for calls in rights] for task in tasks]
    assert outcomes == [["pass" if at == row else "fail" for at in range(3)] for row in range(3)]
    assert solved(tasks[0]) == [("lock", {"door": "back"})]


def test_a_column_that_may_hold_the_answer_is_not_guessed_to_be_the_prompt(tmp_path):
    row = {"wish": "Lock up.", "plan": "Lock the back door.", "tools": [LOCK], "answers": [call("lock", door="back")]}
    path = write_rows(tmp_path / "t.jsonl", [row])
    with pytest.raises(InputError, match="has no prompt column"):
        read(path)
    [task], _ = read(path, prompt=["wish"])
    assert [message.text for message in task.messages] == ["Wish: Lock up."]


def test_files_for_other_environments_are_read_as_before(tmp_path):
    row = {"messages": [says("user", "Open?"), says("assistant", "yes")], "tools": OFFERED}
    assert "env" not in draft_for(write_rows(tmp_path / "plain.jsonl", [row])).tasks
    write_rows(tmp_path / "t.jsonl", [row | {"messages": [says("user", "?"), locks("back"), *row["messages"]]}])
    [task] = load_tasks(TaskSettings(path="t.jsonl", env="own.py:Own"), tmp_path)
    assert task.reference == "yes"


def test_a_broken_row_is_named(tmp_path):
    rows = [{"messages": [says("user", "?"), last], "tools": OFFERED} for last in (locks("back"), says("robot", "!"))]
    with pytest.raises(InputError, match=r"t\.jsonl, line 2: messages, message 2: .*'robot'"):
        read(write_rows(tmp_path / "t.jsonl", rows))


def test_init_names_a_row_whose_tools_cannot_be_offered(tmp_path):
    path = write_rows(tmp_path / "t.jsonl", [{"query": "?", "tools": [LOCK, DIM | {"name": "lock"}], "answers": []}])
    note = etude(tmp_path / "project", "init", "--from", path)["notes"][-1]
    assert ("t.jsonl, line 1" in note, "two tools are named 'lock'" in note) == (True, True)


def leaderboard(folder, kind, answered=()):
    rows = [{"id": f"{kind}_{at}", "question": [[says("user", f"Door {at}?")]], "function": [LOCK]} for at in range(3)]
    if answered:
        (folder / "possible_answer").mkdir()
        answers = [{"id": f"{kind}_{at}", "ground_truth": [{"lock": {"door": [f"d{at}"]}}]} for at in answered]
        write_rows(folder / "possible_answer" / "doors.json", answers)
    return write_rows(folder / "doors.json", rows)


def test_bfcls_answers_are_found_by_id(tmp_path):
    path = leaderboard(tmp_path, "doors", [2, 0, 1])
    assert [solved(task) for task in read(path)[0]] == [[("lock", {"door": f"d{at}"})] for at in range(3)]
    assert etude(tmp_path / "project", "init", "--from", path)["preview"][0]["text"] == "Door 0?"
    assert etude(tmp_path / "project", "check")["references_passed"] == 3


def test_bfcls_irrelevance_needs_no_answers(tmp_path):
    tasks, notes = read(leaderboard(tmp_path, "live_irrelevance"))
    assert ([task.reference for task in tasks], "No call is right in 3 of 3" in notes) == ([[], [], []], True)


@pytest.mark.parametrize(("answered", "line"), [((), 1), ((0, 2), 2)])
def test_missing_answers_are_not_taken_for_irrelevance(tmp_path, answered, line):
    with pytest.raises(InputError, match=rf"line {line}: doors_{line - 1} has no answer in .*possible_answer"):
        read(leaderboard(tmp_path, "doors", answered))
