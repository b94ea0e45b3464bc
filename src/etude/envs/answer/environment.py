"""The `answer` environment, and its table of matches."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import regex

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.answer.cheats import cheats
from etude.envs.answer.choice import one_choice
from etude.envs.answer.expected import Expected, accepted
from etude.envs.answer.formula import same_formula
from etude.envs.answer.json_fields import same_fields
from etude.envs.answer.number import final_number
from etude.envs.answer.settings import AnswerSettings
from etude.envs.answer.text import exact, pattern, token_f1
from etude.envs.builtin import BuiltIn
from etude.envs.replies import check_length

Match = Callable[[str, Expected], Verdict]
"""Grades a reply that is not empty. Raises ValueError for an unusable reference, and TimeoutError for a slow reply."""

MATCHES: dict[str, Match] = {
    "exact": exact,
    "f1": token_f1,
    "number": final_number,
    "math": same_formula,
    "choice": one_choice,
    "regex": pattern,
    "json": same_fields,
}


class AnswerEnvironment(BuiltIn):
    version = 1

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = AnswerSettings.model_validate(options)
        if self.settings.match not in MATCHES:
            raise ValueError(f"match: one of {', '.join(MATCHES)}, not {self.settings.match!r}")
        self._match = MATCHES[self.settings.match]

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        try:
            answers = accepted(task, self.settings)
            return check_length(transcript.reply) or self._grade(transcript.reply, answers)
        except ValueError as error:
            return Verdict.error(f"task {task.id}: {error}")

    def solve(self, task: Task) -> Sequence[Message] | None:
        """None for a pattern, and where `extract` wants a form that the reference lacks."""
        if self._match is pattern:
            return None
        answers = accepted(task, self.settings)
        reply = answers[0].reference
        return (Message("assistant", reply),) if self._grade(reply, answers).outcome == "pass" else None

    def validate(self, task: Task) -> None:
        for expected in accepted(task, self.settings):
            verdict = self._compare(expected.reference, expected)
            if verdict.outcome != "pass" and self._match is not pattern:
                raise ValueError(f"the reference does not pass as its own reply under match = {self.settings.match!r}")

    def cheats(self, task: Task) -> Mapping[str, str]:
        return cheats(accepted(task, self.settings))

    def _grade(self, reply: str, answers: Sequence[Expected]) -> Verdict:
        if not reply:
            return Verdict.failed("The reply is empty.", cause="format")
        try:
            answer = self._extract(reply)
        except TimeoutError:
            return _too_slow()
        if not answer:
            return Verdict.failed("The reply does not give its answer in the form asked for.", cause="format")
        return max((self._compare(answer, expected) for expected in answers), key=_merit)

    def _extract(self, reply: str) -> str:
        if not self.settings.extract:
            return reply
        hits = regex.finditer(self.settings.extract, reply, timeout=self.settings.timeout, concurrent=True)
        answers = [next((group for group in hit.groups() if group is not None), hit[0]).strip() for hit in hits]
        return next(filter(None, reversed(answers)), "")

    def _compare(self, answer: str, expected: Expected) -> Verdict:
        try:
            return self._match(answer, expected)
        except TimeoutError:
            return _too_slow()


def _too_slow() -> Verdict:
    return Verdict.failed("The reply takes too long to check. Give a simpler answer.", cause="timeout")


def _merit(verdict: Verdict) -> tuple[bool, bool, float]:
    """A reply that holds one accepted answer in the wrong form is not also wrong for lacking the others."""
    return verdict.outcome == "pass", verdict.cause != "wrong", sum(verdict.rewards.values())
