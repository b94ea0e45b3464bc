"""States and labelled rows from a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.decide.fitting.labelled import Labelled
from etude.decide.questions import Question, parse_question
from etude.files.tables import Row, column, read_rows

_MOST_ROWS = 1_000_000
_TRUTH = dict.fromkeys(("true", "yes", "y", "1", "pass"), "true") | dict.fromkeys(
    ("false", "no", "n", "0", "fail"), "false"
)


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
