"""What a cell means. CSV has only text where JSON and Parquet have types, and both must give the same task."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from etude.envs.answer.words import fold

_MAX_LITERAL = 1_000_000
_NO_LITERAL = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_ARRAY = re.compile(rf"\[(?:\s*+(?:{_QUOTED.pattern}))++\s*\]")
_WHOLE = re.compile(r"(-?\d+)\.0+")


def is_empty(value: object) -> bool:
    """Zero and false are values."""
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_label(value: object) -> str:
    """Text to compare by. One empty cell makes pandas save a column's 7 as 7.0."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def as_json(value: object) -> Any:
    """The array or object that a text cell spells, else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):  # also for lone surrogates, and past 200 levels
            return from_json(value)
    return value


def as_literal(value: object) -> Any:
    """As `as_json`, and also from the way that pandas saves a list, an object or a NumPy array in a cell."""
    parsed = as_json(value)
    if not isinstance(parsed, str) or not (text := parsed.strip()).startswith(("[", "{")) or len(text) > _MAX_LITERAL:
        return parsed
    if _ARRAY.fullmatch(text):  # it has no commas, and Python would join its texts
        text = f"[{', '.join(_QUOTED.findall(text))}]"
    with suppress(*_NO_LITERAL), warnings.catch_warnings(action="ignore"):
        return as_json(json.dumps(ast.literal_eval(text)))
    return parsed


def as_list(value: object) -> list[Any]:
    """The items of a list, of a cell that spells one, or of a text with `|` between them."""
    if isinstance(parsed := as_literal(value), list):
        return parsed
    return [item.strip() for item in value.split("|") if item.strip()] if isinstance(value, str) else [value]


def as_whole(value: object) -> str:
    """As `as_label`, and also where 7.0 was saved as text."""
    label = as_label(value)
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def most(values: Iterable[Any], test: Callable[[Any], object], share: float = 0.9) -> bool:
    """Not all: one mistyped cell should be reported by its line, not change how the whole file is read."""
    given = [value for value in values if not is_empty(value)]
    return sum(bool(test(value)) for value in given) > share * len(given)


def distinct_labels(values: Iterable[object]) -> list[str]:
    """Sorted, each in its commonest spelling. A list counts as each of its items."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    counts = Counter(as_label(item) for item in items if not is_empty(item))
    labels: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        labels.setdefault(fold(label), label)
    return [labels[key] for key in sorted(labels)]
