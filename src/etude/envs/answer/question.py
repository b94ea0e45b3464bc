"""What a prompt asks, and where a reply only repeats it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from etude.envs.answer import cues
from etude.envs.answer.spans import Span

_TAIL, _LONGEST = 10_000, 300
"""The characters of a prompt that are searched for its question, and that are kept of it."""
_BY_CHANCE = 3
"""Words. A statement of no more may be in the prompt without being copied from it."""
_QUESTION_MARKS = ("?", "\uff1f")


@lru_cache(maxsize=256)
def question_in(prompt: str) -> str:
    """The sentence of a prompt that asks: the last with a question mark, or after `Question:`, or else the last."""
    tail = prompt[-_TAIL:]
    ends = [0, *(hit.end() for hit in cues.SENTENCE_END.finditer(tail)), len(tail)]
    sentences = [text for start, end in pairwise(ends) if (text := tail[start:end].strip())]
    asking = [text for text in sentences if text.endswith(_QUESTION_MARKS) or text.lower().startswith("question:")]
    return re.sub(r"(?i)^(?:question|q):\s*", "", (asking or sentences or [""])[-1])[-_LONGEST:]


def asks_with(word: str, prompt: str) -> bool:
    return f" {word} " in _bare(question_in(prompt))


def likeness(sentence: str, prompt: str) -> int:
    """How many of the question's longer words it has, by their first letters."""
    own, asked = (
        {word[:5] for word in _bare(text).split() if len(word) > 3} for text in (sentence, question_in(prompt))
    )
    return len(own & asked)


def echoes(reply: str, prompt: str, sentences: Iterable[Span]) -> list[Span]:
    """The sentences that only repeat the prompt. A single statement from it is a quotation, which can be an answer."""
    copied: dict[Span, str] = {}
    questions = False
    for start, end in sentences:
        text, asks = _bare(reply[start:end]), reply[start:end].rstrip().endswith(_QUESTION_MARKS)
        if len(text.split()) > (1 if asks else _BY_CHANCE) and text in _bare(prompt):
            copied[start, end], questions = text, questions or asks
    if len(texts := set(copied.values())) == 1 and not questions:
        return list(copied) if texts & {_bare(question_in(prompt)), _bare(prompt)} else []
    return list(copied)


@lru_cache(maxsize=256)
def _bare(text: str) -> str:
    return f" {' '.join(cues.WORD.findall(text.casefold()))} "
