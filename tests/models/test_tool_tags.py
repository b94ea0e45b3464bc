import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.core.messages import Message, ToolCall
from etude.models.tool_tags import read_calls, write_calls

PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", '{"name":', '"arguments":', *'{}[]",:\\ \n1é', "null"]
NOISE = st.lists(st.sampled_from(PIECES)).map("".join)
ARGUMENTS = st.dictionaries(NOISE, NOISE | st.integers() | st.lists(NOISE), max_size=3)


@settings(derandomize=True, database=None)
@given(NOISE)
def test_any_text_is_read_and_one_without_calls_is_kept_as_it_is(text):
    message = read_calls(text, 0)
    assert bool(message.tool_calls) == ("<tool_call>" in Message("assistant", text).answer)
    assert message.tool_calls or message.text == text
    assert len({call.id for call in message.tool_calls}) == len(message.tool_calls)


@pytest.mark.slow
@settings(derandomize=True, database=None)
@given(st.text("ab \n").map(str.rstrip), st.lists(st.tuples(NOISE, ARGUMENTS), min_size=1, max_size=3))
def test_calls_that_are_written_are_read_back(text, calls):
    made = tuple(ToolCall("any", name, json.dumps(arguments)) for name, arguments in calls)
    message = read_calls(write_calls(Message("assistant", text, tool_calls=made)), 0)
    assert (message.text, [(call.name, call.parsed_arguments()) for call in message.tool_calls]) == (text, calls)


def test_the_spacing_between_reasoning_and_a_call_is_kept():
    text = '<think>a</think>\n\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    assert write_calls(read_calls(text, 0)) == text
