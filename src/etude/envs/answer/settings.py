"""The `[env]` table of the `answer` environment."""

from typing import Literal

import regex
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from etude.core.settings import Settings
from etude.envs.answer.entailment import DEFAULT


class AnswerSettings(Settings):
    match: str = "text"
    entailment: str = Field(default=DEFAULT, min_length=1)
    """The model that decides what the rules of `text` cannot: a hub id, a folder, or "none"."""
    extract: str | None = None
    """A regular expression. Its last hit, or the first group that took part in that hit, stands for the reply."""
    threshold: float = Field(default=0.6, gt=0, le=1)
    """The least token F1 that passes."""
    tolerance: NonNegativeFloat = 1e-9
    """How far a number may be from the reference, absolutely."""
    decimal: Literal[".", ","] = "."
    """With a comma, `1,125` and `1.125` in a reply may also be read as they are where that is the decimal mark."""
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
