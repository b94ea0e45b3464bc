"""The rows of a user's table, whatever its format: their limits, and how files or sheets of them are joined."""

import base64
import datetime
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.errors import InputError
from etude.core.tasks import Split
from etude.core.words import some

Note = Callable[[str], None]
"""Takes a sentence for the user, on something that a reader took or left out unasked."""
MAX_ROW = 16_000_000
"""Characters: several times the longest context window."""
MAX_DEPTH = 100
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation", "eval", "evaluation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}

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


def named_twice(name: str, where: str) -> InputError:
    return InputError(f'{where}: the name "{name}" is used twice. Rename or remove one of the two.')


def too_long(where: str) -> InputError:
    return InputError(f"{where}: the row is longer than {MAX_ROW:,} characters. Shorten or remove it.")


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: values are nested more than {MAX_DEPTH} deep. Flatten them.")


@dataclass(frozen=True, slots=True)
class Part:
    """A file or a sheet of a table. Its name may say which split it is."""

    name: str
    split: Split | None
    read: Callable[[], Iterator[Row]]


def words_in(name: str) -> list[str]:
    """Without the numbers of a shard: "train-00000-of-00004" is "train"."""
    return [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word != "of"]


def split_named(name: str) -> Split | None:
    splits = {SPLIT_NAMES[word] for word in words_in(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def read_parts(parts: Sequence[Part], whole: str, note: Note) -> Iterator[Row]:
    """Each row gets its part's `split` unless it has its own, or there would be nothing to train or to test on."""
    splits = {part.split for part in parts}
    keep = len(splits) > 1 and not splits.isdisjoint({"train", None})
    told = [f"{part.name} as {part.split}" if keep and part.split else part.name for part in parts]
    dealt = " None is for training, so the rows are dealt anew." if len(splits) > 1 and not keep else ""
    note(f"From {whole}, Etude reads {some(told)}.{dealt}")
    columns: set[str] = set()
    for part in parts:
        for number, row in enumerate(part.read()):
            names = {column_key(name): name for name in row.values}
            if not number and columns and columns.isdisjoint(names):
                raise InputError(
                    f"{row.where}: its columns ({some(list(names))}) are none of those before it in {whole} "
                    f"({some(sorted(columns))}). Give them the same names, or keep the tables apart."
                )
            columns = columns or set(names)
            own = names.get("split", "split")
            given = keep and part.split and not row.values.get(own)
            yield Row({**row.values, own: part.split}, row.where) if given else row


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
