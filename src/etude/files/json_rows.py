"""Rows from JSON Lines and from JSON documents."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.files.rows import Note, Row, named_twice, parsed_row, too_deep
from etude.files.text import find_encoding, read_lines, read_text

_MAX_DOCUMENT = 500_000_000
"""Bytes. A document is parsed whole, in several times its size of memory."""


def read_jsonl(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    return _one_row_a_line(read_lines(stream, name, find_encoding(stream, name, note)), name)


def read_json(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    """An array of objects, an object that wraps one such array, or JSON Lines, which often get this suffix."""
    text = read_text(stream, name, _MAX_DOCUMENT, "Save it as JSON Lines or Parquet", find_encoding(stream, name, note))
    if not text.strip():
        return
    try:
        document = _parse(text, name)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or not text.lstrip().startswith("{"):
            raise _not_json(error, f"{name}, line {error.lineno}", "Fix it, or export the file again.") from None
        yield from _one_row_a_line(io.StringIO(text, newline=None), name)
    else:
        for number, record in enumerate(_array_in(document, name), 1):
            yield parsed_row(record, f"{name}, row {number}")


def _one_row_a_line(lines: Iterable[str], name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        where = f"{name}, line {number}"
        try:
            record = _parse(line.rstrip(), where)
        except json.JSONDecodeError as error:
            raise _not_json(error, where, "Put one whole object on each line, or one array in a .json file.") from None
        yield parsed_row(record, where)


def _array_in(document: object, name: str) -> list[Any]:
    if isinstance(document, list):
        return document
    members = document if isinstance(document, dict) else {}
    arrays = [key for key, value in members.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(arrays) > 1:
        raise InputError(f"{name} holds several arrays of objects: {', '.join(arrays)}. Save the rows as one array.")
    if not arrays:
        raise InputError(f'{name} holds no array of objects. Save the rows as one (in pandas: orient="records").')
    return list(members[arrays[0]])


class _RepeatedKeyError(Exception):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """By default the last of two equal keys would win in silence."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)


def _parse(text: str, where: str) -> object:
    """Lets syntax errors through, since the caller knows their line."""
    try:
        return _DECODER.decode(text)
    except _RepeatedKeyError as error:
        raise named_twice(str(error), where) from None
    except RecursionError:
        raise too_deep(where) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError(f"{where}: a number has thousands of digits. Put it in quotes.") from None


def _not_json(error: json.JSONDecodeError, where: str, fix: str) -> InputError:
    return InputError(f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at character {error.colno}). {fix}")
