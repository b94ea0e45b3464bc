"""The deal as a text file: a line for each row that the project has ever had, and none of the rows' text."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import orjson

from etude.core.errors import EtudeError, InputError
from etude.core.tasks import SPLITS, Split
from etude.files.atomic import write_text

FILE = "etude.splits"
_HEADER = """\
# Which task is in train, dev and test. Etude keeps this file up to date; commit it.
# After a merge conflict, keep the lines of both sides. To choose a task's split, give its row a `split`.
"""
_CLUES = re.compile(r"(?:[A-Za-z0-9+/]{4}|\.)*+")
_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")


class Entry(NamedTuple):
    text: str
    """A digest of what the row asks."""
    split: Split
    family: str
    """The name that it shares with its near copies."""
    id: str = ""
    """Empty once another row has it."""
    group: str = ""
    """The row's own."""
    clues: str = ""
    """To know the row by when it is reworded."""


def read_entries(path: Path) -> list[Entry]:
    """Sorted. Line ends, the order of the lines and repeated lines do not matter."""
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    entries = []
    for number, line in enumerate(lines, 1):
        if line.startswith(_MARKERS):
            raise InputError(
                f"{path}, line {number}: a merge conflict is not resolved. Delete the lines that mark it, and keep "
                "those of both sides"
            )
        if line.strip() and not line.startswith(b"#"):
            entries.append(_entry(line, f"{path}, line {number}"))
    if not entries:
        raise InputError(f"{path} lists no task. Restore it from version control, or delete it to deal again")
    return sorted(dict.fromkeys(entries))


def write_entries(path: Path, entries: Iterable[Entry]) -> None:
    """In the order of their digests, so that rows which two people add seldom become neighbours."""
    try:
        write_text(path, _HEADER + "".join(map(_line, sorted(set(entries)))))
    except OSError as error:
        raise EtudeError(f"cannot keep the tasks' splits in {path}: {error.strerror}") from error


def _line(entry: Entry) -> str:
    fields = entry._replace(family="" if entry.family == entry.text else entry.family)._asdict()
    return json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False) + "\n"


def _entry(line: bytes, where: str) -> Entry:
    try:
        fields = orjson.loads(line)
        entry = Entry(**{"family": fields["text"]} | fields)
        if entry.split in SPLITS and set(map(type, entry)) == {str} and _CLUES.fullmatch(entry.clues):
            return entry
    except (ValueError, TypeError, KeyError):
        pass
    raise InputError(
        f"{where}: the line is damaged, or from a newer Etude. Restore the file from version control: without it, "
        "tasks that were trained on elsewhere can land in dev or test"
    )
