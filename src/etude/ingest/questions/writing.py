"""Trying topics in waves, until there are questions enough or the budget or the topics run out."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeVar, get_args

from etude.core.errors import AttemptError, EtudeError
from etude.corpus.request import Searchable
from etude.ingest.questions.prompts import Question, read_question, writing_prompt
from etude.ingest.questions.settings import QuestionSettings
from etude.ingest.questions.sieve import Reason, Sieve, most_tokens
from etude.ingest.questions.teacher import Teacher
from etude.ingest.questions.topics import Topic

T = TypeVar("T")
R = TypeVar("R")
Stop = Literal["count", "budget", "tries"]

TRIES_PER_QUESTION = 10
"""A teacher that needs more tries than this is not worth more tokens."""

_TEMPERATURE = 0.7
_LARGEST_WAVE = 64
_ERRORS_AT_THE_START = 20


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
        self._sieve = Sieve(corpus, teacher, drop_trivial=settings.drop_trivial)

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
            elif self._sieve.is_repeat(question):
                self.dropped["near_duplicate"] += 1
            else:
                new.append(Kept(topic, question))
        checked = await self._each(new, lambda one: self._sieve.fault(one.topic, one.question))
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
