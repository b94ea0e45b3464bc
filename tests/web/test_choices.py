import asyncio
import random

import pytest

from etude import Message
from etude.core.messages import ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.models.tool_tags import read_calls
from etude.web.choices import StreamingModel

CALL = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'


class Writer:
    """Writes its text in pieces of random length, for as long as they are wanted."""

    def __init__(self, text, seed):
        self.text, self.written, self.random = text, "", random.Random(seed)

    async def sample(self, messages, tools, decoding, seeds):
        while piece := self.text[len(self.written) :][: self.random.randint(1, 4)]:
            self.written += piece
            if not decoding.listen(piece, ""):
                break
        return [Completion(read_calls(self.written, 0) if tools else Message("assistant", self.written))]


@pytest.mark.parametrize(
    ("text", "stop", "tools", "expected"),
    [
        ("one EN two END three, and so on", ["END"], False, "one EN two "),
        ("aaab and so on", ["aab", "never"], False, "a"),
        ("it ends in E", ["END"], False, "it ends in E"),
        (f"Let me look. \n{CALL}", [], True, "Let me look."),
        (f"<think>{CALL}?</think>a < b <tool ", [], True, f"<think>{CALL}?</think>a < b <tool "),
        (CALL, [], False, CALL),
    ],
)
def test_however_a_reply_is_cut_into_pieces_they_add_up_to_its_text(text, stop, tools, expected):
    for seed in range(20):
        told, writer = [], Writer(text, seed)
        streaming = StreamingModel(writer, {"stop": stop}, lambda piece, _, told=told: told.append(piece))
        [completion] = asyncio.run(streaming.sample([], [ToolSpec("look", "", {})] * tools, Decoding(0, 99), [0]))
        assert "".join(told) == completion.message.text == expected
        assert (writer.written == text) != text.endswith("so on")
