"""Asking the teacher for JSON of a given shape, and asking again with the reason when a reply will not do."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from etude.core.errors import AttemptError, EtudeError
from etude.core.hashing import derive_seed, short_id
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.settings import explain
from etude.data.questions.teacher import Teacher
from etude.models.blocking import BlockingModel
from etude.models.provider import ModelProvider
from etude.models.spending import Call, Step, tokens_in

T = TypeVar("T")

TRIES = 3

_TEMPERATURE = 0.5
_PURPOSE = "teacher"


class Reply(BaseModel):
    """The base of each shape that the teacher is asked for."""

    model_config = ConfigDict(str_strip_whitespace=True, frozen=True)


@dataclass(frozen=True, slots=True)
class Form:
    """A kind of question, and one made-up exchange that shows it: small teachers follow that, and not a description."""

    instructions: str
    request: str
    reply: dict[str, Any]

    def messages(self, request: str) -> list[Message]:
        shown = [Message("user", self.request), Message("assistant", json.dumps(self.reply))]
        return [Message("system", self.instructions), *shown, Message("user", request)]


@dataclass(frozen=True, slots=True)
class Question(Generic[T]):
    form: Form
    request: str
    read: Callable[[list[dict[str, Any]]], T]
    """Takes the JSON objects of a reply, of which there is at least one. A ValueError is told to the teacher."""


@dataclass(frozen=True, slots=True)
class Answer(Generic[T]):
    value: T | None
    """None if every reply was refused."""
    refusals: list[str]


class Asker:
    """Use it in a `with` block. The model opens on first use, and a journal answers what it was asked before."""

    def __init__(self, provider: ModelProvider, policy: Policy, journals: Path, max_tokens: int) -> None:
        model = short_id(policy, provider.request_options(policy))
        self.identity = (model, max_tokens)
        self._provider, self._policy, self._max_tokens = provider, policy, max_tokens
        self._journal = journals / f"replies-{model}.jsonl"
        self._blocking = BlockingModel(provider, policy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(self).pop("_teacher", None)
        self._blocking.close()

    def step(self, questions: int, tokens: int) -> Step:
        """What so many questions of about that length take."""
        return Step(_PURPOSE, questions, [Call(self._provider.table(self._policy), tokens, self._max_tokens, TRIES)])

    def ask(self, label: str, questions: Sequence[Question[T]], seed: int) -> list[Answer[T]]:
        """All at once. If one call fails, the others still finish, and are not made again."""
        teacher = self._teacher
        firsts = [(one.form.messages(one.request), derive_seed(seed, 0, one.request)) for one in questions]
        owed = [tokens_in(messages) for messages, first in firsts if not teacher.knows(messages, _TEMPERATURE, first)]
        steps = (lambda: [self.step(len(owed), sum(owed) // len(owed))]) if owed else None
        self._provider.forecast.begin(_PURPOSE, steps, {label: len(questions)})

        async def every(advance: Callable[[], None]) -> list[Answer[T] | BaseException]:
            room = asyncio.Semaphore(teacher.capacity)

            async def one(question: Question[T]) -> Answer[T]:
                async with room:
                    answer = await _ask(teacher, question, seed)
                advance()
                return answer

            return await asyncio.gather(*map(one, questions), return_exceptions=True)

        with self._provider.progress.bar(label, len(questions)) as advance:
            outcomes = self._blocking.run(lambda: every(advance))
        for outcome in outcomes:
            if isinstance(outcome, AttemptError):
                raise EtudeError(f"the teacher failed: {outcome}. The same command goes on from here")
            if isinstance(outcome, BaseException):
                raise outcome
        return [outcome for outcome in outcomes if isinstance(outcome, Answer)]

    @cached_property
    def _teacher(self) -> Teacher:
        return Teacher(self._blocking.model, self._journal, self._max_tokens)


async def _ask(teacher: Teacher, question: Question[T], seed: int) -> Answer[T]:
    messages, refusals = question.form.messages(question.request), list[str]()
    for number in range(TRIES):
        reply = await teacher.reply(messages, _TEMPERATURE, derive_seed(seed, number, question.request))
        try:
            return Answer(question.read(_objects(reply, question.form)), refusals)
        except ValueError as error:
            refusals.append(explain(error) if isinstance(error, ValidationError) else str(error))
        again = (
            f"That was refused: {refusals[-1]}. Reply with JSON alone, with the keys {', '.join(question.form.reply)}."
        )
        messages += [Message("assistant", reply or "..."), Message("user", again)]
    return Answer(None, refusals)


def _objects(reply: str, form: Form) -> list[dict[str, Any]]:
    if not reply:
        raise ValueError("the reply was empty, or longer than [skill] max_tokens")
    if not (found := list(_scan(reply))):
        raise ValueError("the reply holds no JSON object")
    if form.reply in found:
        raise ValueError("it repeats the earlier answer, which was about something else")
    return found


def _scan(text: str) -> Iterator[dict[str, Any]]:
    """Objects among prose and code fences, with their keys in lower case and no lone surrogate."""
    decoder, end = json.JSONDecoder(strict=False), 0
    while (start := text.find("{", end)) >= 0:
        end = start + 1
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            clean = json.dumps({key.lower(): value for key, value in found.items()}, ensure_ascii=False)
            yield json.loads(clean.encode(errors="replace"))
