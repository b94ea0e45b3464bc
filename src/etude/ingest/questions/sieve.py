"""The filters that a written question must get through, the cheapest first."""

from collections.abc import Sequence
from typing import Literal

from etude.clean.near import NearIndex
from etude.core.attempts import Transcript
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.corpus.request import Search, Searchable
from etude.envs.answer import AnswerEnvironment
from etude.envs.search.support import supports
from etude.ingest.questions.prompts import Question, answering_prompt, writing_prompt
from etude.ingest.questions.teacher import Teacher
from etude.ingest.questions.topics import Topic
from etude.models.estimate import tokens_in

Reason = Literal["malformed", "near_duplicate", "unsupported", "chunk_not_needed", "trivial"]

_SIMILAR = 0.7
_F1 = AnswerEnvironment(match="f1")


class Sieve:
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


def most_calls(topic: Topic) -> int:
    """Of a try that reaches the last filter."""
    return 2 + len(topic.passages)


def most_tokens(topic: Topic, max_tokens: int) -> int:
    """An estimate of a try that reaches the last filter, with every reply as long as it may be."""
    passages = topic.passages
    checks = [answering_prompt(shown, "") for shown in (passages, *_without_each(passages))]
    return tokens_in(writing_prompt(passages)) + max_tokens + sum(tokens_in(one) + 2 * max_tokens for one in checks)


def _without_each(passages: Sequence[str]) -> list[list[str]]:
    return [[*passages[:index], *passages[index + 1 :]] for index in range(len(passages))]
