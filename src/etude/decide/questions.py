"""The three types of question, in the form that System One gives them on the wire."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError, model_validator

from etude.core.errors import InputError
from etude.core.settings import explain
from etude.decide.inputs import check_depth
from etude.files.rows import MAX_ROW

MAX_OPTIONS = 255
MAX_OPTIONS_IN_ALL = 4096

QuestionType = Literal["choice", "score", "noul"]


def as_text(content: object) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return json.dumps(content, ensure_ascii=False, allow_nan=False)


def _content(value: object) -> Any:
    if not isinstance(value, str | dict | list):
        raise ValueError("must be text, a JSON object or a JSON array")
    check_depth(value)
    try:
        (text := as_text(value)).encode()
    except (TypeError, ValueError):
        raise ValueError("must hold only valid Unicode and finite JSON values") from None
    if len(text) > MAX_ROW:
        raise ValueError(f"is longer than {MAX_ROW:,} characters. Shorten it")
    return value


Content = Annotated[str | dict[str, Any] | list[Any], PlainValidator(_content)]


@dataclass(frozen=True, slots=True)
class Option:
    key: str
    """As in the answer: a choice's name, a level's number, `true` or `false`."""
    name: str
    description: str = ""

    @property
    def text(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name


class _Question(BaseModel):
    model_config = ConfigDict(frozen=True)

    instructions: Content | None = None

    @property
    def text(self) -> str:
        return as_text(self.instructions)


class Choice(_Question):
    """Which one of the named options holds?"""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MAX_OPTIONS)

    @property
    def options(self) -> list[Option]:
        return [Option(name, name, as_text(description)) for name, description in self.criteria.items()]


class Score(_Question):
    """Which of the levels, lowest first, holds?"""

    type: Literal["score"] = "score"
    criteria: list[Content] = Field(min_length=1, max_length=MAX_OPTIONS)

    @property
    def options(self) -> list[Option]:
        return [Option(str(number), as_text(level)) for number, level in enumerate(self.criteria)]


class Noul(_Question):
    """Yes or no?"""

    type: Literal["noul"] = "noul"
    criteria: dict[Literal["true", "false"], Content | None] | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.text:
            raise ValueError("a noul needs instructions or criteria")
        return self

    @property
    def options(self) -> list[Option]:
        means = self.criteria or {}
        return [Option("true", "yes", as_text(means.get("true"))), Option("false", "no", as_text(means.get("false")))]

    @property
    def text(self) -> str:
        meanings = (f"{one.name.capitalize()} means: {one.description}" for one in self.options if one.description)
        return "\n".join(filter(None, [as_text(self.instructions), *meanings]))


Question = Annotated[Choice | Score | Noul, Field(discriminator="type")]
_QUESTION = TypeAdapter[Question](Question)


class Request(BaseModel):
    """Questions about one state, by id. The model never sees an id."""

    model_config = ConfigDict(frozen=True)

    state: Content
    questions: dict[Annotated[str, Field(min_length=1)], Question] = Field(min_length=1, max_length=MAX_OPTIONS_IN_ALL)

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if sum(len(question.options) for question in self.questions.values()) > MAX_OPTIONS_IN_ALL:
            raise ValueError(f"the questions have more than {MAX_OPTIONS_IN_ALL:,} options in all; split the request")
        return self


def parse_request(state: object, questions: Mapping[str, object]) -> Request:
    """Each question is a record, or a dictionary as on the wire."""
    try:
        return Request.model_validate({"state": state, "questions": questions})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def parse_question(question: object, where: str) -> Question:
    try:
        return _QUESTION.validate_python(question)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None
