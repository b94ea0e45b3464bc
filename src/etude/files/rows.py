"""One row of a user's table, whatever its format, and the limits on it."""

import base64
import datetime
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from etude.core.errors import InputError

MAX_ROW = 16_000_000
"""Characters: several times the longest context window."""
MAX_DEPTH = 100

Note = Callable[[str], None]
"""Takes a sentence for the user, on something that a reader took or left out unasked."""

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Row:
    values: Mapping[str, Any]
    """JSON values, under the names that the file gives them."""
    where: str
    """For messages: "tasks.csv, line 12"."""

    def cells(self) -> dict[str, Any]:
        """The values under their `column_key`. Refuses names that differ only in case or outer space."""
        cells = {column_key(name): value for name, value in self.values.items()}
        if len(cells) < len(self.values):
            keys = [column_key(name) for name in self.values]
            raise named_twice(next(key for key in cells if keys.count(key) > 1), self.where)
        return cells


def column_key(name: str) -> str:
    """Column names match ignoring case and outer space."""
    return name.strip().lower()


def column(row: Row, name: str) -> Any:
    """The row's value in a column that it must have."""
    cells = row.cells()
    if column_key(name) not in cells:
        raise InputError(f'{row.where}: there is no "{name}" column, only: {", ".join(row.values)}. Add or rename one.')
    return cells[column_key(name)]


def parsed_row(record: object, where: str) -> Row:
    """A row from what a JSON or Parquet parser returned, within the limits and in JSON values."""
    if isinstance(record, list) and record and all(isinstance(turn, dict) for turn in record):
        record = {"messages": record}  # a bare list of turns
    if not isinstance(record, dict):
        raise InputError(f'{where}: a row must be an object, such as {{"prompt": "...", "reference": "..."}}.')
    values = _json_value(record, where, MAX_DEPTH)
    if len(str(values)) > MAX_ROW:
        raise too_long(where)
    return Row(values, where)


def _json_value(value: object, where: str, depth_left: int) -> Any:
    if depth_left < 0:
        raise too_deep(where)
    match value:
        case str():
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        case None | int():
            return value
        case float() if math.isnan(value):  # how pandas writes an empty cell
            return None
        case float() if math.isfinite(value):
            return value
        case dict():
            return {
                _json_value(str(key), where, depth_left): _json_value(item, where, depth_left - 1)
                for key, item in value.items()
            }
        case list() | tuple():
            return [_json_value(item, where, depth_left - 1) for item in value]
    return _spelled_out(value)


def _spelled_out(value: object) -> str:
    """Text for a value that JSON has no type for."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()  # older Parquet writers store text as plain bytes
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()


def named_twice(name: str, where: str) -> InputError:
    return InputError(f'{where}: the name "{name}" is used twice. Rename or remove one of the two.')


def too_long(where: str) -> InputError:
    return InputError(f"{where}: the row is longer than {MAX_ROW:,} characters. Shorten or remove it.")


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: values are nested more than {MAX_DEPTH} deep. Flatten them.")
