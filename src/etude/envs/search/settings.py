"""The `[env]` table of the `search` environment.

What the environment reads from a task.

The environment's text forms: how hits are shown, and how a reply gives its answer and its citations.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from pydantic_core import from_json

from etude.core.errors import InputError
from etude.core.settings import Settings
from etude.core.tasks import Task
from etude.corpus.chunks import Chunk, Mode
from etude.corpus.filters import parse_filter
from etude.envs.answer.entailment import DEFAULT

NOTHING_FOUND = "Nothing was found. Try other words."

_UNCITABLE = str.maketrans("[]\n", "() ")
_HEADER = re.compile(r"^\[Source: (.+)\]$", re.MULTILINE)
_CITATION = re.compile(r"\[ *sources? *:((?:[^\[\]\n]|\[[^\[\]\n]*\])*)\]", re.IGNORECASE)
_REASONING = re.compile(r"<think>.*?(?:</think>|\Z)", re.IGNORECASE | re.DOTALL)
_END_OF_REASONING = re.compile("</think>", re.IGNORECASE)
_ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.IGNORECASE | re.DOTALL)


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


def label(source: str) -> str:
    """The source as it is cited. A square bracket or a line break in it would end the citation."""
    return source.translate(_UNCITABLE).strip()


def cite(sources: Iterable[str]) -> str:
    return " ".join(f"[Source: {label(source)}]" for source in sources)


def show(chunks: Iterable[Chunk]) -> str:
    """A line of a document that looks like a hit's header is indented, so that it cannot pass for one."""
    shown = (cite([chunk.source]) + "\n" + _HEADER.sub(r" \g<0>", chunk.text) for chunk in chunks)
    return "\n\n".join(shown) or NOTHING_FOUND


def shown_in(result: str) -> list[str]:
    """The labels in what `show` wrote. An error has none, even if it echoes the model's own words."""
    return _HEADER.findall(result) if _HEADER.match(result) else []


@dataclass(frozen=True, slots=True)
class Reply:
    answer: str | None
    """The last answer block outside reasoning, without citations. None if there is none, or it is empty."""
    cited: tuple[str, ...]
    """Labels, from anywhere outside reasoning."""
    prose: str
    """All that is outside reasoning, without citations."""

    @classmethod
    def read(cls, text: str, known: Collection[str] = ()) -> Self:
        """One citation may list several sources between commas, unless all of it is a `known` label."""
        # Some chat templates open the reasoning themselves, which leaves a closing tag alone.
        visible = _END_OF_REASONING.split(_REASONING.sub("", text))[-1]
        cited = (source for inside in _CITATION.findall(visible) for source in _sources(inside, known))
        prose = _CITATION.sub("", visible).strip()
        blocks = _ANSWER.findall(prose)
        return cls(blocks[-1].strip() or None if blocks else None, tuple(dict.fromkeys(cited)), prose)


def _sources(inside: str, known: Collection[str]) -> Iterator[str]:
    whole = label(inside.strip())
    for part in [whole] if whole in known else re.split("[,;]", whole):
        if source := part if part in known else part.strip(" `'\"").removeprefix("./"):
            yield source


def question_of(task: Task) -> str:
    """Without the wording that a template put around it, where the task still has it apart."""
    question = task.fields.get("question")
    return question if isinstance(question, str) and question.strip() else task.prompt


def gold_of(task: Task) -> set[str]:
    return set(map(label, listed(task, "sources")))


def listed(task: Task, field: str) -> list[str]:
    """A list, one in JSON as a CSV cell holds it, or a single value. Raises ValueError for anything else."""
    value = task.fields.get(field)
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = from_json(value)
        except ValueError:
            raise ValueError(f'"{field}" is not a JSON list, such as ["a.md", "b.md"]') from None
    items = value if isinstance(value, list) else [] if value is None else [value]
    if any(type(item) not in (str, int) for item in items):
        raise ValueError(f'"{field}" must be a list of texts')
    return [text for item in items if (text := str(item).strip())]
