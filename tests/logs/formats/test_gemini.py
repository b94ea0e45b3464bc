import json

import pytest

from etude.logs.conversation import INTERRUPTION

HEADER = {"sessionId": "s", "projectHash": "p", "kind": "main"}
STOPPED = ("environment", INTERRUPTION.text)
THANKS = "Got it. Thanks for the additional context!"


def entry(id, kind, content, **fields):
    return {"id": id, "timestamp": "2026-05-01T10:00:00Z", "type": kind, "content": content, **fields}


def user(id, *parts):
    return entry(id, "user", [{"text": part} if isinstance(part, str) else part for part in parts])


def response(id, **outcome):
    return {"functionResponse": {"id": id, "name": "ls", "response": outcome}}


def calling(id, result=None, status="success"):
    call = {"id": "c", "name": "ls", "args": {"path": "."}, "status": status, "result": result}
    return entry(id, "gemini", "Looking.", thoughts=[{"subject": "Plan", "description": "List."}], toolCalls=[call])


LISTED = [user("1", "List it"), calling("2", [response("c", output="a.c")]), entry("3", "gemini", "One file.")]
TURNS = [("human", "List it"), ("agent", "Looking."), ("environment", "a.c"), ("agent", "One file.")]


def test_lines_and_a_document_read_alike(read, tally):
    ask, called, answer = LISTED
    lines = [HEADER, ask, calling("2", status="scheduled"), called, user("r", response("c", output="a.c")), answer]
    [conversation] = read([*lines, {"$set": {"lastUpdated": "now"}}])
    [whole] = read(json.dumps(HEADER | {"messages": LISTED}, indent=2).encode())
    assert conversation.messages == whole.messages
    assert [(one.speaker, one.text) for one in whole.messages] == TURNS
    _, reply, result, _ = whole.messages
    assert (reply.reasoning, reply.tool_calls[0].arguments, result.call_id) == ("**Plan** List.", '{"path":"."}', "c")
    assert (tally.formats, tally.skipped) == ({"gemini": 2}, {})


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ([response("c", error="no such folder")], "no such folder"),
        (
            [response("c", output="Read."), {"text": "int x;"}, {"inlineData": {"data": "AAAA"}}],
            "Read.\nint x;\n[file]",
        ),
        ([response("c", files=2)], '{"files":2}'),
        ("a.c", "a.c"),
    ],
)
def test_a_result_is_what_the_model_was_given(said, result, text):
    assert said([HEADER, calling("2", result)]) == [[("agent", "Looking."), ("environment", text)]]


def test_a_call_id_can_come_again(said):
    assert said([HEADER, *LISTED, calling("4", [response("c", output="b.c")])])[0][-1] == ("environment", "b.c")


def test_what_the_harness_adds_is_the_environments(said):
    files = "--- Content from referenced files ---\nint x;\n--- End of content ---"
    shell = "I ran the following shell command:\nls"
    records = [
        user("1", "<session_context>Linux</session_context>"),
        entry("2", "user", f"Explain @a.c\n{files}"),
        entry("3", "info", "An update is out."),
        user("4", shell, "And now?", "<hook_context>Be brief.</hook_context>"),
        user("5", "Please continue."),
    ]
    assert said([HEADER, *records]) == [
        [
            ("environment", "<session_context>Linux</session_context>"),
            ("human", "Explain @a.c"),
            ("environment", files),
            ("environment", shell),
            ("human", "And now?"),
            ("environment", "<hook_context>Be brief.</hook_context>"),
            ("environment", "Please continue."),
        ]
    ]


def test_a_hint_typed_while_a_tool_ran_is_a_human_turn(said):
    hint = "User steering update:\n<user_input>\nOnly C\n</user_input>\nInternal instruction: adapt."
    assert said([HEADER, *LISTED[:2], user("r", hint, response("c", output="a.c"))]) == [
        [*TURNS[:3], ("human", "Only C")]
    ]


@pytest.mark.parametrize(
    "removal", [{"$rewindTo": "4"}, {"$patch": {"removeIds": ["4", "5"]}}, {"$set": {"messages": LISTED}}]
)
def test_a_rewound_branch_is_a_conversation_of_its_own(said, removal):
    records = [HEADER, *LISTED, user("4", "Delete it"), entry("5", "gemini", "Gone."), removal, user("6", "Keep it")]
    assert said(records) == [[("human", "Delete it"), ("agent", "Gone."), STOPPED], [*TURNS, ("human", "Keep it")]]


def test_a_declined_call_stays_with_its_request(said):
    declined = calling("2", [response("c", error="Denied.")], "cancelled")
    records = [HEADER, LISTED[0], declined, entry("3", "info", "Request cancelled."), {"$rewindTo": "2"}]
    assert said(records) == [[*TURNS[:2], ("environment", "Denied."), STOPPED]]


def test_a_placeholder_is_not_the_agents(said):
    closing = entry("3", "gemini", [{"text": "[The previous response was interrupted before it completed.]"}])
    assert said([HEADER, *LISTED[:2], closing]) == [[*TURNS[:3], STOPPED]]


@pytest.mark.parametrize("as_patch", [True, False])
def test_a_summary_repeats_nothing_and_loses_nothing(said, as_patch):
    call = {"functionCall": {"id": "c", "name": "ls", "args": {"path": "."}}}
    rewritten = [
        user("s", "So far: a list."),
        entry("t", "gemini", [{"text": THANKS}]),
        user("1'", "List it"),
        entry("2'", "gemini", [{"text": "Looking."}, call]),
        user("r'", response("c", output="(shortened)")),
        entry("3'", "gemini", [{"text": "One file."}]),
    ]
    patch = [*rewritten, {"$patch": {"removeIds": ["1", "2", "3"]}}]
    again = user("4", "List it")
    sets = [{"$set": {"messages": rewritten}}, again, {"$set": {"messages": [*rewritten, again]}}]
    assert said([HEADER, *LISTED, *([*patch, again] if as_patch else sets)]) == [
        [*TURNS, ("environment", "So far: a list."), ("human", "List it")]
    ]


def test_one_dropped_reply_is_no_summary(said):
    again = [user("4", "List it"), entry("5", "gemini", "One file.")]
    assert said([HEADER, *LISTED, *again, {"$patch": {"removeIds": ["3"]}}]) == [[*TURNS, TURNS[0], TURNS[3]]]


def test_a_subagent_is_prompted_by_its_parent(read):
    main, helper = read([HEADER, *LISTED, HEADER | {"sessionId": "h", "kind": "subagent"}, *LISTED])
    assert [(one.group, one.messages[0].speaker) for one in (main, helper)] == [("s", "human"), ("h", "agent")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda history: history,
        lambda history: {"history": history, "authType": "key"},
        lambda history: {"history": [{"type": "user", "text": "List it"}], "clientHistory": history},
    ],
)
def test_a_saved_chat(read, saved):
    history = [
        {"role": "user", "parts": [{"text": "This is the Gemini CLI."}]},
        {"role": "model", "parts": [{"text": "Got it. Thanks for the context!"}]},
        {"role": "user", "parts": [{"text": "List it"}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Look"}, {"text": "ing."}]},
        {"role": "user", "parts": [response("made-later", output="a.c")]},
        {"role": "model", "parts": [{"text": "One file."}]},
    ]
    history[3]["parts"].append({"functionCall": {"name": "ls", "args": {}}})
    [conversation] = read(json.dumps(saved(history), indent=2).encode())
    opening, *rest = conversation.messages
    assert (opening.speaker, [(one.speaker, one.text) for one in rest]) == ("environment", TURNS)
    assert (rest[1].reasoning, rest[2].call_id) == ("Hm.", rest[1].tool_calls[0].id)


def test_the_list_of_typed_lines_is_one_skip(read, tally):
    assert not read([{"sessionId": "s", "messageId": n, "type": "user", "message": "Hi"} for n in range(3)])
    assert tally.skipped == {"gemini: no messages": 1}
