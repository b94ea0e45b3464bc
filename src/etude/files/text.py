"""A user's file as text: inflated if it is gzipped, decoded from the encoding that it is in, and cut into lines."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.files.rows import MAX_ROW, Note, too_long

MAX_RATIO = 500
"""Real text inflates 3 to 50 times, one line over and over about 300 times, and one byte over and over 1,000 times."""
FREE_BYTES = 20_000_000
"""So much may be inflated at any ratio."""

_BUFFER = 2**16
_UTF8 = "utf-8-sig"
_SAVED_AS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "koi8-r", "mac-roman"),
)
_COMMONEST, _ITS_ODDS = "cp1252", 2
"""A few accents fit many code pages about equally well."""
_LEAST_CONFIDENCE = 0.01
_HEAD, _SAMPLE = 4096, 200_000
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_WORD = re.compile(r"[^\s,;|\"]{0,20}[^\x00-\x7f][^\s,;|\"]{0,20}")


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


def find_encoding(stream: BinaryIO, name: str, note: Note) -> str:
    """Spreadsheets save their system's code page, or UTF-16, and do not say so. Leaves the stream at its start.

    It is UTF-8 also where nothing fits, so that reading names the line at fault.
    """
    if not stream.seekable():
        return _UTF8
    sample = _sample(stream)
    stream.seek(0)
    if b"\0" not in sample[:_HEAD] and _has_utf8(sample):
        return _UTF8
    import chardet

    guesses = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=_SAVED_AS)
    best = max(guesses, key=lambda one: one["confidence"] * (_ITS_ODDS if one["encoding"] == _COMMONEST else 1))
    likely = best["encoding"] == _COMMONEST or best["confidence"] >= _LEAST_CONFIDENCE
    if not (encoding := best["encoding"]) or not likely or (b"\0" in sample and not encoding.startswith("utf")):
        return _UTF8
    word = None if encoding.startswith("utf") else _WORD.search(sample.decode(encoding, "ignore"))
    check = f', which gives "{word[0]}". If that is wrong, save it as UTF-8' if word else ""
    note(f"{name} is read as {encoding}{check}.")
    return encoding


def read_lines(stream: BinaryIO, name: str, encoding: str = _UTF8) -> Iterator[str]:
    """Lines end at LF, CRLF or CR, which all become LF, and at nothing else: U+2028 is text."""
    number = 0
    with io.TextIOWrapper(stream, encoding=encoding) as text:
        try:
            while line := text.readline(MAX_ROW + 1):
                number += 1
                if len(line) > MAX_ROW:
                    raise too_long(f"{name}, line {number}")
                yield _without_nul(line, name, number)
        except UnicodeDecodeError as error:
            raise _not_utf8(name, number + _line_of(error)) from None


def read_text(stream: BinaryIO, name: str, limit: int, advice: str = "Make it smaller", encoding: str = _UTF8) -> str:
    """The whole text, of at most `limit` bytes."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is larger than {limit // 10**6} MB. {advice}.")
    try:
        return _without_nul(data.decode(encoding), name, 1)
    except UnicodeDecodeError as error:
        raise _not_utf8(name, _line_of(error)) from None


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


def _sample(stream: BinaryIO) -> bytes:
    """The start, if it has the NULs of UTF-16. Else the first lines that are not ASCII, however late they come."""
    if b"\0" in (head := stream.read(_HEAD)):
        return head
    stream.seek(0)
    sample = bytearray()
    for line in iter(partial(stream.readline, MAX_ROW), b""):
        sample += b"" if line.isascii() else line
        if len(sample) >= _SAMPLE or len(line) == MAX_ROW:
            break
    return bytes(sample)


def _has_utf8(sample: bytes) -> bool:
    """More than chance explains. A file that is partly UTF-8 is damaged, and a code page would garble the rest."""
    runs = _NOT_ASCII.findall(sample)
    valid = (run for run in runs if run.decode(errors="ignore").encode() == run)
    return 10 * sum(map(len, valid)) >= sum(map(len, runs))


def _without_nul(text: str, name: str, first_line: int) -> str:
    """UTF-16 without a byte-order mark, and many binary files, are valid UTF-8 that is full of NULs."""
    if (position := text.find("\0")) >= 0:
        raise _not_utf8(name, first_line + text.count("\n", 0, position), ", since it has a NUL character")
    return text


def _line_of(error: UnicodeDecodeError) -> int:
    """The line of the bad byte, counted from the start of the chunk that was being decoded."""
    return len(error.object[: error.start + 1].splitlines())


def _not_utf8(name: str, line: int, cause: str = "") -> InputError:
    return InputError(
        f'{name}, line {line}: this is not UTF-8 text{cause}. Save the file as UTF-8 (in Excel: "CSV UTF-8").'
    )
