"""What a match compares a reply with."""

import json
import math
from dataclasses import dataclass

from etude.core.tasks import Task
from etude.envs.answer.settings import AnswerSettings

MAX_REFERENCE = 200_000
NOT_RIGHT = "That is not right."


@dataclass(frozen=True, slots=True)
class Expected:
    reference: str
    """One accepted answer, never empty. A value that is not text is given as JSON."""
    task: Task
    settings: AnswerSettings


def accepted(task: Task, settings: AnswerSettings) -> list[Expected]:
    """One for each answer that the task accepts. Raises ValueError if there is none."""
    references = task.reference if isinstance(task.reference, list | tuple) else [task.reference]
    texts = [_text(reference) for reference in references or [None]]
    if max(map(len, texts)) > MAX_REFERENCE:
        raise ValueError(f"the reference is longer than {MAX_REFERENCE:,} characters; shorten it, or remove the task")
    return [Expected(text, task, settings) for text in texts]


def _text(reference: object) -> str:
    match reference:
        case str() if reference.strip():
            return reference.strip()
        case int() | float() | dict() if not (isinstance(reference, float) and math.isnan(reference)):
            return json.dumps(reference, ensure_ascii=False)
        case list() | tuple():
            raise ValueError("a list of references cannot hold another list")
    raise ValueError('the reference is missing or empty; name its column with [tasks] fields = { reference = "..." }')
