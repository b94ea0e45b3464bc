"""Every format, written from drawn conversations: whole, and with one value or some bytes damaged."""

import json
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.core.progress import Progress
from etude.logs.conversation import Roles
from etude.logs.export import export
from etude.logs.formats import FORMATS
from etude.logs.records import Piece, read_piece
from etude.logs.settings import ReadSettings, WriteSettings
from etude.logs.summary import Tally
from tests.log_files import chat, read_lines, write_lines

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

TOOLS = [{"name": "f", "description": "Finds.", "parameters": {"type": "object"}}]


def chats(ask, arguments, result, reply):
    call = {"id": "c", "function": {"name": "f", "arguments": json.dumps(arguments)}}
    return [
        {"role": "user", "content": ask},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        {"role": "assistant", "content": reply},
    ]


def blocks(ask, arguments, result, reply):
    return [
        {"role": "user", "content": ask},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}]},
        {"role": "assistant", "content": [{"type": "text", "text": reply}]},
    ]


def amp(ask, arguments, result, reply):
    messages = blocks(ask, arguments, result, reply)
    messages[2]["content"] = [{"type": "tool_result", "toolUseID": "c", "run": {"status": "done", "result": result}}]
    return [{"v": 1, "id": "T-1", "messages": messages}]


def sharegpt(ask, arguments, result, reply):
    call = json.dumps({"name": "f", "arguments": arguments})
    turns = {"human": ask, "function_call": call, "observation": result, "gpt": reply}
    return [{"conversations": [{"from": name, "value": text} for name, text in turns.items()], "tools": TOOLS}]


def atif(ask, arguments, result, reply):
    call = {"tool_call_id": "c", "function_name": "f", "arguments": arguments}
    seen = {"results": [{"source_call_id": "c", "content": result}]}
    acted = {"source": "agent", "tool_calls": [call], "observation": seen}
    steps = [{"source": "user", "message": ask}, acted, {"source": "agent", "message": reply}]
    return [{"schema_version": "ATIF-v1.2", "session_id": "s", "agent": {"tool_definitions": TOOLS}, "steps": steps}]


def claude_code(*exchange):
    return [
        {"type": one["role"], "sessionId": "s", "uuid": f"u{n}", "parentUuid": f"u{n - 1}", "message": one | {"id": n}}
        for n, one in enumerate(blocks(*exchange))
    ]


def codex(ask, arguments, result, reply):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ask}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": "c", "output": result},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]},
    ]
    return [
        {"type": "session_meta", "payload": {"id": "s"}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": ask}},
        *({"type": "response_item", "payload": item} for item in items),
    ]


def gemini(ask, arguments, result, reply):
    answer = {"functionResponse": {"id": "c", "name": "f", "response": {"output": result}}}
    call = {"id": "c", "name": "f", "args": arguments, "status": "success", "result": [answer]}
    entries = [
        {"type": "user", "content": [{"text": ask}]},
        {"type": "gemini", "content": "", "thoughts": [{"subject": "", "description": "Hm."}], "toolCalls": [call]},
        {"type": "user", "content": [answer]},
        {"type": "gemini", "content": reply},
        {"type": "info", "content": "Saved."},
    ]
    lines = [entry | {"id": str(n), "timestamp": "t"} for n, entry in enumerate(entries)]
    return [{"sessionId": "s", "projectHash": "p"}, *lines, {"$patch": {"removeIds": ["4"]}}, {"$rewindTo": "4"}]


def opencode(ask, arguments, result, reply):
    state = {"status": "completed", "input": arguments, "output": result}
    said = [
        ("user", {"type": "text", "text": ask}),
        ("assistant", {"type": "tool", "callID": "c", "tool": "f", "state": state}),
        ("assistant", {"type": "text", "text": reply}),
    ]
    return [{"info": {"id": "ses_1"}, "messages": [{"info": {"role": role}, "parts": [part]} for role, part in said]}]


def cursor(ask, arguments, result, reply):
    call = {"fToolCall": {"args": arguments, "result": {"success": {"content": result}}}}
    events = [
        {"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": ask}]}},
        {"type": "tool_call", "subtype": "completed", "call_id": "c", "tool_call": call},
        {"type": "assistant", "message": {"role": "assistant", "content": [{"type": "text", "text": reply}]}},
    ]
    return [event | {"session_id": "s"} for event in events]


def otel(*exchange):
    def span(sent, reply):
        attributes = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [reply]}
        return {
            "name": "chat",
            "trace_id": "t",
            "span_id": len(sent),
            "start_time": len(sent),
            "attributes": attributes,
        }

    messages = chats(*exchange)
    return [span(messages[:1], messages[1]), span(messages[:3], messages[3])]


def telegram(ask, _arguments, _result, reply):
    said = {"Mira": ask, "Bot": [{"type": "bold", "text": reply}]}
    return [{"messages": [{"type": "message", "from": name, "date": 1, "text": text} for name, text in said.items()]}]


def direction(ask, _arguments, _result, reply):
    return [{"direction": way, "chat_id": 1, "ts": 1, "text": text} for way, text in (("in", ask), ("out", reply))]


WRITERS = {
    "sharegpt": sharegpt,
    "atif": atif,
    "telegram": telegram,
    "swe_agent": lambda *exchange: [{"history": chats(*exchange), "info": {}}],
    "amp": amp,
    "anthropic": lambda *exchange: [{"messages": blocks(*exchange), "tools": TOOLS, "reward": 1}],
    "openai": lambda *exchange: [{"messages": chats(*exchange), "tools": TOOLS, "reward": 1, "task_id": 1}],
    "claude_code": claude_code,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "cursor": cursor,
    "otel": otel,
    "direction": direction,
    "messages": chats,
    "doc": lambda *exchange: [{"doc": exchange[-1]}],
}
TURNS = {"telegram": (0, 3), "direction": (0, 3), "doc": (3,)}
LAYOUTS = {
    "lines": lambda records: "\n".join(json.dumps(one, ensure_ascii=False) for one in records),
    "Windows": lambda records: "\ufeff" + "".join(json.dumps(one) + "\r\n" for one in records),
    "array": json.dumps,
    "indented array": lambda records: json.dumps(records, indent=1, ensure_ascii=False),
    "documents": lambda records: "\n".join(json.dumps(one, indent="\t") for one in records),
}
every_format = pytest.mark.parametrize("name", [kind.name for kind in FORMATS])

TEXT = st.text(max_size=8).map("a{}z".format)
ARGUMENTS = st.dictionaries(st.text(max_size=3), st.integers(-9, 9) | st.lists(st.text(max_size=3)), max_size=2)
EXCHANGE = ("Find it.", {"q": 1}, "Shelf 3.", "On 3.")
ODD = [None, True, -1, 10**30, float("nan"), "", "\ud800", "[1]", [], [None], [{}], {}, {"type": 1}, {"text": []}]
ODD += [json.loads('{"a":' * depth + "1" + "}" * depth) for depth in (252, 300)]


def read(path):
    tally = Tally()
    return list(read_piece(Piece(path, 0), "log", Roles({"Bot": "agent"}), tally)), tally


def damaged(value):
    """Each copy of the value with one part of it, at any depth, left out or replaced by an odd one."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield {name: kept for name, kept in value.items() if name != key}
            yield from (value | {key: other} for other in chain(ODD, damaged(part)))
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield value[:index] + value[index + 1 :]
            yield from ([*value[:index], other, *value[index + 1 :]] for other in chain(ODD, damaged(part)))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("logs") / "log.json"


@every_format
@seeded
@given(st.tuples(TEXT, ARGUMENTS, TEXT, TEXT), st.sampled_from(list(LAYOUTS)))
def test_a_conversation_is_read_as_it_was_written(log, name, exchange, layout):
    log.write_bytes(LAYOUTS[layout](WRITERS[name](*exchange)).encode())
    [found], tally = read(log)
    turns = list(zip(("human", "agent", "environment", "agent"), exchange, strict=True))
    said = [(one.speaker, one.text or one.tool_calls[0].parsed_arguments()) for one in found.messages]
    assert said == [turns[index] for index in TURNS.get(name, range(4))]
    assert (tally.formats, tally.skipped) == ({name: 1}, {})


@pytest.mark.slow
@every_format
@pytest.mark.parametrize("form", ["text", "sft"])
def test_an_odd_value_anywhere_costs_no_other_conversation(tmp_path, name, form):
    files = [
        write_lines(tmp_path / f"{number}.jsonl", [*records, chat(f"Is {number} sound?", "Yes.")])
        for number, records in enumerate(damaged(WRITERS[name](*EXCHANGE)))
    ]
    reading = ReadSettings(roles={"Bot": "agent"}, near=None, jobs=1)
    export(files, tmp_path / "out", reading, WriteSettings(format=form, dev=0), Progress())
    assert sum("sound?" in str(row) for row in read_lines(tmp_path / "out/train.jsonl")) == len(files)


@every_format
@seeded
@given(st.sampled_from(list(LAYOUTS)), st.integers(0, 999), st.integers(0, 999), st.binary(max_size=3))
def test_a_file_with_damaged_bytes_is_read_or_reported(log, name, layout, start, length, noise):
    whole = LAYOUTS[layout](WRITERS[name](*EXCHANGE)).encode()
    start = 5 + start % (len(whole) - 5)
    log.write_bytes(whole[:start] + noise + whole[start + length :])
    assert read(log)[1].accounted
