"""Rows from a user's table. The suffix names the format; to add one, write a reader and list it in `READERS`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.csv_rows import read_csv
from etude.files.gzipped import GzipError, open_plain, suffix_of
from etude.files.json_rows import read_json, read_jsonl
from etude.files.parquet import read_parquet
from etude.files.rows import Row, column

__all__ = ["READERS", "Row", "column", "read_rows"]

Reader = Callable[[BinaryIO, str], Iterator[Row]]
"""Takes the file's bytes, and its name for messages."""

READERS: dict[str, Reader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": partial(read_csv, usual_separator="\t"),
    ".parquet": read_parquet,
}


def read_rows(path: Path) -> Iterator[Row]:
    """The file's rows in order, at least one. Whatever is unreadable or ambiguous raises InputError when reached."""
    reader, name = _reader_for(path), path.name.encode(errors="replace").decode()
    try:
        with open_plain(path) as stream:
            rows = reader(stream, name)
            first = next(rows, None)
            if first is None:
                raise InputError(f"{name} has no rows. Add some, or name another file.")
            yield first
            yield from rows
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except GzipError as error:
        raise InputError(f"{name} {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _reader_for(path: Path) -> Reader:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file in it.")
    if (suffix := suffix_of(path)) not in READERS:
        raise InputError(f"{path.name}: unknown kind of file. Save it as one of {', '.join(READERS)}, or a .gz of one.")
    return READERS[suffix]
