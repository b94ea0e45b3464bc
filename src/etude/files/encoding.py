"""Which encoding a table's text is in. Spreadsheets save their system's code page, or UTF-16, and do not say so."""

import re
from functools import partial
from typing import BinaryIO

from etude.files.rows import MAX_ROW, Note
from etude.files.text import UTF8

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


def find_encoding(stream: BinaryIO, name: str, note: Note) -> str:
    """UTF-8 also where nothing fits, so that reading names the line at fault. Leaves the stream at its start."""
    if not stream.seekable():
        return UTF8
    sample = _sample(stream)
    stream.seek(0)
    if b"\0" not in sample[:_HEAD] and _has_utf8(sample):
        return UTF8
    import chardet

    guesses = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=_SAVED_AS)
    best = max(guesses, key=lambda one: one["confidence"] * (_ITS_ODDS if one["encoding"] == _COMMONEST else 1))
    likely = best["encoding"] == _COMMONEST or best["confidence"] >= _LEAST_CONFIDENCE
    if not (encoding := best["encoding"]) or not likely or (b"\0" in sample and not encoding.startswith("utf")):
        return UTF8
    word = None if encoding.startswith("utf") else _WORD.search(sample.decode(encoding, "ignore"))
    check = f', which gives "{word[0]}". If that is wrong, save it as UTF-8' if word else ""
    note(f"{name} is read as {encoding}{check}.")
    return encoding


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
