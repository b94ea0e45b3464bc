"""What every match is given, the `[env]` table included, and the verdicts that the matches share."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import regex
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from etude.core.attempts import Verdict
from etude.core.settings import Settings
from etude.core.tasks import Task
from etude.envs.answer.entailment import DEFAULT

NO_ANSWER = "The reply gives no answer."
NOT_RIGHT = "That is not right."
SEVERAL = "Give one answer, not several."

_MAX_REFERENCE = 200_000


class AnswerSettings(Settings):
    match: str = "text"
    """How a reply is compared with the reference."""
    entailment: str = Field(default=DEFAULT, min_length=1)
    """The model that decides what the rules of `text` cannot: a Hub id, a folder, or `"none"`."""
    extract: str | None = None
    """A regular expression. Its last hit, or that hit's group, is graded in place of the reply."""
    threshold: float = Field(default=0.6, gt=0, le=1)
    """The least token F1 that passes under `f1`."""
    tolerance: NonNegativeFloat = 1e-9
    """How far a number may be from the reference, absolutely."""
    decimal: Literal[".", ","] = "."
    """With `","`, a reply may also use a decimal comma."""
    timeout: PositiveFloat = 5
    """Seconds for one regular expression or one comparison of formulas."""

    @field_validator("extract")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            regex.compile(pattern or "")
        except (regex.error, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


@dataclass(frozen=True, slots=True)
class Expected:
    references: tuple[str, ...]
    """The accepted answers: at least one, and none empty. A value that is not text is given as JSON."""
    task: Task
    settings: AnswerSettings
    root: Path = Path()
    """The project's folder."""


def references_of(task: Task) -> tuple[str, ...]:
    """Raises ValueError if the task accepts no answer."""
    references = task.reference if isinstance(task.reference, list | tuple) else [task.reference]
    texts = tuple(reference_text(reference) for reference in references or [None])
    if max(map(len, texts)) > _MAX_REFERENCE:
        raise ValueError(f"the reference is longer than {_MAX_REFERENCE:,} characters; shorten it, or remove the task")
    return texts


def reference_text(reference: object) -> str:
    match reference:
        case str() if reference.strip():
            return reference.strip()
        case int() | float() | dict() if not (isinstance(reference, float) and math.isnan(reference)):
            return json.dumps(reference, ensure_ascii=False)
        case list() | tuple():
            raise ValueError("a list of references cannot hold another list")
    raise ValueError('the reference is missing or empty; name its column with [tasks] fields = { reference = "..." }')


def verdict_on(answers: Sequence[object], right: Sequence[bool], if_none: str) -> Verdict:
    """On the answers that a reply offers. One answer in two spellings, as in `1/2 or 0.5`, is no hedge."""
    if not answers:
        return Verdict.failed(if_none, cause="format")
    if all(right):
        return Verdict.passed()
    if any(answer != answers[0] for answer in answers):
        return Verdict.failed(SEVERAL, cause="format")
    return Verdict.failed(NOT_RIGHT)
