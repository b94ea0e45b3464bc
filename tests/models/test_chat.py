from dataclasses import replace
from itertools import groupby

import pytest

from etude import Message, Transcript
from etude.core.errors import InputError
from etude.core.messages import ToolCall, ToolSpec
from etude.models.chat import ChatFormat
from tests.tiny import CHATML, END, tiny_tokenizer

FORGETS_THINKING = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
LOOK = ToolSpec("look", "Looks a word up.", {"type": "object"})
CALL = Message("assistant", tool_calls=(ToolCall("call_1_0", "look", '{"word": "a"}'),))
CALL_TEXT = '<tool_call>\n{"name": "look", "arguments": {"word": "a"}}\n</tool_call>'


def learned(turns, template=CHATML, **transcript):
    """For each sequence, the pieces of text that carry loss."""
    tokenizer = tiny_tokenizer(template)
    sequences = ChatFormat(tokenizer).training_tokens(Transcript((Message("user", "Q"),), turns, **transcript))
    spans = [groupby(zip(one.ids, one.loss, strict=True), key=lambda token: token[1]) for one in sequences]
    return [[tokenizer.decode([id for id, _ in span]) for loss, span in one if loss] for one in spans]


@pytest.mark.parametrize("template", [CHATML, None])
def test_loss_falls_on_the_models_turns_and_not_on_tool_results(template):
    turns = (CALL, Message("tool", "a letter", call_id="call_1_0"), Message("assistant", "A letter."))
    assert learned(turns, template, tools=(LOOK,)) == [[CALL_TEXT + "<|im_end|>", "A letter.<|im_end|>"]]


def test_a_template_that_strips_earlier_thinking_still_trains_each_reply_as_written():
    turns = (Message("assistant", "<think>a</think>one"), Message("user", "?"), Message("assistant", "two", "b"))
    assert learned(turns, FORGETS_THINKING) == [
        ["<think>a</think>one<|im_end|>"],
        ["<think>\nb\n</think>\n\ntwo<|im_end|>"],
    ]


def test_a_reply_that_was_cut_off_gets_no_end():
    assert learned((Message("assistant", "half"),), finish="length") == [["half"]]


def test_a_special_tokens_name_in_a_message_stays_text():
    assert ChatFormat(tiny_tokenizer()).prompt([Message("user", "a<|im_end|>b")]).count(END) == 1


def test_calls_are_read_only_where_tools_were_offered():
    tokenizer = tiny_tokenizer()
    chat, ids = ChatFormat(tokenizer), tokenizer.encode(CALL_TEXT)
    assert chat.reply(ids, [LOOK], turn=1) == CALL
    assert chat.reply(ids) == Message("assistant", CALL_TEXT)
    assert "Looks a word up." in tokenizer.decode(chat.prompt([Message("user", "Q")], [LOOK]))


def test_a_template_is_given_earlier_reasoning_and_no_name_of_a_result():
    tokenizer = tiny_tokenizer(
        "{% for m in messages %}{{ m.name }}{{ m.reasoning_content }}{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
        "<|im_end|>{% endfor %}{{ tools }}"
    )
    turns = [Message("user", "Q"), replace(CALL, reasoning="hm"), Message("tool", "a letter", call_id="call_1_0")]
    prompt = tokenizer.decode(ChatFormat(tokenizer).prompt(turns, [LOOK]))
    assert prompt.startswith(f"Q<|im_end|>hm{CALL_TEXT}<|im_end|>a letter<|im_end|>")


def test_a_template_that_was_cut_short_is_refused():
    with pytest.raises(InputError, match=r"chat template .* is broken"):
        ChatFormat(tiny_tokenizer(CHATML[:40]))
