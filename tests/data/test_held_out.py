import pytest

from etude.core.attempts import Transcript
from etude.core.messages import Message
from etude.data.trainable import HeldOutPrompts

PROMPTS = [
    "Sort this ticket: my card was swallowed by the machine",
    "2 + 2?",
    "Mail bob@example.com",
    "北京到上海的高铁要多久",
]


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("My card was swallowed by the machine!", True),
        (f"You are a helpful bot, and here is today's work. {PROMPTS[0]}. Answer in JSON and explain why.", True),
        ("2 + 2", True),
        ("Mail <email>", True),
        ("请问北京到上海的高铁要多久呢，我明天想去开会", True),  # noqa: RUF001
        ("Sort this ticket: I forgot my PIN again today", False),
        ("What is 12 + 2?", False),
        ("the machine", False),
    ],
)
def test_a_prompt_is_known_again_inside_other_text_or_without_its_template(text, asked):
    transcript = Transcript((Message("user", text),), (Message("assistant", PROMPTS[0]),))
    assert HeldOutPrompts(PROMPTS).asked_in(transcript) is asked
