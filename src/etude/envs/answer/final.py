"""The step that the matches share: finding a reply's final answer, or that it has none, or several.

A match says what in the reply could be an answer: its numbers, say. This chooses among those by the words around them,
never by which is right.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Generic, Literal, TypeVar

from etude.envs.answer import cues
from etude.envs.answer.cues import MASK, NEAR
from etude.envs.answer.words import Span, boxes, filled

T = TypeVar("T")
Kind = Literal["result", "fact", "label", "set", "text"]
"""Where no answer is announced: a `result` is the last one given, and a `fact` stands in the sentence that is most like
the question. A `label` must be the only one, a `set` is all that are given, and `text` is left to the match, since any
words may be another answer."""

_TAIL, _LONGEST = 10_000, 300
"""The characters of a prompt that are searched for its question, and that are kept of it."""
_BY_CHANCE = 3
"""Words. A statement of no more may be in the prompt without being copied from it."""
_QUESTION_MARKS = ("?", "\uff1f")
_SHORT = 4
"""Words. An announced answer begins within as many."""


@dataclass(frozen=True, slots=True)
class Mention(Generic[T]):
    start: int
    end: int
    value: T
    weak: bool = False
    """It gives way to any other in its sentence, as a number from the question does."""


@dataclass(frozen=True, slots=True)
class Final(Generic[T]):
    mentions: Sequence[Mention[T]]
    """None if the reply gives no answer, and more than one if it offers several."""
    sentences: Sequence[Span] = ()
    """For `text`: the part of the reply that answers. `mentions` are then all that it holds and does not deny."""

    @property
    def values(self) -> list[T]:
        return [mention.value for mention in self.mentions]


def final_answer(reply: str, prompt: str, mentions: Iterable[Mention[T]], kind: Kind) -> Final[T]:
    """`mentions` are in order, and do not overlap. Words within one are never taken for the reply's own."""
    return _Reply(reply, prompt, list(mentions), kind).final()


@lru_cache(maxsize=256)
def question_in(prompt: str) -> str:
    """The sentence of a prompt that asks: the last with a question mark, or after `Question:`, or else the last."""
    tail = prompt[-_TAIL:]
    ends = [0, *(hit.end() for hit in cues.SENTENCE_END.finditer(tail)), len(tail)]
    sentences = [text for start, end in pairwise(ends) if (text := tail[start:end].strip())]
    asking = [text for text in sentences if text.endswith(_QUESTION_MARKS) or text.lower().startswith("question:")]
    return re.sub(r"(?i)^(?:question|q):\s*", "", (asking or sentences or [""])[-1])[-_LONGEST:]


class _Reply(Generic[T]):
    def __init__(self, reply: str, prompt: str, mentions: list[Mention[T]], kind: Kind) -> None:
        self._kind, self._prompt = kind, prompt
        masked = filled(reply.replace(MASK, " ").replace("\u2019", "'"), [(m.start, m.end) for m in mentions], MASK)
        self._boxes, self._bold = boxes(masked), [hit.span(1) for hit in cues.BOLD.finditer(masked)]
        self._fenced = [hit.span(1) for hit in cues.FENCED.finditer(masked)]
        rims = [hit.span() for hit in cues.BRACE.finditer(masked)] if self._boxes else []
        self._text = cues.DECORATION.sub(lambda hit: " " * len(hit[0]), filled(masked, rims, " "))
        self._text = filled(self._text, _echoes(reply, prompt, self._split(0)), "\n")
        self._start = max((hit.end() for hit in cues.RETRACTION.finditer(self._text)), default=0)
        self._sentences = list(self._split(self._start))
        self._all = [one for one in mentions if one.start >= self._start and self._text[one.start] == MASK]
        self._starts = [one.start for one in self._all]
        self._denied = self._denials()

    def final(self) -> Final[T]:
        if self._kind == "set":
            return Final(self._listed())
        found = self._find()
        if self._kind != "text" and len(found.mentions) == 1 and self._is_left_open(found.mentions[0]):
            return Final(())
        return found

    def _is_left_open(self, mention: Mention[T]) -> bool:
        """As in `3 or more`, where what is offered beside the answer is no mention."""
        before = self._text[max(mention.start - NEAR, self._start) : mention.start]
        return bool(cues.OR_ELSE.match(self._text, mention.end) or cues.ELSE_OR.search(before))

    def _listed(self) -> list[Mention[T]]:
        """An announced list may go on in the lines after it. One with a doubt in it is no answer."""
        announced = next((span for span in self._announced() if self._within(span)), None)
        if announced:
            later = (sentence for sentence in self._sentences if sentence[0] >= announced[1])
            sentences = [announced, *takewhile(lambda sentence: not self._words(sentence), later)]
        else:
            sentences = [sentence for sentence in self._sentences if not self._is_aside(sentence)]
        listed = [one for sentence in sentences for one in self._main(sentence)]
        doubted = any(
            cues.IN_DOUBT.search(self._text, max(one.start - NEAR, self._start), one.start) for one in listed[1:]
        )
        return [] if doubted or any(map(self._is_left_open, listed)) else listed

    def _find(self) -> Final[T]:
        for span in self._stated():
            inside = self._within(span, denied_too=True)
            if self._kind == "text" and (inside or self._words(span)):
                return self._passage(span)
            if inside and self._words((span[0], inside[0].start)) <= _SHORT:
                return Final(self._with_alternatives(self._within(span)[:1], span))
        if self._kind == "text":
            return Final(self._within((self._start, len(self._text))), self._sentences)
        return Final(self._unstated())

    def _announced(self) -> list[Span]:
        """The last first."""
        text, start = self._text, self._start
        announced = [self._rest(hit.end()) for hit in cues.ANNOUNCEMENT.finditer(text, start)]
        for hit in cues.ENDORSEMENT.finditer(text, start):
            at = bisect_left(self._starts, hit.start())
            announced += [(left, hit.start()) for left in self._starts[max(at - 1, 0) : at]]
        return sorted([*announced, *(box for box in self._boxes if box[0] >= start)], reverse=True)

    def _stated(self) -> Iterator[Span]:
        """The parts that the reply itself holds up as its answer, the most binding first."""
        text, start = self._text, self._start
        yield from self._announced()
        yield from (span for span in self._fenced[::-1] if span[0] >= start and not self._words(span))
        ends = self._sentences[-1:] + self._sentences[:1]
        for left, right in ends:
            bold = [span for span in self._bold if left <= span[0] < right and self._within(span, denied_too=True)]
            if len(bold) == 1 and self._kind != "text":
                yield bold[0]
        if not self._words((start, len(text))):
            yield start, len(text)
        elif self._kind != "text" or self._words((start, len(text))) > _SHORT or "not " in text[start:].lower():
            yield from (sentence for sentence in ends if not self._words(sentence))

    def _rest(self, start: int) -> Span:
        """Of the sentence, or the next one where this has ended."""
        at = bisect_right(self._sentences, start, key=lambda sentence: sentence[1])
        for left, right in self._sentences[at : at + 2]:
            if self._words(span := (max(start, left), right)) or self._within(span, denied_too=True):
                return span
        return start, start

    def _passage(self, span: Span) -> Final[T]:
        """A long sentence after `Answer:` may be only the first of the answer, and a short one may be one of two."""
        text, (start, end) = self._text, span
        if cues.ALTERNATIVE.search(text, max(start - NEAR, self._start), start):
            start = next((left for left, right in self._sentences if right > start), start)
        if self._words(span) > 2 * _SHORT or cues.GOES_ON_IN_DOUBT.match(text, end):
            end = len(text)
        sentences = [
            (max(left, start), min(right, end)) for left, right in self._sentences if left < end and right > start
        ]
        return Final(self._within((start, end)), sentences)

    def _unstated(self) -> list[Mention[T]]:
        holding = [sentence for sentence in self._sentences if self._within(sentence)]
        holding = [sentence for sentence in holding if not self._is_aside(sentence)] or holding
        if not holding:
            return []
        if self._kind == "fact":
            holding = [max(holding[::-1], key=lambda one: _likeness(self._text[one[0] : one[1]], self._prompt))]
        if self._kind in ("result", "fact"):
            return self._with_alternatives(self._main(holding[-1])[-1:])
        named = [one for sentence in holding for one in self._main(sentence)]
        if len({one.value for one in named}) > 1:
            concluded = [hit.end() for hit in cues.CONCLUSION.finditer(self._text, *holding[-1])][-1:]
            named = (
                [one for one in named for start in concluded if one.start >= start]
                or [one for one in named if self._is_predicate(one)]
                or named
            )
        own = next(sentence for sentence in holding if named[0].start < sentence[1])
        return self._with_alternatives(named[:1], own) + named[1:]

    def _main(self, sentence: Span) -> list[Mention[T]]:
        """A sentence's mentions, without those that only explain another."""
        mentions = self._within(sentence)
        if len(mentions) > 1:
            mentions = [one for one in mentions if not one.weak] or mentions
            rest = cues.REMARK.sub(lambda hit: " " * len(hit[0]), self._text[sentence[0] : sentence[1]])
            mentions = [one for one in mentions if rest[one.start - sentence[0]] == MASK] or mentions
        return mentions

    def _is_aside(self, sentence: Span) -> bool:
        text, mentions = self._text[sentence[0] : sentence[1]], self._within(sentence)
        restates = len(mentions) > 1 and all(one.weak for one in mentions) and not cues.CONCLUSION.search(text)
        return restates or bool(cues.ASIDE.match(text))

    def _is_predicate(self, mention: Mention[T]) -> bool:
        """As `positive` is in `The review is positive.`, and not in `A positive review would say so.`"""
        ends_clause = not cues.WORD.match(self._text[mention.end : mention.end + NEAR].lstrip(" "))
        return ends_clause and bool(cues.PREDICATE.search(self._text, max(mention.start - NEAR, 0), mention.start))

    def _with_alternatives(self, chosen: list[Mention[T]], alone: Span = (0, 0)) -> list[Mention[T]]:
        """The chosen mention, if there is one, and those that the reply offers beside it."""
        if not chosen:
            return []
        at = bisect_left(self._starts, chosen[0].start)
        offered, listed = list(chosen), []
        for step in (-1, 1):
            for index in range(at + step, -1 if step < 0 else len(self._all), step):
                if (other := self._all[index]).start in self._denied:
                    break
                left, right = sorted((other, self._all[index - step]), key=lambda one: one.start)
                gap = self._text[left.end : right.start]
                stands_alone = alone[0] <= other.start < alone[1] and "(" not in gap and cues.LISTING.match(gap)
                if stands_alone or (len(gap) <= NEAR and cues.ALTERNATIVE.search(gap)):
                    offered.append(other)
                elif cues.LISTING.match(gap) and "," in gap:
                    listed.append(other)
                else:
                    break
        return offered + listed if len(offered) + len(listed) > 2 else offered

    def _denials(self) -> set[int]:
        """The starts of the mentions that the reply says are not the answer. `not A or B` denies both."""
        denied: set[int] = set()
        last: Mention[T] | None = None
        for one in self._all:
            floor = max(one.start - NEAR, last.end if last else self._start)
            shared = last and last.start in denied and self._text[last.end : one.start].strip(" ,") in ("or", "nor")
            rejection = cues.REJECTION.match(self._text, one.end, one.end + NEAR)
            if shared or cues.DENIAL.search(self._text, floor, one.start) or (rejection and not self._asks(rejection)):
                denied.add(one.start)
            last = one
        return denied

    def _asks(self, rejection: re.Match[str]) -> bool:
        """`C is wrong` answers a question that asks which is wrong."""
        word = "not" if rejection["short"] else (rejection["word"] or "").lower()
        return bool(word) and f" {word} " in _bare(question_in(self._prompt))

    def _within(self, span: Span, *, denied_too: bool = False) -> list[Mention[T]]:
        mentions = self._all[bisect_left(self._starts, span[0]) : bisect_left(self._starts, span[1])]
        return mentions if denied_too else [one for one in mentions if one.start not in self._denied]

    def _words(self, span: Span) -> int:
        """How many the span has, other than mentions. The count ends at a few dozen."""
        return len(cues.WORD.findall(self._text[span[0] : span[1]].replace(MASK, "").strip()[: 4 * NEAR]))

    def _split(self, start: int) -> Iterator[Span]:
        for end in [*(hit.end() for hit in cues.SENTENCE_END.finditer(self._text, start)), len(self._text)]:
            if MASK in (sentence := self._text[start:end]) or cues.WORD.search(sentence):
                yield start, end
            start = end


def _likeness(sentence: str, prompt: str) -> int:
    """How many of the question's longer words it has, by their first letters."""
    own, asked = (
        {word[:5] for word in _bare(text).split() if len(word) > 3} for text in (sentence, question_in(prompt))
    )
    return len(own & asked)


def _echoes(reply: str, prompt: str, sentences: Iterable[Span]) -> list[Span]:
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
