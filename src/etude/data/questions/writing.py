"""Trying topics in waves, until enough questions get through the filters, or the budget or the topics run out."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeVar, get_args

from pydantic import Field, PositiveInt

from etude.clean.duplicates import NearIndex
from etude.core.attempts import Transcript
from etude.core.errors import AttemptError, EtudeError
from etude.core.hashing import derive_seed
from etude.core.messages import Message
from etude.core.settings import Settings
from etude.core.tasks import Split, Task
from etude.corpus.chunks import Chunk, Search, Searchable, document_of
from etude.corpus.corpus import Corpus, key_queries, related
from etude.data.questions.teacher import Question, Teacher, answering_prompt, read_question, writing_prompt
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.search.grading import supports
from etude.models.spending import tokens_in

T = TypeVar("T")
R = TypeVar("R")

Reason = Literal["malformed", "near_duplicate", "unsupported", "chunk_not_needed", "trivial"]
Stop = Literal["count", "budget", "tries"]
TRIES_PER_CHUNK = 5
SHORTEST = 30
"""Characters of a chunk that is worth a question."""
TRIES_PER_QUESTION = 10
"""A teacher that needs more tries than this is not worth more tokens."""

_SIMILAR = 0.7
_F1 = AnswerEnvironment(match="f1")
_TEMPERATURE = 0.7
_LARGEST_WAVE = 64
_ERRORS_AT_THE_START = 20


class QuestionSettings(Settings):
    count: int = Field(default=500, ge=1, le=1_000_000)
    """Questions to keep."""
    budget: PositiveInt | None = None
    """The teacher's tokens, in and out, those of resumed work included."""
    multi_hop: float = Field(default=0.3, ge=0, le=1)
    """The share of tries that use two related chunks."""
    drop_trivial: bool = False
    max_tokens: PositiveInt = 128
    """For each reply of the teacher."""
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Topic:
    """What to ask about: one chunk, or two related ones of the same split."""

    chunks: tuple[Chunk, ...]
    split: Split
    seed: int

    @property
    def passages(self) -> list[str]:
        return [chunk.text for chunk in self.chunks]


@dataclass(frozen=True, slots=True)
class Kept:
    topic: Topic
    question: Question


class Writing:
    def __init__(self, corpus: Searchable, teacher: Teacher, settings: QuestionSettings) -> None:
        self.kept: list[Kept] = []
        self.dropped: dict[Reason, int] = dict.fromkeys(get_args(Reason), 0)
        self.errors: list[str] = []
        """Tries that the machinery lost. Running again makes them again."""
        self._teacher, self._settings = teacher, settings
        self._filter = _QuestionFilter(corpus, teacher, drop_trivial=settings.drop_trivial)

    @property
    def tried(self) -> int:
        return len(self.kept) + sum(self.dropped.values())

    async def run(self, topics: Iterable[Topic], on_kept: Callable[[], None], on_new: Callable[[int], None]) -> Stop:
        """`on_new` is told how many tries are still owed, before each wave that holds any which no earlier run made."""
        rest, waiting = islice(topics, TRIES_PER_QUESTION * self._settings.count), deque[Topic]()
        while owed := self._settings.count - len(self.kept):
            size = min(owed, self._teacher.capacity, _LARGEST_WAVE)
            waiting += islice(rest, max(size - len(waiting), 0))
            if not (wave := self._affordable(waiting, size)):
                break
            if new := sum(
                not self._teacher.knows(writing_prompt(one.passages), _TEMPERATURE, one.seed) for one in wave
            ):
                on_new(owed - len(wave) + new)
            for kept in await self._try(wave):
                self.kept.append(kept)
                on_kept()
            if not self.tried and len(self.errors) >= _ERRORS_AT_THE_START:
                break
        if self.errors and not self.tried:
            raise EtudeError(f"every call to the teacher failed, the last with: {self.errors[-1]}")
        return "count" if not owed else "budget" if waiting else "tries"

    def _affordable(self, waiting: deque[Topic], size: int) -> list[Topic]:
        """Takes as many as the budget can see through to their last filter."""
        wave, left = [], (self._settings.budget or float("inf")) - self._teacher.tokens
        for _ in range(min(size, len(waiting))):
            if (left := left - most_tokens(waiting[0], self._settings.max_tokens)) < 0:
                break
            wave.append(waiting.popleft())
        return wave

    async def _try(self, wave: list[Topic]) -> list[Kept]:
        new = []
        for topic, reply in await self._each(wave, self._write):
            if (question := read_question(reply)) is None:
                self.dropped["malformed"] += 1
            elif self._filter.is_repeat(question):
                self.dropped["near_duplicate"] += 1
            else:
                new.append(Kept(topic, question))
        checked = await self._each(new, lambda one: self._filter.fault(one.topic, one.question))
        for _, fault in checked:
            if fault:
                self.dropped[fault] += 1
        return [one for one, fault in checked if not fault]

    async def _write(self, topic: Topic) -> str:
        return await self._teacher.reply(writing_prompt(topic.passages), _TEMPERATURE, topic.seed)

    async def _each(self, items: list[T], call: Callable[[T], Awaitable[R]]) -> list[tuple[T, R]]:
        """All at once. An item whose call is lost is left out; an error that no call can get past is raised."""
        done = []
        for item, result in zip(items, await asyncio.gather(*map(call, items), return_exceptions=True), strict=True):
            if isinstance(result, AttemptError):
                self.errors.append(str(result))
            elif isinstance(result, BaseException):
                raise result
            else:
                done.append((item, result))
        return done


def topics(corpus: Corpus, splits: Mapping[str, Split], settings: QuestionSettings) -> Iterator[Topic]:
    """In a fixed random order, with every chunk once before any twice. `splits` has the split of each document."""
    for turn in range(TRIES_PER_CHUNK):
        for chunk in filter(_worth_asking, corpus.chunks()):
            seed, split = derive_seed(settings.seed, chunk.id, turn), splits[document_of(chunk.source)]
            partners: list[Chunk] = []
            if seed / 2**31 < settings.multi_hop:
                found = (one.chunk for one in related(corpus, chunk, key_queries(corpus, chunk)))
                partners = [one for one in found if splits[document_of(one.source)] == split and _adds_to(chunk, one)]
            yield Topic((chunk, partners[turn % len(partners)]) if partners else (chunk,), split, seed)


def most_calls(topic: Topic) -> int:
    """Of a try that reaches the last filter."""
    return 2 + len(topic.passages)


def most_tokens(topic: Topic, max_tokens: int) -> int:
    """An estimate of a try that reaches the last filter, with every reply as long as it may be."""
    passages = topic.passages
    checks = [answering_prompt(shown, "") for shown in (passages, *_without_each(passages))]
    return tokens_in(writing_prompt(passages)) + max_tokens + sum(tokens_in(one) + 2 * max_tokens for one in checks)


class _QuestionFilter:
    """The cheapest check comes first."""

    def __init__(self, corpus: Searchable, teacher: Teacher, *, drop_trivial: bool) -> None:
        self._corpus, self._teacher, self._drop_trivial = corpus, teacher, drop_trivial
        self._seen = NearIndex[str](_SIMILAR)

    def is_repeat(self, question: Question) -> bool:
        """Of any question before it, kept or not. So the result does not depend on how tries are batched."""
        if self._seen.find(question.text):
            return True
        self._seen.add(question.text, question.text)
        return False

    async def fault(self, topic: Topic, question: Question) -> Reason | None:
        passages = topic.passages
        if not supports(" ".join(passages), question.answer) or not await self._answered(passages, question):
            return "unsupported"
        for others in _without_each(passages):
            if await self._answered(others, question):
                return "chunk_not_needed"
        return "trivial" if self._drop_trivial and self._found_at_once(topic, question) else None

    async def _answered(self, passages: Sequence[str], question: Question) -> bool:
        """An answer amid other words counts: this asks what the teacher knows, not how it writes."""
        reply = Message("assistant", await self._teacher.reply(answering_prompt(passages, question.text), 0))
        verdict = _F1.grade(Task("", (), question.answer), Transcript((), (reply,)))
        return verdict.outcome == "pass" or (verdict.cause == "format" and bool(reply.text))

    def _found_at_once(self, topic: Topic, question: Question) -> bool:
        hits = self._corpus.search(Search.of(question.text, limit=len(topic.chunks))).results
        return {hit.id for hit in hits} == {chunk.id for chunk in topic.chunks}


def _worth_asking(chunk: Chunk) -> bool:
    return len(chunk.content) >= SHORTEST


def _adds_to(chunk: Chunk, other: Chunk) -> bool:
    return _worth_asking(other) and other.content != chunk.content


def _without_each(passages: Sequence[str]) -> list[list[str]]:
    return [[*passages[:index], *passages[index + 1 :]] for index in range(len(passages))]
