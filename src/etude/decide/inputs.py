"""The JSON files and the text that a user hands over, within the limits on their size and nesting."""

import io
import json
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.files.rows import MAX_DEPTH
from etude.files.text import read_text

_LARGEST_FILE = 20_000_000


def read_whole(stream: BinaryIO, name: str) -> str:
    if len(data := stream.read(_LARGEST_FILE + 1)) > _LARGEST_FILE:
        raise InputError(
            f"{name} is larger than {_LARGEST_FILE // 10**6} MB. Check that it is the right one, or split it"
        )
    return read_text(io.BytesIO(data), name, _LARGEST_FILE)


def read_object(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            document = json.loads(read_whole(stream, path.name), object_pairs_hook=_distinct)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    except RecursionError:
        raise InputError(f"{path.name} is nested more than {MAX_DEPTH} deep. Flatten it") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path.name} must hold one JSON object")
    return document


def check_depth(value: object) -> None:
    """Raises ValueError. It does not recurse, and so guards the code that does."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(one): one for one in level if isinstance(one, dict | list | tuple)}
        if not containers:
            return
        level = [item for one in containers.values() for item in (one.values() if isinstance(one, dict) else one)]
    raise ValueError(f"values are nested more than {MAX_DEPTH} deep. Flatten them")


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A model or a question that was copied and not renamed would silently replace the first."""
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} is there twice in one object")
    return dict(pairs)
