from dataclasses import replace

import pytest

from etude.core.attempts import Transcript
from etude.core.conversations import calls_in, counterparts, with_call
from etude.core.messages import Message, ToolCall, ToolSpec

ASKED, TOOL = Message("user", "Where?"), ToolSpec("find", "", {})
CALLED = Message("assistant", tool_calls=(ToolCall("1", "find", '{"a":1}'),))
RESULT, ANSWER = Message("tool", "Lyon", call_id="1"), Message("assistant", "In Lyon.")
FIRST = Transcript((ASKED,), (CALLED,), (TOOL,), "stop", 10, 3)


def test_a_call_that_repeats_a_conversation_extends_it_however_the_arguments_are_spaced():
    echoed = Message("assistant", tool_calls=(ToolCall("1", "find", '{"a": 1}'),))
    [whole] = with_call([FIRST], Transcript((ASKED, echoed, RESULT), (ANSWER,), (TOOL,), "stop", 20, 4))
    assert whole == Transcript((ASKED,), (CALLED, RESULT, ANSWER), (TOOL,), "stop", 30, 7)
    calls = calls_in(Transcript((), (), conversations=(whole,)))
    assert [(len(one.prompt), one.turns) for one in calls] == [(1, (CALLED,)), (3, (ANSWER,))]


@pytest.mark.parametrize(
    ("first", "prompt", "tools"),
    [
        (FIRST, (ASKED,), (TOOL,)),
        (FIRST, (ASKED, CALLED, RESULT), ()),
        (FIRST, (Message("user", "Who?"), CALLED, RESULT), (TOOL,)),
        (FIRST, (ASKED, replace(CALLED, text="Edited."), RESULT), (TOOL,)),
        (FIRST, (ASKED, CALLED, RESULT, Message("assistant", "Planted."), ASKED), (TOOL,)),
        (replace(FIRST, turns=(replace(CALLED, reasoning="Dropped."),)), (ASKED, CALLED, RESULT), (TOOL,)),
        (replace(FIRST, finish="length"), (ASKED, CALLED, RESULT), (TOOL,)),
    ],
)
def test_any_other_call_starts_another(first, prompt, tools):
    call = Transcript(prompt, (ANSWER,), tools)
    assert with_call([first], call) == (first, call)


def test_only_conversations_that_answer_the_same_differently_are_counterparts():
    def attempt(*conversations):
        said = (Transcript((Message("user", asked),), (Message("assistant", reply),)) for asked, reply in conversations)
        return Transcript((), (), conversations=tuple(said))

    def replies(chosen, rejected):
        return [(better.reply, worse.reply) for better, worse in counterparts(chosen, rejected)]

    chosen = attempt(("at 10:01", "plan"), ("look", "good"), ("only here", "x"), ("sum", "same"))
    assert replies(chosen, attempt(("at 10:02", "plan"), ("sum", "same"), ("look", "bad"))) == [("good", "bad")]
    assert replies(chosen, attempt(("at 10:02", "guess"))) == [("plan", "guess")]
    assert replies(chosen, attempt()) == []
