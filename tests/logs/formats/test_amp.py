import pytest


def thread(*messages):
    chats = [{"role": role, "content": list(blocks)} for role, *blocks in messages]
    return {"v": 7, "id": "T-1", "messages": chats}


def text(words):
    return {"type": "text", "text": words}


def with_run(run):
    call = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"cmd": "make"}, "complete": True}
    result = {"type": "tool_result", "toolUseID": "toolu_1", "run": run}
    return thread(("user", text("Build it")), ("assistant", call), ("user", result), ("assistant", text("Done")))


@pytest.mark.parametrize(
    ("run", "result"),
    [
        ({"status": "done", "result": "built"}, "built"),
        ({"status": "done", "result": ["a.c", "b.c"]}, "a.c\nb.c"),
        ({"status": "done", "result": {"output": "built", "exitCode": 0}}, "built"),
        ({"status": "done", "result": {"output": "no rule", "exitCode": 2}}, "no rule\nExit code: 2"),
        ({"status": "done", "result": {"absolutePath": "/a.c", "content": "1: int x;"}}, "1: int x;"),
        ({"status": "done", "result": {"found": 2, "more": False}}, '{"found":2,"more":false}'),
        ({"status": "error", "error": {"message": "no shell"}}, "error: no shell"),
        ({"status": "rejected-by-user", "reason": "not now"}, "rejected-by-user: not now"),
        ({"status": "cancelled"}, "cancelled"),
    ],
)
def test_a_result_is_what_its_run_gave(read, run, result):
    [conversation] = read([with_run(run)])
    _, call, answer, _ = conversation.messages
    assert (answer.role, answer.text, answer.call_id) == ("tool", result, call.tool_calls[0].id)


def test_a_run_that_has_not_ended_gives_no_result(read):
    [conversation] = read([with_run({"status": "in-progress"})])
    assert "tool" not in [message.role for message in conversation.messages]


def test_what_amp_adds_is_the_environments(said):
    summary = {"type": "summary", "summary": {"type": "message", "summary": "So far: a build."}}
    shell = {"type": "manual_bash_invocation", "args": {"cmd": "ls"}, "toolRun": {"status": "done", "result": "a.c"}}
    record = thread(("info", summary, shell), ("user", text("Go on")), ("assistant", text("Done")))
    assert said([record]) == [
        [("environment", "So far: a build."), ("environment", "$ ls\na.c"), ("human", "Go on"), ("agent", "Done")]
    ]
