"""Rows that are held in Python: dicts, a DataFrame of pandas or polars, or a `datasets.Dataset`."""

from collections.abc import Iterable, Iterator, Mapping, Set
from os import PathLike
from typing import Any

from etude.core.errors import InputError
from etude.files.rows import MAX_DEPTH, Row, parsed_row, too_deep

_MISSING = ("NAType", "NaTType")
"""The classes of pandas' empty cells."""


def records_of(rows: Any) -> list[Mapping[Any, Any]]:
    """With their values as they were given."""
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "iloc") and hasattr(rows, "columns"):
        if not rows.columns.is_unique:
            raise InputError("the DataFrame has two columns of one name. Rename or remove one of the two")
        rows = rows.to_dict("records")
    if isinstance(rows, str | bytes | PathLike | Mapping) or not isinstance(rows, Iterable):
        raise InputError(
            f"rows are a list of dicts, a DataFrame or one datasets.Dataset, not a {type(rows).__name__}. "
            'Give them as in [{"prompt": "..."}]'
        )
    records = list(rows)
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InputError(f'row {number} is a {type(record).__name__}. Make it a dict, as in {{"prompt": "..."}}')
    return records


def rows_of(records: Iterable[Mapping[Any, Any]], features: Mapping[str, Any] | None = None) -> Iterator[Row]:
    """As a file would give them. With a data set's `features`, the number of a `ClassLabel` becomes its name."""
    for number, record in enumerate(records, 1):
        where = f"row {number}"
        named = {name: _named(value, (features or {}).get(name)) for name, value in record.items()}
        yield parsed_row(_plain(named, where, MAX_DEPTH), where)


def features_of(rows: Any) -> Mapping[str, Any] | None:
    return features if isinstance(features := getattr(rows, "features", None), Mapping) else None


def _named(value: Any, feature: Any) -> Any:
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_named(item, feature.feature) for item in value]
    if isinstance(value, int) and hasattr(feature, "int2str"):
        return feature.int2str(value) if value >= 0 else None  # -1 stands for no label
    return value


def _plain(value: Any, where: str, depth_left: int) -> Any:
    """Without the types of NumPy and pandas, and with sets in an order that every process agrees on."""
    if depth_left < 0:
        raise too_deep(where)
    if type(value).__name__ in _MISSING:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item, where, depth_left - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = [_plain(item, where, depth_left - 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    return value
