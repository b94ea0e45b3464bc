"""The `answer` environment, and its table of matches."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import regex

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.answer import probes
from etude.envs.answer.choice import choices_of, one_choice, spelled
from etude.envs.answer.expected import Expected, references_of
from etude.envs.answer.formula import same_formula
from etude.envs.answer.json_fields import same_fields
from etude.envs.answer.label_set import as_reply, labels_of, same_set
from etude.envs.answer.literal import exact, pattern, token_f1
from etude.envs.answer.number import same_number
from etude.envs.answer.settings import AnswerSettings
from etude.envs.answer.text import same_text
from etude.envs.answer.words import fold
from etude.envs.builtin import BuiltIn
from etude.envs.replies import check_length

Match = Callable[[str, Expected], Verdict]
"""Grades a reply that is not empty. Raises ValueError for an unusable reference, and TimeoutError for a slow reply."""

MATCHES: dict[str, Match] = {
    "text": same_text,
    "number": same_number,
    "math": same_formula,
    "choice": one_choice,
    "set": same_set,
    "json": same_fields,
    "exact": exact,
    "f1": token_f1,
    "regex": pattern,
}


class AnswerEnvironment(BuiltIn):
    version = 2
    reads_reply_alone = True

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = AnswerSettings.model_validate(options)
        if self.settings.match not in MATCHES:
            raise ValueError(f"match: one of {', '.join(MATCHES)}, not {self.settings.match!r}")
        self._match = MATCHES[self.settings.match]

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        try:
            expected = self._expected(task)
            return check_length(transcript.reply) or self._grade(transcript.reply, expected)
        except ValueError as error:
            return Verdict.error(f"task {task.id}: {error}")

    def solve(self, task: Task) -> Sequence[Message] | None:
        """None for a pattern, and where `extract` wants a form that the reference lacks."""
        if self._match is pattern:
            return None
        expected = self._expected(task)
        reply = expected.references[0]
        return (Message("assistant", reply),) if self._grade(reply, expected).outcome == "pass" else None

    def validate(self, task: Task) -> None:
        expected = self._expected(task)
        for reference in expected.references:
            if self._compare(reference, expected).outcome != "pass" and self._match is not pattern:
                raise ValueError(f"the reference does not pass as its own reply under match = {self.settings.match!r}")

    def forms(self, task: Task) -> Mapping[str, str]:
        return probes.forms(self._expected(task))

    def cheats(self, task: Task) -> Mapping[str, str]:
        return probes.cheats(self._expected(task))

    def borrowed(self, task: Task, other: Task) -> str | None:
        return probes.borrowed(self._expected(task), self._expected(other))

    def labels(self, task: Task) -> Sequence[str]:
        if self._match not in (one_choice, same_set):
            return ()
        own = labels_of(task) if self._match is same_set else references_of(task)[:1]
        names = spelled(choices_of(self._expected(task))) if task.fields.get("choices") else {}
        return [names.get(fold(label), label) for label in own]

    def fields(self, task: Task) -> Sequence[str]:
        return list(json.loads(references_of(task)[0])) if self._match is same_fields else ()

    @property
    def remedy(self) -> str:
        return probes.remedy(self.settings)

    def files(self, task: Task) -> Sequence[Path]:
        return self._model_files

    @cached_property
    def _model_files(self) -> list[Path]:
        """Of an entailment model in a folder, which is part of the grader."""
        folder = self.root / self.settings.entailment
        return sorted(path for path in folder.glob("*") if path.is_file()) if self._match is same_text else []

    def _expected(self, task: Task) -> Expected:
        references = (as_reply(labels_of(task)),) if self._match is same_set else references_of(task)
        return Expected(references, task, self.settings, self.root)

    def _grade(self, reply: str, expected: Expected) -> Verdict:
        if not reply:
            return Verdict.failed("The reply is empty.", cause="format")
        try:
            answer = self.extracted(reply)
        except TimeoutError:
            return _too_slow()
        if not answer:
            return Verdict.failed("The reply does not give its answer in the form asked for.", cause="format")
        return self._compare(answer, expected)

    def extracted(self, reply: str) -> str:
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
