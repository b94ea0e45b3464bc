"""The `answer` environment and its table of matches, with those that are too short for a file of their own.

To add a match, write one function and list it in `MATCHES`, with the replies that `etude check` tries on it.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import regex

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.core.words import label_list
from etude.envs.answer import probes
from etude.envs.answer.choice import among, choices_of, labels_of, one_choice, options_in, same_set, spelled
from etude.envs.answer.expected import NO_ANSWER, NOT_RIGHT, AnswerSettings, Expected, references_of, verdict_on
from etude.envs.answer.final import Mention, final_answer, question_in
from etude.envs.answer.formula import same_formula
from etude.envs.answer.json_fields import same_fields
from etude.envs.answer.number import is_quantity, same_number
from etude.envs.answer.phrase import same_phrase
from etude.envs.answer.terms import FILLER, NEGATIONS, key
from etude.envs.answer.words import fold, mentions, tokens
from etude.envs.builtin import BuiltIn, check_length

_POLAR = {"yes": True, "true": True, "no": False, "false": False}
_YES_OR_NO = re.compile(
    r"(?P<no>\b(?:(?:not|isn't) (?:true|correct)|false|nope|no(?! (?!(?:or|and|it|i|they|there|he|she|because)\b)\w))\b"
    r"|\A(?:incorrect|(?:absolutely|certainly|of course) not|it (?:is|does)(?: not|n't))(?=[.!,]|\Z))"
    r"|\b(?:yes|true|yeah|yep)\b|\A(?:correct|absolutely|certainly|of course|it (?:is|does))(?=[.!,]|\Z)",
    re.IGNORECASE,
)
_SAY_LESS = "Reply with the answer alone, and nothing else."
_TOO_SLOW = "The reply takes too long to check. Give a simpler answer."
_STRICTER = 'Make the pattern stricter, or set [env] match = "text" and give plain answers'
_OTHER_MATCH = (
    'Set [env] match to what the references are: "choice", "set", "number", "math", "json", or "exact" for codes'
)


@dataclass(frozen=True, slots=True)
class Match:
    """A way to grade, and the replies with which `check` tests it."""

    compare: Callable[[str, Expected], Verdict]
    """Given a reply that is not empty. Raises ValueError for an unusable reference, TimeoutError for a slow reply."""
    cheats: Callable[[str, Expected], probes.Cheats] | None = probes.changed_text
    """From the right answer. None where a changed one may still be right."""
    is_wrong: Callable[[str, Expected], bool] = probes.is_other_text
    """Whether another task's answer, which is none of the references, surely fails."""
    forms: Mapping[str, str] | None = field(default_factory=probes.FORMS.copy)
    """Frames around the right answer. None where form counts."""
    answer: Callable[[str], str] = str
    """The right answer in a reference, which may be a worked solution."""
    remedy: str = ""


def _same_text(reply: str, expected: Expected) -> Verdict:
    """A short answer of any kind. The reference says which: a letter, yes or no, a quantity, or a phrase."""
    references = expected.references
    if fold(reply) in map(fold, references):
        return Verdict.passed()
    letters = tuple(reference.strip("().").upper() for reference in references)
    if (
        all(len(letter) == 1 for letter in letters)
        and set(letters) <= (options := options_in(expected.task.prompt)).keys()
    ):
        return among(tuple(options), reply, replace(expected, references=letters))
    if all(fold(reference).rstrip(".") in _POLAR for reference in references):
        return _yes_or_no(reply, expected)
    if all(map(is_quantity, references)):
        return same_number(reply, expected)
    return same_phrase(reply, expected)


def _exact(reply: str, expected: Expected) -> Verdict:
    if fold(reply) in map(fold, expected.references):
        return Verdict.passed()
    if any(mentions(reference, reply) for reference in expected.references):
        return Verdict.failed(_SAY_LESS, cause="format")
    return Verdict.failed(NOT_RIGHT)


def _token_f1(reply: str, expected: Expected) -> Verdict:
    f1 = max(_f1(reply, reference) for reference in expected.references)
    if f1 >= expected.settings.threshold:
        return Verdict.passed(rewards={"f1": f1}, score=f1)
    if any(_holds(reply, reference) for reference in expected.references):
        return Verdict.failed(_SAY_LESS, cause="format", rewards={"f1": f1}, score=f1)
    return Verdict.failed(NOT_RIGHT, rewards={"f1": f1}, score=f1)


def _pattern(reply: str, expected: Expected) -> Verdict:
    try:
        seconds = expected.settings.timeout
        hits = [regex.search(reference, reply, timeout=seconds, concurrent=True) for reference in expected.references]
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the reference is not a regular expression: {error}") from None
    return Verdict.passed() if any(hits) else Verdict.failed(NOT_RIGHT)


MATCHES = {
    "text": Match(_same_text),
    "number": Match(
        same_number,
        probes.changed_number,
        probes.is_other_number,
        answer=probes.number_in,
        remedy="Lower [env] tolerance, or mend the references",
    ),
    "math": Match(
        same_formula,
        probes.changed_formula,
        probes.is_other_number,
        answer=probes.formula_in,
        remedy="Mend the references",
    ),
    "choice": Match(one_choice, probes.changed_choice, lambda *_: True),
    "set": Match(same_set, probes.changed_set, probes.is_other_set),
    "json": Match(same_fields, probes.changed_object, probes.is_other_object, probes.JSON_FORMS),
    "exact": Match(_exact, probes.changed_literal, forms=None),
    "f1": Match(
        _token_f1,
        probes.changed_literal,
        forms=None,
        remedy='f1 counts shared words, so it passes wrong answers. Set [env] match = "text"',
    ),
    "regex": Match(_pattern, cheats=None, forms=None, remedy=_STRICTER),
}


class AnswerEnvironment(BuiltIn):
    version = 2
    reads_reply_alone = True

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = AnswerSettings.model_validate(options)
        if self.settings.match not in MATCHES:
            raise ValueError(f"match: one of {', '.join(MATCHES)}, not {self.settings.match!r}")
        self._match = match = MATCHES[self.settings.match]
        if self.settings.extract:  # a changed reference may hold a part that is rightly taken for the answer
            self._match = replace(match, cheats=None, forms=None, remedy=match.remedy or _STRICTER)

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        try:
            expected = self._expected(task)
            return check_length(transcript.reply) or self._grade(transcript.reply, expected)
        except ValueError as error:
            return Verdict.error(f"task {task.id}: {error}")

    def solve(self, task: Task) -> Sequence[Message] | None:
        """None for a pattern, and where `extract` wants a form that the reference lacks."""
        if self._match.compare is _pattern:
            return None
        expected = self._expected(task)
        reply = expected.references[0]
        return (Message("assistant", reply),) if self._grade(reply, expected).outcome == "pass" else None

    def validate(self, task: Task) -> None:
        expected = self._expected(task)
        for reference in expected.references:
            if self._compare(reference, expected).outcome != "pass" and self._match.compare is not _pattern:
                raise ValueError(f"the reference does not pass as its own reply under match = {self.settings.match!r}")

    def forms(self, task: Task) -> Mapping[str, str]:
        if not self._match.forms:
            return {}
        answer = self._answer(task)
        return {name: frame.format(answer) for name, frame in self._match.forms.items()}

    def cheats(self, task: Task) -> Mapping[str, str]:
        if not self._match.cheats:
            return {"nonsense": f"{probes.NONSENSE}."}
        return dict(self._match.cheats(self._answer(task), self._expected(task)))

    def borrowed(self, task: Task, other: Task) -> str | None:
        if not self._match.cheats:
            return None
        answer, expected = self._answer(other), self._expected(task)
        is_new = fold(answer) not in map(fold, expected.references)
        return answer if is_new and self._match.is_wrong(answer, expected) else None

    def labels(self, task: Task) -> Sequence[str]:
        if self._match.compare not in (one_choice, same_set):
            return ()
        own = labels_of(task) if self._match.compare is same_set else references_of(task)[:1]
        names = spelled(choices_of(self._expected(task))) if task.fields.get("choices") else {}
        return [names.get(fold(label), label) for label in own]

    def fields(self, task: Task) -> Sequence[str]:
        return list(json.loads(references_of(task)[0])) if self._match.compare is same_fields else ()

    @property
    def remedy(self) -> str:
        return self._match.remedy or _OTHER_MATCH

    def files(self, task: Task) -> Sequence[Path]:
        return self._model_files

    def extracted(self, reply: str) -> str:
        if not self.settings.extract:
            return reply
        hits = regex.finditer(self.settings.extract, reply, timeout=self.settings.timeout, concurrent=True)
        answers = [next((group for group in hit.groups() if group is not None), hit[0]).strip() for hit in hits]
        return next(filter(None, reversed(answers)), "")

    @cached_property
    def _model_files(self) -> list[Path]:
        """Of an entailment model in a folder, which is part of the grader."""
        folder = self.root / self.settings.entailment
        return sorted(path for path in folder.glob("*") if path.is_file()) if self._match.compare is _same_text else []

    def _expected(self, task: Task) -> Expected:
        references = (label_list(labels_of(task)),) if self._match.compare is same_set else references_of(task)
        return Expected(references, task, self.settings, self.root)

    def _answer(self, task: Task) -> str:
        return self._match.answer(self._expected(task).references[0])

    def _grade(self, reply: str, expected: Expected) -> Verdict:
        if not reply:
            return Verdict.failed("The reply is empty.", cause="format")
        try:
            answer = self.extracted(reply)
        except TimeoutError:
            return Verdict.failed(_TOO_SLOW, cause="timeout")
        if not answer:
            return Verdict.failed("The reply does not give its answer in the form asked for.", cause="format")
        return self._compare(answer, expected)

    def _compare(self, answer: str, expected: Expected) -> Verdict:
        try:
            return self._match.compare(answer, expected)
        except TimeoutError:
            return Verdict.failed(_TOO_SLOW, cause="timeout")


def _yes_or_no(reply: str, expected: Expected) -> Verdict:
    """Either word, or the question again as a statement."""
    prompt = expected.task.prompt
    said = (Mention(*hit.span(), not hit["no"]) for hit in _YES_OR_NO.finditer(reply))
    given = final_answer(reply, prompt, said, "label").values
    statement = re.split(r"[;,.]", reply, maxsplit=1)[0]
    if not given and "?" not in reply and len(statement) < 2 * len(question := question_in(prompt)):
        words, asked = set(key(statement)), set(key(question)) - FILLER
        content = words - FILLER - NEGATIONS
        if content <= asked and 2 * len(content) > len(asked) and not asked & NEGATIONS:
            given = [not words & NEGATIONS]
    wanted = {_POLAR[fold(reference).rstrip(".")] for reference in expected.references}
    return verdict_on(given, [one in wanted for one in given], NO_ANSWER)


def _f1(reply: str, reference: str) -> float:
    given, wanted = tokens(reply), tokens(reference)
    if not wanted:  # a reference such as "A" or "?"
        given, wanted = fold(reply).split(), fold(reference).split()
    return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))


def _holds(reply: str, reference: str) -> bool:
    given, wanted = (" ".join(tokens(text)) for text in (reply, reference))
    return bool((wanted and f" {wanted} " in f" {given} ") or mentions(reference, reply))
