"""Writes that a crash leaves either whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from etude.core.errors import InputError
from etude.files.state import make_folder


def refuse_existing(*paths: Path) -> None:
    """For before the work of a command that writes where the user says."""
    if taken := next(filter(os.path.lexists, paths), None):
        raise InputError(f"{taken} exists, and Etude will not overwrite it unasked. Name another, or pass --overwrite")


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` when the block ends without an error."""
    draft = _draft(path)
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            yield file
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        if error.filename == str(draft):  # a name that the user has never seen
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def copy_folder(source: Path, target: Path) -> None:
    """Make `target`, which must not exist, a copy of `source`."""
    with writing_folder(target) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True)


@contextmanager
def writing_folder(target: Path) -> Iterator[Path]:
    """A new folder that becomes `target`, which must be absent or empty, when the block ends without an error."""
    draft = _draft(target)
    try:
        draft.mkdir()
        yield draft
        for path in draft.rglob("*"):
            if path.is_file():
                _flush(path)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft(path: Path) -> Path:
    make_folder(path.parent)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")


def _flush(path: Path) -> None:
    with path.open("rb" if os.name == "posix" else "r+b") as file:  # a copy of a user's file may be read-only
        os.fsync(file)
