"""Writing to disk. A crash leaves a file whole or absent, a project's state stays private, and a refusal is named."""

import errno
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO

from etude.core.errors import EtudeError, InputError, gist

STATE = ".etude"
"""The folder of all that Etude writes for a project. It is private to its owner, and ignored by Git."""

_RULES = ".gitignore"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_NUMBER = re.compile(r"(?:\[Errno|\(os error) (\d+)")  # as Python and `copytree` give it, and as Rust does
_WORDING = re.compile(
    r"PytorchStreamWriter|unexpected pos \d+|open file failed|File .* cannot be opened"  # torch
    r"|\d+ requested and \d+ written"  # numpy
)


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


def copy_folder(source: Path, target: Path) -> None:
    """Make `target`, which must not exist, a copy of `source`."""
    with writing_folder(target) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True)


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """A disk that refuses a write becomes one error, whichever library met it. Any other error passes as it is."""
    try:
        yield
    except EtudeError:
        raise
    except Exception as error:
        if (reason := _refusal(error)) is None:
            raise
        raise EtudeError(
            f"cannot write in {folder}: {reason}. See that the disk has room and that you may write there, "
            "and run the same command again"
        ) from error


def check_writable(target: Path, advice: str) -> None:
    """For before long work, whose result will be this file or folder. It leaves nothing behind."""
    try:
        TemporaryFile(dir=next(folder for folder in target.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}. {advice}") from None


def refuse_existing(*paths: Path) -> None:
    """For before the work of a command that writes where the user says."""
    if taken := next(filter(os.path.lexists, paths), None):
        raise InputError(f"{taken} exists, and Etude will not overwrite it unasked. Name another, or pass --overwrite")


def make_folder(folder: Path) -> Path:
    """With its parents. If it lies in a project's state, that is private before anything is put there."""
    if state := next((one for one in (folder, *folder.parents) if one.name == STATE), None):
        state.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        keep_private(state)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_private(state: Path) -> None:
    """A folder that is absent, read-only or another user's stays as it is, so that it can still be read."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(state.stat().st_mode)) & _OTHERS:
            state.chmod(mode & ~_OTHERS)
    with suppress(OSError):
        if not (rules := state / _RULES).exists() or not rules.stat().st_size:
            rules.write_text("*\n")


def remove_if_empty(folder: Path) -> None:
    """A state folder with only its rules for Git counts as empty. Raises OSError for any other."""
    if folder.name == STATE and [path.name for path in folder.iterdir()] == [_RULES]:
        (folder / _RULES).unlink()
    folder.rmdir()


def _draft(path: Path) -> Path:
    make_folder(path.parent)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")


def _flush(path: Path) -> None:
    with path.open("rb" if os.name == "posix" else "r+b") as file:  # a copy of a user's file may be read-only
        os.fsync(file)


def _refusal(error: Exception) -> str | None:
    if (number := _NUMBER.search(str(error))) and int(number[1]) in _REFUSALS:
        return os.strerror(int(number[1]))
    return gist(error) if _WORDING.search(str(error)) else None
