"""Bytes to lines. Text is UTF-8, with or without a byte-order mark, unless the caller knows better."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.rows import MAX_ROW, too_long

UTF8 = "utf-8-sig"


def read_lines(stream: BinaryIO, name: str, encoding: str = UTF8) -> Iterator[str]:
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


def read_text(stream: BinaryIO, name: str, limit: int, advice: str = "Make it smaller", encoding: str = UTF8) -> str:
    """The whole text, of at most `limit` bytes."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is larger than {limit // 10**6} MB. {advice}.")
    try:
        return _without_nul(data.decode(encoding), name, 1)
    except UnicodeDecodeError as error:
        raise _not_utf8(name, _line_of(error)) from None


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
