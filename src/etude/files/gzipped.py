"""Files that may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

MAX_RATIO = 500
"""Real text inflates 3 to 50 times, one line over and over about 300 times, and one byte over and over 1,000 times."""
FREE_BYTES = 20_000_000
"""So much may be inflated at any ratio."""

_BUFFER = 2**16


class GzipError(Exception):
    """The file is not gzip, or is cut off. The message is to follow the file's name."""


class InflatesError(GzipError):
    """The file inflates past the limit."""


def suffix_of(path: Path) -> str:
    """In lower case, and that before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_plain(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, inflated if its name ends in `.gz`."""
    with path.open("rb") as file:
        yield inflated(file) if path.suffix.lower() == ".gz" else file


def inflated(file: BinaryIO) -> BinaryIO:
    """Reading from it raises GzipError. `file` stays the caller's to close."""
    return io.BufferedReader(_Inflating(file), _BUFFER)


class _Inflating(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._gzip = file, gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._checked():
            data = self._gzip.read1(min(len(buffer), _BUFFER))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(_BUFFER):  # gzip's own way to the end knows no limit
            pass
        with self._checked():
            return self._gzip.seek(offset, whence)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise GzipError(f"is not a whole gzip file ({error}). Download or compress it again.") from None
        if self._gzip.tell() > FREE_BYTES + MAX_RATIO * self._file.tell():
            raise InflatesError(f"inflates to over {MAX_RATIO} times its size. If that is right, unpack it first.")
