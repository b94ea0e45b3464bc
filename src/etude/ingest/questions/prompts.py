"""What the teacher is asked, and reading its question. Examples are earlier turns, which small models follow best."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from etude.core.messages import Message
from etude.envs.answer.words import mentions, tokens

_WRITE = (
    "Write one question that {needs}, and its answer. The question names its subject, since its reader has no passage. "
    "The answer is a few words copied from the text. Use the text's language. "
    "Reply with two lines: Question: and Answer:"
)
_BRIDGE = "The Tarn Bridge was designed by Edda Morvik and opened in 1931. It carries the coast road."
_ENGINEER = "Edda Morvik grew up in Halden and studied engineering in Zurich."
_LOOKUP = (
    Message("system", _WRITE.format(needs="the passage answers")),
    Message("user", f"Passage: {_BRIDGE}"),
    Message("assistant", "Question: When did the Tarn Bridge open?\nAnswer: 1931"),
)
_MULTI_HOP = (
    Message("system", _WRITE.format(needs="takes a fact from each of the two passages")),
    Message("user", f"Passage: {_BRIDGE}\n\nPassage: {_ENGINEER}"),
    Message("assistant", "Question: Where did the designer of the Tarn Bridge grow up?\nAnswer: Halden"),
)
_ANSWER = (
    Message("system", "Answer the question in a few words. Use the passages, if there are any."),
    Message("user", f"Passage: {_BRIDGE}\n\nQuestion: Who designed the Tarn Bridge?"),
    Message("assistant", "Edda Morvik"),
)

_LINES = re.compile(r"^[^\w\n]*question[* ]*:[*\s]*+(.+)\n\W*+answer[* ]*:[*\s]*(.+)", re.IGNORECASE | re.MULTILINE)
_QUESTION_MARK = re.compile("\\W*[?;\u037e\u061f\uff1fか]")  # Greek, Arabic, Chinese and Japanese too
_POINTS_AT_TEXT = re.compile(r"\b(the|this|these|both|two|first|second) (passage|text|excerpt)s?\b", re.IGNORECASE)
_LONGEST_QUESTION, _LONGEST_ANSWER = 100, 30  # words


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    answer: str


def writing_prompt(passages: Sequence[str]) -> list[Message]:
    return [*(_LOOKUP if len(passages) == 1 else _MULTI_HOP), Message("user", "\n\n".join(_shown(passages)))]


def answering_prompt(passages: Sequence[str], question: str) -> list[Message]:
    return [*_ANSWER, Message("user", "\n\n".join([*_shown(passages), f"Question: {question}"]))]


def read_question(reply: str) -> Question | None:
    """None unless it is a question that stands alone, with a short answer that it does not give away."""
    if not (lines := _LINES.search(reply)):
        return None
    text, answer = (line.strip("* \t\r") for line in lines.groups())
    sized = 2 < len(tokens(text)) <= _LONGEST_QUESTION and 0 < len(tokens(answer)) <= _LONGEST_ANSWER
    if not sized or not _QUESTION_MARK.match(text[::-1]) or _POINTS_AT_TEXT.search(text):
        return None
    return None if mentions(answer.rstrip("."), text) else Question(text, answer)


def _shown(passages: Sequence[str]) -> list[str]:
    return [f"Passage: {passage}" for passage in passages]
