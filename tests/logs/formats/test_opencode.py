import json
import sqlite3
from contextlib import closing

import pytest

from etude.files.cache import folder_digests
from etude.logs.conversation import INTERRUPTION
from tests.log_files import etude, read_lines

STOPPED = ("environment", INTERRUPTION.text)
STEP = {"type": "step-start"}
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE session (id, parent_id, revert, time_created);
CREATE TABLE message (id, session_id, time_created, data);
CREATE TABLE part (id, message_id, session_id, data);
"""


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def tool(status, **state):
    state = {"status": status, "input": {"command": "make"}, **state}
    return {"type": "tool", "callID": "c", "tool": "bash", "state": state}


def message(role, *parts, **info):
    return {"info": {"role": role, **info}, "parts": list(parts)}


def session(*messages, **info):
    return {"info": {"id": "ses_1", **info}, "messages": list(messages)}


def store(database, name, *messages, parent=None, revert=None):
    """Rows go in backwards, since only their ids and times give the order."""
    database.execute("INSERT INTO session VALUES (?, ?, ?, 1)", (name, parent, revert and json.dumps(revert)))
    for n, one in reversed(list(enumerate(messages))):
        database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", (f"{name}{n}", name, n, json.dumps(one["info"])))
        for m, part in reversed(list(enumerate(one["parts"]))):
            database.execute("INSERT INTO part VALUES (?, ?, ?, ?)", (m, f"{name}{n}", name, json.dumps(part)))
    database.commit()


@pytest.fixture
def database(tmp_path):
    (tmp_path / "data #1").mkdir()
    with closing(sqlite3.connect(tmp_path / "data #1/opencode.db")) as database:
        database.executescript(SCHEMA)
        yield database


def test_each_step_is_a_reply(read):
    first = [STEP, {"type": "reasoning", "text": "Hm."}, text("Building."), tool("completed", output="built")]
    parts = [*first, {"type": "patch", "files": ["a.c"]}, STEP, tool("error", error="no rule"), STEP, tool("running")]
    [conversation] = read([session(message("assistant", *parts))])
    assert [(one.role, one.text, one.reasoning, len(one.tool_calls), one.call_id) for one in conversation.messages] == [
        ("assistant", "Building.", "Hm.", 1, None),
        ("tool", "built", "", 0, "c"),
        ("assistant", "", "", 1, None),
        ("tool", "no rule", "", 0, "c"),
        ("assistant", "", "", 1, None),
    ]


@pytest.mark.parametrize(("kind", "warned"), [("step-finish", False), ("hologram", True)])
def test_a_new_kind_of_part_is_reported(read, kind, warned):
    [conversation] = read([session(message("assistant", text("Built"), {"type": kind}))])
    assert bool(conversation.caveat) == warned


def test_what_the_harness_adds_is_the_environments(said):
    files = [{"type": "file", "mime": mime, "url": "data:AAAA"} for mime in ("text/plain", "image/png")]
    record = session(
        message("user", text("int x;", synthetic=True), text("Explain"), *files, text("Unsent", ignored=True)),
        message("user", text("The following tool was executed by the user", synthetic=True)),
        message("assistant", tool("completed", output="built")),
        message("user", {"type": "compaction", "auto": True}),
        message("assistant", text("So far: a build."), summary=True),
        message("user", {"type": "subtask", "prompt": "Review it"}, summary={"diffs": []}),
    )
    assert said([record]) == [
        [
            ("environment", "int x;"),
            ("human", "Explain\n[file]"),
            ("environment", "$ make\nbuilt"),
            ("environment", "So far: a build."),
            ("human", "Review it"),
        ]
    ]


def test_a_stopped_reply_is_marked_and_a_failed_one_left_out(said):
    stopped = message("assistant", text("First"), error={"name": "MessageAbortedError"})
    assert said([session(stopped, message("assistant", text("Sec"), error={"name": "APIError"}))]) == [
        [("agent", "First"), STOPPED]
    ]


def test_what_was_undone_is_a_conversation_of_its_own(said):
    turns = [("user", "Build"), ("assistant", "Built"), ("user", "Delete"), ("assistant", "Gone")]
    record = session(*(message(role, text(words), id=words) for role, words in turns), revert={"messageID": "Delete"})
    assert said([record]) == [
        [("human", "Build"), ("agent", "Built")],
        [("human", "Delete"), ("agent", "Gone"), STOPPED],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("running", [True, False])
def test_the_database_is_found_and_only_read(database, tmp_path, running):
    built = [message("user", text("Build"), text("it")), message("assistant", text("Built"))]
    store(database, "ses_a", *built, message("user", text("Delete")), revert={"messageID": "ses_a2"})
    store(database, "ses_b", message("user", text("Count")), message("assistant", text("Two")), parent="ses_a")
    if not running:
        database.close()
    before = folder_digests(tmp_path / "data #1")
    read = etude("logs", "export", tmp_path / "data #1", "--format", "sft", "--dev", 0, "-o", tmp_path / "out")["read"]
    assert (read["formats"], read["human_turns"], read["skipped"]) == ({"opencode": 3}, 2, 0)
    rows = read_lines(tmp_path / "out/train.jsonl")
    assert [[one["content"] for one in row["messages"]] for row in rows] == [["Build\nit", "Built"], ["Count", "Two"]]
    after = folder_digests(tmp_path / "data #1")
    assert (after.keys(), after["opencode.db"]) == (before.keys(), before["opencode.db"])


def test_a_damaged_row_costs_its_session_alone(database, tmp_path, said, tally):
    for name in ("ses_a", "ses_b"):
        store(database, name, message("user", text(name)))
    database.executescript("UPDATE part SET data = '{' WHERE session_id = 'ses_a'")
    database.close()
    assert said((tmp_path / "data #1/opencode.db").read_bytes()) == [[("human", "ses_b")]]
    assert list(tally.places.values()) == [["log:1"]]


def test_other_stores_say_what_to_name_instead(database, tmp_path, read, tally):
    database.executescript("DROP TABLE session")
    database.close()
    assert not read((tmp_path / "data #1/opencode.db").read_bytes())
    part = text("Hi", id="prt_1", sessionID="ses_1")
    assert not read([part, {"id": "msg_1", "sessionID": "ses_1", "role": "user"}, {"sessionID": "ses_1", "part": part}])
    assert [count for reason, count in tally.skipped.items() if "`opencode export SESSION`" in reason] == [1, 3]
