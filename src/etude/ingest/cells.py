"""What a cell means. CSV has only text where JSON and Parquet have types, and both must give the same task."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from etude.envs.answer.words import fold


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


def distinct_labels(values: Iterable[object]) -> list[str]:
    """Sorted, each in its commonest spelling. A list counts as each of its items."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    counts = Counter(as_label(item) for item in items if not is_empty(item))
    labels: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        labels.setdefault(fold(label), label)
    return [labels[key] for key in sorted(labels)]
