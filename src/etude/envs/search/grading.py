"""From what a `search` attempt did to its verdict, with the `[env]` table and the task's fields that it goes by."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from pydantic_core import from_json

from etude.core.attempts import Cause, Transcript, Verdict
from etude.core.environment import Grader
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.settings import Settings
from etude.core.tasks import Task
from etude.corpus.chunks import Mode
from etude.corpus.filters import parse_filter
from etude.envs.answer.entailment import DEFAULT
from etude.envs.answer.environment import MATCHES, AnswerEnvironment
from etude.envs.answer.words import tokens
from etude.envs.search.markup import Reply, label
from etude.judge.cases import references


class Weights(Settings):
    retrieved: NonNegativeFloat = 0.3
    correct: NonNegativeFloat = 1.0
    cited: NonNegativeFloat = 0.3
    grounded: NonNegativeFloat = 0.2
    brevity: NonNegativeFloat = 0.2


class SearchSettings(Settings):
    corpus: str = Field(min_length=1)
    """The corpus's name or id."""
    url: str | None = None
    """The server that has the corpus, if it is not the project's own."""
    api_key_env: str | None = None
    """The environment variable with that server's key."""
    mode: Mode | None = None
    """`"bm25"` or `"hybrid"`. By default, that of the corpus."""
    filters: dict[str, Any] | None = None
    """A filter for every search."""
    hits: int = Field(default=3, ge=1, le=100)
    """The chunks that a search shows."""
    max_searches: PositiveInt = 3
    """Further searches are refused. Keep `[collect] max_turns` above it."""
    retrieve_first: bool = False
    """Put the question's hits in the prompt, and offer no tool."""
    instructions: str | None = None
    """Replaces the built-in instructions. `{max_searches}` is filled in."""
    match: str = "text"
    """A match of `answer`, `"judge"`, or `"sources"`, which grades only the citations."""
    entailment: str = Field(default=DEFAULT, min_length=1)
    """As for `answer`."""
    threshold: float = Field(default=0.6, gt=0, le=1)
    """As for `answer`."""
    brief: PositiveInt = 600
    """The characters that a model may write and still earn all of `brevity`."""
    weights: Weights = Weights()
    """The weights of the reward's parts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key_env and not self.url:
            raise ValueError("api_key_env applies to a served corpus; set url too, or remove it")
        try:
            parse_filter(self.filters)
        except InputError as error:
            raise ValueError(str(error)) from None
        return self


@dataclass(frozen=True, slots=True)
class Findings:
    reply: Reply
    match: Verdict
    """On the answer alone or, where there is no answer block, on the whole reply."""
    gold: Set[str]
    retrieved: Set[str]
    searches: int
    written: int
    """Characters, over all of the model's turns."""


def verdict(found: Findings, settings: SearchSettings) -> Verdict:
    if found.match.outcome == "error":
        return found.match
    rewards = {part: share * getattr(settings.weights, part) for part, share in _shares(found, settings).items()}
    details: dict[str, Any] = {
        "answer": found.reply.answer,
        "answer_right": found.match.outcome == "pass",
        "retrieved": sorted(found.retrieved),
        "cited": found.reply.cited,
        "searches": found.searches,
    }
    if fault := _fault(found):
        return Verdict.failed(fault[1], cause=fault[0], rewards=rewards, details=details)
    return Verdict.passed(rewards=rewards, details=details)


class Correctness(Protocol):
    """Whether an answer is right, apart from its form and from what was retrieved."""

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        """A pass or a fail, or an error if it cannot be told."""

    def validate(self, task: Task) -> None:
        """Raise ValueError if the task lacks what `check` needs."""

    def right_answer(self, task: Task) -> str | None:
        """One that passes, if the task spells one out."""


def correctness(root: Path, settings: SearchSettings, judge: Callable[[], Grader]) -> Correctness:
    if settings.match == "judge":
        return _ByJudge(judge)
    if settings.match == "sources":
        return _BySources()
    if settings.match in MATCHES:
        return ByMatch(root, settings)
    raise ValueError(f"match: one of {', '.join(MATCHES)}, sources, judge, not {settings.match!r}")


class ByMatch:
    """As the `answer` environment compares it with the reference."""

    def __init__(self, root: Path, settings: SearchSettings) -> None:
        self.answers = AnswerEnvironment(root, **settings.model_dump(include={"match", "entailment", "threshold"}))

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        return self.answers.grade(task, Transcript((), (Message("assistant", reply.answer or reply.prose),)))

    def validate(self, task: Task) -> None:
        if task.reference is None:
            raise ValueError('it has no reference. Add one or, to grade citations alone, set [env] match = "sources"')
        self.answers.validate(task)

    def right_answer(self, task: Task) -> str | None:
        turns = self.answers.solve(task)
        return turns[-1].text if turns else None


class _ByJudge:
    """The project's judge sees the question, the answer and the reference or rubric, and none of the searching."""

    def __init__(self, judge: Callable[[], Grader]) -> None:
        self._judge = judge

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        asked, said = Message("user", question_of(task)), Message("assistant", reply.answer or reply.prose)
        return self._judge().grade(task, Transcript((asked,), (said,)))

    def validate(self, task: Task) -> None:
        self._judge().validate(task)

    def right_answer(self, task: Task) -> str | None:
        return next(iter(references(task)), None)


class _BySources:
    """For tasks without answers, as in BEIR: the citations are the answer, and every one must be gold."""

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        if reply.cited and set(reply.cited) <= gold:
            return Verdict.passed()
        return Verdict.failed("Cite the sources that bear on the question, and no others.")

    def validate(self, task: Task) -> None:
        return

    def right_answer(self, task: Task) -> str:
        return "See the sources."


def supports(text: str, answer: str) -> bool:
    """At least half of the answer's words are in the text, if only inside longer ones, as in "1990-91"."""
    words, held = tokens(answer), " ".join(tokens(text))
    return 2 * sum(word in held for word in words) >= len(words)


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


def _shares(found: Findings, settings: SearchSettings) -> dict[str, float]:
    """Each part is paid only on top of the one before."""
    cited = set(found.reply.cited)
    retrieved = found.reply.answer is not None and bool(found.gold & found.retrieved)
    correct = retrieved and found.match.outcome == "pass"
    brevity = min(1, settings.brief / max(found.written, 1)) if found.searches <= settings.max_searches else 0
    return {
        "retrieved": retrieved,
        "correct": correct,
        "cited": correct * len(cited & found.gold) / len(found.gold),
        "grounded": correct * len(cited & found.retrieved) / max(len(cited), 1),
        "brevity": correct * brevity,
    }


def _fault(found: Findings) -> tuple[Cause, str] | None:
    """A pass becomes a training target, so it must cite well too: else the shortest pass would teach not citing."""
    cited = set(found.reply.cited)
    if found.reply.answer is None:
        return "format", "Give the answer between <answer> and </answer>."
    if not found.gold & found.retrieved:
        return "wrong", "The answer must come from a source that was found in this attempt and that holds it."
    if found.match.cause:
        return found.match.cause, found.match.feedback
    if cited - found.retrieved:
        return "format", "Cite only sources that were shown, exactly as they were shown."
    if not cited & found.gold:
        return "format", "Cite the source that holds the answer, as [Source: id]."
    return None
