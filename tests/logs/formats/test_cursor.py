import pytest

from etude.logs.conversation import INTERRUPTION


def text(words):
    return {"type": "text", "text": words}


def line(role, *blocks):
    return {"role": role, "message": {"content": list(blocks)}}


def event(kind, **fields):
    return {"type": kind, "session_id": "s", **fields}


def says(role, words, **fields):
    return event(role, message={"role": role, "content": [text(words)]}, **fields)


def call(id, result=None, tool="readToolCall", args=None, **fields):
    body = {"args": args or {"path": id, "toolCallId": id}} | ({"result": result} if result else {})
    subtype = "completed" if result else "started"
    return event("tool_call", subtype=subtype, call_id=id, tool_call={tool: body, "toolCallId": id}, **fields)


def ran(id, **fields):
    return [call(id, **fields), call(id, {"success": {"content": id.upper()}}, **fields)]


def test_a_transcript(read, tally):
    shell = {"type": "tool_use", "name": "Shell", "input": {"command": "make"}}
    [conversation] = read(
        [
            line("user", text("<timestamp>Monday</timestamp>\n<user_query>\nBuild it\n</user_query>")),
            line("assistant", text("Building.\n\n[REDACTED]"), shell),
            line("assistant", text("[REDACTED]")),
            {"type": "turn_ended", "status": "success"},
            line("user", text("<user_query>The background shell command has ended.</user_query>")),
            line("user", text("Again")),
            {"type": "turn_ended", "status": "error", "error": "User aborted request"},
        ]
    )
    assert [(one.speaker, one.text) for one in conversation.messages] == [
        ("environment", "<timestamp>Monday</timestamp>"),
        ("human", "Build it"),
        ("agent", "Building."),
        ("environment", "The background shell command has ended."),
        ("human", "Again"),
        ("environment", INTERRUPTION.text),
    ]
    assert conversation.messages[2].tool_calls[0].arguments == '{"command":"make"}'
    assert "not their results" in conversation.caveat
    assert (tally.formats, tally.skipped) == ({"cursor": 1}, {})


@pytest.mark.parametrize(
    "events",
    [
        [says("assistant", "Ha ha.")],
        [says("assistant", "Ha ha.", model_call_id="m", timestamp_ms=1)],
        [says("assistant", "Ha"), says("assistant", " ha.")],
        [
            says("assistant", "Ha", timestamp_ms=1),
            says("assistant", " ha.", timestamp_ms=2),
            says("assistant", "Ha ha."),
        ],
        [says("assistant", "Ha ha.", timestamp_ms=1), says("assistant", "Ha ha.", model_call_id="m", timestamp_ms=2)],
    ],
)
def test_a_text_counts_once_however_it_was_streamed(read, tally, events):
    thinking = [event("thinking", subtype="delta", text=words) for words in ("A ", "joke.")]
    opening = [
        event("system", subtype="init"),
        says("user", "Laugh"),
        *thinking,
        event("thinking", subtype="completed"),
    ]
    [conversation] = read([*opening, *events, event("result", subtype="success", result="Ha ha.")])
    assert [(one.text, one.reasoning) for one in conversation.messages] == [("Laugh", ""), ("Ha ha.", "A joke.")]
    assert (tally.formats, tally.skipped, conversation.caveat) == ({"cursor": 1}, {}, "")


@pytest.mark.parametrize(
    "events",
    [
        [*ran("a", model_call_id="1"), *ran("b", model_call_id="1"), *ran("c", model_call_id="2")],
        [ran("a")[0], ran("b")[0], ran("a")[1], ran("b")[1], *ran("c")],
    ],
)
def test_calls_are_grouped_by_reply(read, events):
    [conversation] = read([says("assistant", "Reading."), *events, says("assistant", "Done.")])
    assert [(one.text, [call.id for call in one.tool_calls] or one.call_id) for one in conversation.messages] == [
        ("Reading.", ["a", "b"]),
        ("A", "a"),
        ("B", "b"),
        ("", ["c"]),
        ("C", "c"),
        ("Done.", None),
    ]


@pytest.mark.parametrize(
    ("tool", "given", "name", "arguments"),
    [
        ("readToolCall", {"args": {"path": "a.c", "toolCallId": "c"}}, "read", {"path": "a.c"}),
        ("shellToolCall", {"args": {"command": "ls", "simpleCommands": ["ls"]}}, "shell", {"command": "ls"}),
        ("mcpToolCall", {"args": {"name": "wiki-find", "args": {"q": 1}, "toolName": "find"}}, "wiki-find", {"q": 1}),
        ("function", {"name": "find", "arguments": '{"q": 1}'}, "find", {"q": 1}),
    ],
)
def test_a_call_has_only_the_models_arguments(read, tool, given, name, arguments):
    [conversation] = read([event("tool_call", subtype="started", call_id="c", tool_call={tool: given})])
    [[made]] = [one.tool_calls for one in conversation.messages]
    assert (made.name, made.parsed_arguments()) == (name, arguments)


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"failure": {"exitCode": 2, "stdout": "cc a.c", "stderr": "no rule"}}, "cc a.c\nno rule\nExit code: 2"),
        ({"success": {"diffString": "+x", "afterFullFileContent": "x"}}, "+x"),
        ({"success": {"content": [{"text": {"text": "Found."}}, {"image": {"data": "AAAA"}}]}}, "Found.\n[image]"),
        ({"success": {"files": ["a.c"], "totalFiles": 1}}, '{"files":["a.c"],"totalFiles":1}'),
        ({"rejected": {"command": "rm a.c", "reason": ""}}, "rejected"),
        ({"error": {"errorMessage": "no such file"}}, "error: no such file"),
    ],
)
def test_a_result_is_what_its_call_gave(read, result, said):
    [conversation] = read([call("c"), call("c", result)])
    assert conversation.messages[1].text == said


def test_a_resumed_session_goes_on_and_another_begins_anew(said):
    runs = [("s", "One"), ("s", "Two"), ("t", "Three")]
    assert said([says("user", words, session_id=id) for id, words in runs]) == [
        [("human", "One"), ("human", "Two")],
        [("human", "Three")],
    ]


def test_a_prompt_with_an_image_stays_with_its_reply(said):
    prompt = says("user", "Name it")
    prompt["message"]["content"].append({"type": "image", "data": "AAAA"})
    assert said([prompt, *ran("a")]) == [[("human", "Name it\n[image]"), ("agent", ""), ("environment", "A")]]


def test_claude_codes_events_stay_its_own(read, tally):
    answer = says("assistant", "Hello")
    answer["message"]["id"] = "msg_1"
    read([event("system", subtype="init", tools=[]), says("user", "Hi", parent_tool_use_id=None)])
    read([answer])
    assert tally.formats == {"claude_code": 2}
