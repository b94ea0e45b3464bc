import pytest

from etude import Message, Transcript, Verdict
from etude.core.messages import ToolCall
from etude.envs.builtin import broke_guard
from etude.judge.rules import apply_rules

PASS, FAIL = Verdict.passed(), Verdict.failed()
DONE = Message("assistant", "Done.")


def calls(*steps):
    """From (argument, result) pairs."""
    return [
        message
        for number, (argument, result) in enumerate(steps)
        for message in (
            Message("assistant", tool_calls=(ToolCall(f"c{number}", "run", argument),)),
            Message("tool", result, call_id=f"c{number}"),
        )
    ]


def ruled(turns, verdict, finish="stop"):
    found = apply_rules(Transcript((Message("user", "Go"),), tuple(turns), finish=finish), verdict)
    return found and (found[0], found[1].value, found[1].environment_fault)


@pytest.mark.parametrize(
    ("turns", "verdict", "expected"),
    [
        ([DONE], PASS, None),
        ([DONE], FAIL, None),
        ([DONE], None, None),
        ([DONE], Verdict.error("down"), ("error", None, True)),
        ([DONE], broke_guard("read_only", "No."), ("guard", 0, False)),
        ([DONE], Verdict.failed(cause="cut_off"), ("cut_off", 0, False)),
        ([Message("assistant", "<think>hm</think> ")], None, ("empty", 0, False)),
        ([*calls(("ls", "a")), Message("assistant", "")], None, None),
        ([*calls(*[("ls", "a")] * 3), DONE], PASS, ("repeated", 0, False)),
        ([*calls(*[("ls", "a"), ("pwd", "/")] * 3), DONE], FAIL, ("repeated", 0, False)),
        ([Message("assistant", "$ ls"), Message("user", "a", speaker="environment")] * 3, None, ("repeated", 0, False)),
        ([*calls(("poll", "10%"), ("poll", "50%"), ("poll", "90%")), DONE], PASS, None),
        ([*calls(*[("test", "ok")] * 3, *((f"edit {n}", "") for n in range(4))), DONE], PASS, None),
        ([*calls(("get", "Traceback:\n  ...\nHTTP 503: Service Unavailable")), DONE], FAIL, ("outage", None, True)),
        ([*calls(("get", "Connection refused")), DONE], PASS, None),
        ([*calls(("get", "Connection refused"), ("get", "fine")), DONE], FAIL, None),
        ([*calls(("echo connection refused", "connection refused")), DONE], FAIL, None),
        ([*calls(("get", "Connection refused")), DONE], broke_guard("network", "No."), ("guard", 0, False)),
        ([Message("assistant", "Sorry: connection refused.")], FAIL, None),
    ],
)
def test_rules(turns, verdict, expected):
    assert ruled(turns, verdict) == expected


def test_a_reply_without_a_verdict_can_be_cut_off():
    assert ruled([DONE], None, finish="length") == ("cut_off", 0, False)
