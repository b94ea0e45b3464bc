"""Questions about states with their right answers, as read from a user's table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.decide.plans import first_fitting
from etude.decide.questions import Question, Request, TooLongError, parse_question, parse_request
from etude.files.rows import Row, column
from etude.files.tables import read_rows

Q = TypeVar("Q")
T = TypeVar("T")
QUESTION_ID = "answer"

_BATCH = 256
_MOST_ROWS = 1_000_000
_TRUTH = dict.fromkeys(("true", "yes", "y", "1", "pass"), "true") | dict.fromkeys(
    ("false", "no", "n", "0", "fail"), "false"
)


@dataclass(frozen=True, slots=True)
class Labelled:
    state: object
    question: Question
    label: str
    """The key of the right option: a choice's name, a level's number, `true` or `false`."""
    group: str | None = None
    """Rows of one group are held back together. Without it, rows with equal states are."""
    forms: Callable[[], Iterable[object]] | None = field(default=None, compare=False)
    """Gives the state and then ever shorter forms of it, of which the model reads the first that fits."""

    def __post_init__(self) -> None:
        if self.label not in self.keys:
            raise InputError(f"the label {self.label!r} is not one of: {', '.join(self.keys)}")

    @property
    def keys(self) -> list[str]:
        return [option.key for option in self.question.options]

    @property
    def fingerprint(self) -> int:
        """Equal for rows that ask the same of the same state. It fits a float."""
        return int(digest(self.state, self.question.text)[:13], 16)

    def requests(self) -> Iterator[Request]:
        states = self.forms() if self.forms else [self.state]
        return (parse_request(state, {QUESTION_ID: self.question}) for state in states)


@dataclass(frozen=True, slots=True)
class Columns:
    state: Sequence[str] = ("state",)
    """Several make one object, under their names."""
    label: str = "label"


def read_states(path: Path, columns: Columns) -> list[object]:
    return [_state(row, columns.state) for row in _rows(path)]


def read_labelled(path: Path, columns: Columns, asked: Mapping[str, Any]) -> list[Labelled]:
    """`asked` is what the user has said of the question: all of it, only its instructions, or nothing.

    A `question` column says the rest, as instructions or as a whole question. A question that still has no type is
    a noul if every label is a yes or a no, and else a choice among the labels.
    """
    rows = _rows(path)
    labels = [_label(row, columns.label) for row in rows]
    implied, own = _implied(labels), "question" not in map(str.lower, columns.state)
    questions: dict[str, tuple[Question, dict[str, str]]] = {}
    labelled = []
    for row, label in zip(rows, labels, strict=True):
        cells = row.cells()
        cell = cells.get("question") if own else None
        if repr(cell) not in questions:
            question = _question(cell, asked, implied, row.where)
            questions[repr(cell)] = question, _spellings(question)
        question, spellings = questions[repr(cell)]
        if (key := spellings.get(label, spellings.get(label.casefold()))) is None:
            names = ", ".join(option.name for option in question.options)
            raise InputError(f"{row.where}: the label {label!r} is not one of: {names}. Fix it, or the question.")
        group = str(cells["group"]) if cells.get("group") not in (None, "") else None
        labelled.append(Labelled(_state(row, columns.state), question, key, group))
    return labelled


def in_batches(requests: Sequence[Q], ask: Callable[[Sequence[Q]], Iterable[T]], progress: Progress) -> list[T]:
    outcomes = []
    with progress.bar("Reading", len(requests)) as advance:
        for start in range(0, len(requests), _BATCH):
            for outcome in ask(requests[start : start + _BATCH]):
                outcomes.append(outcome)
                advance()
    return outcomes


def answered(
    rows: Sequence[Labelled], ask: Callable[[Sequence[Request]], Iterable[T | EtudeError]], progress: Progress
) -> list[tuple[Labelled, T]]:
    """Each row with its outcome. Rows that are too long for the model are left out, with a warning."""
    found = in_batches(rows, lambda some: first_fitting(map(Labelled.requests, some), ask), progress)
    kept, too_long = [], []
    for row, (_, outcome) in zip(rows, found, strict=True):
        if isinstance(outcome, TooLongError):
            too_long.append(outcome)
        elif isinstance(outcome, EtudeError):
            raise outcome
        else:
            kept.append((row, outcome))
    if not kept:
        raise too_long[0] if too_long else InputError("there are no rows")
    if too_long:
        progress.warn(f"{len(too_long)} of {len(rows)} rows are left out. In the first, {too_long[0]}.")
    return kept


def _rows(path: Path) -> list[Row]:
    if len(rows := list(islice(read_rows(path), _MOST_ROWS + 1))) > _MOST_ROWS:
        raise InputError(f"{path.name} has more than {_MOST_ROWS:,} rows. Split it, or take a sample.")
    return rows


def _state(row: Row, names: Sequence[str]) -> object:
    values = {name: value.strip() if isinstance(value := column(row, name), str) else value for name in names}
    if all(value in (None, "") for value in values.values()):
        raise InputError(f'{row.where}: "{names[0]}" is empty. Fill it in, or remove the row.')
    state = values if len(names) > 1 else values[names[0]]
    return state if isinstance(state, dict | list) else str(state)


def _label(row: Row, name: str) -> str:
    value = column(row, name)
    if value is None or not str(value).strip():
        raise InputError(f'{row.where}: "{name}" is empty. Fill it in, or remove the row.')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _implied(labels: Sequence[str]) -> dict[str, Any]:
    names: dict[str, str] = {}
    for label in labels:
        names.setdefault(label.casefold(), label)
    if names.keys() <= _TRUTH.keys():
        return {"type": "noul"}
    return {"type": "choice", "criteria": dict.fromkeys(names[key] for key in sorted(names))}


def _question(cell: object, asked: Mapping[str, Any], implied: Mapping[str, Any], where: str) -> Question:
    own = cell if isinstance(cell, dict) else {"instructions": cell} if cell else {}
    fields = {**own, **asked}
    return parse_question(fields if "type" in fields else {**implied, **fields}, f"{where}: the question")


def _spellings(question: Question) -> dict[str, str]:
    """The key that each way to write a label stands for. A level goes by its number too, unless levels are numbers."""
    if question.type == "noul":
        return _TRUTH
    options = question.options
    numbers = {} if any(option.name.isdecimal() for option in options) else {one.key: one.key for one in options}
    return numbers | {one.name.casefold(): one.key for one in options} | {one.name: one.key for one in options}
