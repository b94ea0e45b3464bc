"""A disk that refuses a write, as one error. Each library has its own exception for it, and few name the place."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from etude.core.errors import EtudeError, InputError
from etude.models.reading import gist

_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_NUMBER = re.compile(r"(?:\[Errno|\(os error) (\d+)")  # as Python and `copytree` give it, and as Rust does
_WORDING = re.compile(
    r"PytorchStreamWriter|unexpected pos \d+|open file failed|File .* cannot be opened"  # torch
    r"|\d+ requested and \d+ written"  # numpy
)


def check_writable(target: Path, advice: str) -> None:
    """For before long work, whose result will be this file or folder. It leaves nothing behind."""
    try:
        TemporaryFile(dir=next(folder for folder in target.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}. {advice}") from None


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Any other error passes as it is."""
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


def _refusal(error: Exception) -> str | None:
    if (number := _NUMBER.search(str(error))) and int(number[1]) in _REFUSALS:
        return os.strerror(int(number[1]))
    return gist(error) if _WORDING.search(str(error)) else None
