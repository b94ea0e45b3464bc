"""The three types of question and their answers, in System One's wire format, and the limits on users' JSON."""

import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError, model_validator

from etude.core.errors import InputError
from etude.core.settings import explain
from etude.files.rows import MAX_DEPTH, MAX_ROW
from etude.files.text import read_text

QuestionType = Literal["choice", "score", "noul"]
MAX_OPTIONS = 255
_MAX_OPTIONS_IN_ALL = 4096

_LARGEST_FILE = 20_000_000


class TooLongError(InputError):
    """The state, the question and one option do not fit the model's window."""

    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(
            f"the state, the question and one option take at least {tokens:,} tokens, and the model's window holds "
            f'{window:,}. Shorten the state, choose another model, or set "shorten" in the model\'s entry'
        )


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
    questions: dict[Annotated[str, Field(min_length=1)], Question] = Field(min_length=1, max_length=_MAX_OPTIONS_IN_ALL)

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if sum(len(question.options) for question in self.questions.values()) > _MAX_OPTIONS_IN_ALL:
            raise ValueError(f"the questions have more than {_MAX_OPTIONS_IN_ALL:,} options in all; split the request")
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


@dataclass(frozen=True, slots=True)
class NoulAnswer:
    type: Literal["noul"] = field(default="noul", init=False)
    noul: float
    """The probability of yes."""


@dataclass(frozen=True, slots=True)
class ChoiceAnswer:
    type: Literal["choice"] = field(default="choice", init=False)
    choice: str
    probabilities: Mapping[str, float]
    confidence: float
    """0 where all options are as likely, 1 where one is certain."""


@dataclass(frozen=True, slots=True)
class ScoreAnswer:
    type: Literal["score"] = field(default="score", init=False)
    score: float
    """The expected level, counted from 0."""
    legend: Mapping[str, Any]
    probabilities: Mapping[str, float]
    confidence: float
    """1 where one level is certain, falling to 0 as the weight lies further from the likeliest."""


@dataclass(frozen=True, slots=True)
class Unsupported:
    """The model's entry does not declare this type of question."""

    type: Literal["unsupported"] = field(default="unsupported", init=False)
    question_type: QuestionType
    supported_types: Sequence[QuestionType]
    reason: str = "question_type_not_supported"


Answer = NoulAnswer | ChoiceAnswer | ScoreAnswer | Unsupported


@dataclass(frozen=True, slots=True)
class Decision:
    model: str
    answers: Mapping[str, Answer]
    input_tokens: int | None
    """Tokens that the model read, what the questions share counted once. None where a server did not say."""
    output_tokens: int = 0
    shortened: bool = False
    """The state was cut to fit, as the model's entry allows."""


def answer(question: Question, probabilities: Sequence[float]) -> Answer:
    """`probabilities` follow the question's options. Confidence follows TypeSafe's formulas."""
    if isinstance(question, Noul):
        return NoulAnswer(probabilities[0])
    keys, count = [option.key for option in question.options], len(probabilities)
    by_key, mode = dict(zip(keys, probabilities, strict=True)), max(range(count), key=probabilities.__getitem__)
    if isinstance(question, Choice):
        lead = (count * probabilities[mode] - 1) / (count - 1) if count > 1 else 1.0
        return ChoiceAnswer(keys[mode], by_key, max(0.0, lead))
    spread = sum(share * abs(level - mode) for level, share in enumerate(probabilities))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return ScoreAnswer(
        score=sum(level * share for level, share in enumerate(probabilities)),
        legend=dict(zip(keys, question.criteria, strict=True)),
        probabilities=by_key,
        confidence=max(0.0, 1 - spread / even_spread) if count > 1 else 1.0,
    )


def read_whole(stream: BinaryIO, name: str) -> str:
    if len(data := stream.read(_LARGEST_FILE + 1)) > _LARGEST_FILE:
        raise InputError(
            f"{name} is larger than {_LARGEST_FILE // 10**6} MB. Check that it is the right one, or split it"
        )
    return read_text(io.BytesIO(data), name, _LARGEST_FILE)


def read_object(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            document = json.loads(read_whole(stream, path.name), object_pairs_hook=_distinct)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    except RecursionError:
        raise InputError(f"{path.name} is nested more than {MAX_DEPTH} deep. Flatten it") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path.name} must hold one JSON object")
    return document


def check_depth(value: object) -> None:
    """Raises ValueError. It does not recurse, and so guards the code that does."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(one): one for one in level if isinstance(one, dict | list | tuple)}
        if not containers:
            return
        level = [item for one in containers.values() for item in (one.values() if isinstance(one, dict) else one)]
    raise ValueError(f"values are nested more than {MAX_DEPTH} deep. Flatten them")


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A model or a question that was copied and not renamed would silently replace the first."""
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} is there twice in one object")
    return dict(pairs)
