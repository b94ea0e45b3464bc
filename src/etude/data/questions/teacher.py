"""The teacher that writes questions: its prompts, its replies, and the journal that keeps them.

Examples are earlier turns, which small models follow best.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.sampling import Decoding, Model
from etude.envs.answer.words import mentions, tokens
from etude.files.writing import make_folder
from etude.models.spending import tokens_in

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
class _Entry:
    reply: str
    tokens: int


class Teacher:
    """Resuming is running again, with the journal answering what it can."""

    def __init__(self, model: Model, journal: Path, max_tokens: int) -> None:
        self.capacity = model.capacity
        self.tokens = 0
        """Those of replies from the journal too. They are estimated where the engine does not count."""
        self._model, self._journal, self._max_tokens = model, journal, max_tokens
        self._entries = _read(journal)

    def knows(self, messages: Sequence[Message], temperature: float, seed: int = 0) -> bool:
        """Whether the journal has the reply."""
        return digest(messages, Decoding(temperature, self._max_tokens), seed) in self._entries

    async def reply(self, messages: Sequence[Message], temperature: float, seed: int = 0) -> str:
        """Empty if it was cut off. Raises as `Model.sample` does."""
        decoding = Decoding(temperature, self._max_tokens)
        if (key := digest(messages, decoding, seed)) not in self._entries:
            [made] = await self._model.sample(messages, (), decoding, [seed])
            used = (made.prompt_tokens or tokens_in(messages)) + (made.completion_tokens or tokens_in([made.message]))
            self._entries[key] = _Entry("" if made.cut_off else made.message.answer, used)
            with self._journal.open("a", encoding="utf-8") as file:
                # The line break comes first, so that it ends a line which a crash left unfinished.
                file.write("\n" + json.dumps({"key": key} | asdict(self._entries[key])))
        self.tokens += self._entries[key].tokens
        return self._entries[key].reply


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


def _read(journal: Path) -> dict[str, _Entry]:
    make_folder(journal.parent)
    journal.touch()
    entries = {}
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            entries[entry["key"]] = _Entry(entry["reply"], entry["tokens"])
    return entries


def _shown(passages: Sequence[str]) -> list[str]:
    return [f"Passage: {passage}" for passage in passages]
