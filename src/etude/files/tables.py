"""Rows from a user's table. The suffix names the format; to add one, write a reader and list it in `READERS`."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.arrow import read_arrow, read_parquet
from etude.files.conll import is_conll, read_conll
from etude.files.csv_rows import read_csv
from etude.files.folders import find_table
from etude.files.gzipped import GzipError, open_plain, suffix_of
from etude.files.json_rows import read_json, read_jsonl
from etude.files.rows import Note, Row, column
from etude.files.splits import Part, listed, read_parts
from etude.files.workbook import read_workbook

__all__ = ["READERS", "Row", "column", "notes_on", "read_rows"]

Reader = Callable[[BinaryIO, str, Note], Iterator[Row]]
"""Takes the file's bytes, its name for messages, and where to say what it decides."""

READERS: dict[str, Reader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": partial(read_csv, usual_separator="\t"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    ".parquet": read_parquet,
    ".arrow": read_arrow,
    **dict.fromkeys((".conll", ".conllu", ".iob", ".iob2", ".bio"), read_conll),
}


def read_rows(path: Path, note: Note = lambda _: None) -> Iterator[Row]:
    """The rows of a file or a folder in order, at least one.

    Whatever is unreadable or ambiguous raises InputError when reached.
    """
    try:
        rows = _read_folder(path, note) if path.is_dir() else _read_file(path, path.name, note)
        first = next(rows, None)
        if first is None:
            raise InputError(f"{_printable(path.name)} has no rows. Add some, or name another file.")
        yield first
        yield from rows
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} does not exist. Check the path.") from None
    except OSError as error:
        what = error.filename or path
        raise InputError(f"{what} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def notes_on(path: Path) -> list[str]:
    """What reading the whole table takes and leaves out, in sentences for the user."""
    notes: list[str] = []
    deque(read_rows(path, notes.append), maxlen=0)
    return list(dict.fromkeys(notes))


def _read_file(path: Path, name: str, note: Note) -> Iterator[Row]:
    name = _printable(name)
    try:
        with open_plain(path) as stream:
            if (suffix := ".conll" if is_conll(path) else suffix_of(path)) not in READERS:
                raise InputError(
                    f"{name}: unknown kind of file. Save it as one of {', '.join(READERS)}, or a .gz of one."
                )
            yield from READERS[suffix](stream, name, note)
    except GzipError as error:
        raise InputError(f"{name} {error}") from None


def _read_folder(folder: Path, note: Note) -> Iterator[Row]:
    found = find_table(folder, READERS)
    names = {path: _printable(path.relative_to(folder).as_posix()) for path in (*found.files, *found.left_out)}
    parts = [Part(names[path], to, partial(_read_file, path, names[path], note)) for path, to in found.files.items()]
    yield from read_parts(parts, _printable(folder.name), note)
    if found.left_out:
        note(f"Left out: {listed([names[path] for path in found.left_out])}.")


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()
