"""The `[env]` table of the `search` environment."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from etude.core.errors import InputError
from etude.core.settings import Settings
from etude.corpus.filters import parse_filter
from etude.corpus.request import Mode
from etude.envs.answer.entailment import DEFAULT


class Weights(Settings):
    retrieved: NonNegativeFloat = 0.3
    correct: NonNegativeFloat = 1.0
    cited: NonNegativeFloat = 0.3
    grounded: NonNegativeFloat = 0.2
    brevity: NonNegativeFloat = 0.2


class SearchSettings(Settings):
    corpus: str = Field(min_length=1)
    url: str | None = None
    """Of the server that has the corpus. Without it, the corpus is the project's own."""
    api_key_env: str | None = None
    mode: Mode | None = None
    filters: dict[str, Any] | None = None
    hits: int = Field(default=3, ge=1, le=100)
    max_searches: PositiveInt = 3
    retrieve_first: bool = False
    instructions: str | None = None
    match: str = "text"
    entailment: str = Field(default=DEFAULT, min_length=1)
    threshold: float = Field(default=0.6, gt=0, le=1)
    brief: PositiveInt = 600
    """The characters that a model may write in an attempt and still earn all of `brevity`."""
    weights: Weights = Weights()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key_env and not self.url:
            raise ValueError("api_key_env applies to a served corpus; set url too, or remove it")
        try:
            parse_filter(self.filters)
        except InputError as error:
            raise ValueError(str(error)) from None
        return self
