"""The conversations of one log file, streamed from its lines, the items of its array, or its indented documents.
OpenCode's database is read too, and its sessions are numbered like lines.

Unlike a task file, a log is not refused for one bad record: that is counted, with its reason, and reading goes on.
"""

import codecs
import io
import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from etude.files.text import MAX_RATIO, GzipError, InflatesError, inflated, suffix_of
from etude.logs.content import MALFORMED, RefusedError, parse
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats import Format, format_of, opencode
from etude.logs.formats.reader import Reader
from etude.logs.summary import Tally

MAX_RECORD = 500_000_000
"""Bytes. A record is parsed whole, in several times its size of memory."""

_HEAD = 2**20
_PASSAGE = 4000
_ARRAY = re.compile(rb"\[\s*[\[{\]]")
_SQLITE = b"SQLite format 3\0"
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class Piece:
    """A whole file or, of JSON Lines, the lines in a range of bytes."""

    path: Path
    size: int
    start: int = 0
    first_line: int = 1
    whole: bool = True


@dataclass(frozen=True, slots=True)
class _Fault:
    reason: str


_Located = tuple[int, Any]
"""A line's number, and the value or the fault that starts there."""

_Layout = Literal["lines", "array", "documents", "prose", "binary", "database"]

_TOO_LONG = _Fault(f"a record of over {MAX_RECORD // 10**6} MB; the rest of the file is unread")
_OTHER_DATABASE = _Fault(
    "a database that Etude cannot read. For OpenCode, name the output of `opencode export SESSION`; for Cursor, its "
    "agent-transcripts folder"
)


def read_piece(piece: Piece, name: str, roles: Roles, tally: Tally) -> Iterator[Conversation]:
    """Each record's format is told from its content, so one file can mix several. `name` stands for the file."""
    readers: dict[Format, Reader] = {}
    kind, accounted = None, tally.accounted
    for line, value in read_records(piece):
        record = value if isinstance(value, dict) else _as_record(value)
        if record is None or (kind := format_of(record, kind)) is None:
            tally.skip(value.reason if isinstance(value, _Fault) else "a record of no known format", f"{name}:{line}")
            continue
        reader = readers.get(kind) or readers.setdefault(kind, kind.reader(roles))
        try:
            conversations = reader.add(record)
        except (RefusedError, *MALFORMED) as error:
            tally.skip(_reason(kind, error), f"{name}:{line}")
        else:
            if found := conversations and _finished(conversations, kind, name, line, tally):
                yield from found
            elif not kind.spans_records:
                tally.skip(f"{kind.name}: no messages", f"{name}:{line}")
    yield from _still_open(readers, name, tally)
    if kind and tally.accounted == accounted:
        tally.skip(f"{kind.name}: no messages", name)


def cut(piece: Piece, size: int) -> Iterator[Piece]:
    """Pieces of about `size` bytes, if the file is plain JSON Lines of whole conversations."""
    if piece.size <= size or not _stands_alone(piece):
        yield piece
        return
    with piece.path.open("rb") as stream:
        if _is_gzip(stream) or _layout(stream, piece.path) != "lines":
            yield piece
            return
        start, line = stream.tell(), 1
        while block := stream.read(size):
            length = len(block) + len(rest := stream.readline(MAX_RECORD))
            yield Piece(piece.path, length, start, line, whole=False)
            start, line = start + length, line + block.count(b"\n") + rest.count(b"\n")


def _still_open(readers: dict[Format, Reader], name: str, tally: Tally) -> Iterator[Conversation]:
    for kind, reader in readers.items():
        try:
            conversations = reader.finish()
        except (RefusedError, *MALFORMED) as error:
            tally.skip(_reason(kind, error), name)
        else:
            yield from _finished(conversations, kind, name, 0, tally)


def _reason(kind: Format, error: Exception) -> str:
    """Other errors' own words could quote a secret."""
    return f"{kind.name}: {error if isinstance(error, RefusedError) else 'a field is missing or of the wrong type'}"


def _finished(ended: Iterable[Conversation], kind: Format, name: str, line: int, tally: Tally) -> list[Conversation]:
    source = name if kind.spans_records else f"{name}:{line}"
    found = [conversation.read_from(source) for conversation in ended if conversation.messages]
    for conversation in found:
        tally.count(conversation, kind)
    return found


def _stands_alone(piece: Piece) -> bool:
    """Whether the file's first record is a whole conversation. If so, the file can be read in pieces."""
    record = _as_record(next(read_records(piece), (0, None))[1])
    kind = record and format_of(record)
    return isinstance(kind, Format) and not kind.spans_records


def _as_record(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return value
    return {"messages": value} if isinstance(value, list) else None


def read_records(piece: Piece) -> Iterator[_Located]:
    number = piece.first_line
    try:
        with _opened(piece.path) as stream:
            if not piece.whole:
                stream.seek(piece.start)
                located = _lines(stream, piece)
            elif (layout := _layout(stream, piece.path)) == "database":
                located = enumerate(opencode.exports(piece.path), 1)
            else:
                located = _READERS[layout](stream)
            for number, value in located:
                yield number, value
    except InflatesError:
        yield number, _Fault(f"a gzip file that inflates over {MAX_RATIO} times; unpack it to have the rest read")
    except GzipError:
        yield number, _Fault("a broken gzip file; the rest of it is unread")
    except sqlite3.Error as error:
        yield number, _OTHER_DATABASE if str(error).startswith("no such") else _Fault(f"cannot be read: {error}")
    except OSError as error:
        yield number, _Fault(f"cannot be read: {error.strerror}")


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb", buffering=2**16) as file:
        yield inflated(file) if _is_gzip(file) else file


def _is_gzip(file: BinaryIO) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == b"\x1f\x8b"


def _layout(stream: BinaryIO, path: Path) -> _Layout:
    """Leaves the stream at its start, after any byte-order mark."""
    head = stream.read(2**14)
    if head.count(b"\n") < 3:
        head += stream.read(_HEAD)
    stream.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    head = head.removeprefix(codecs.BOM_UTF8).strip()
    cr_alone = b"\r" in head and b"\n" not in head  # at which only the reader of documents ends a line
    first, _, rest = head.partition(b"\r" if cr_alone else b"\n")
    lines: _Layout = "documents" if cr_alone else "lines"
    if b"\0" in head[:16]:
        return "database" if head.startswith(_SQLITE) else "binary"
    if _ARRAY.match(head):
        return lines if rest and not isinstance(_value(first), _Fault) else "array"
    if not head.startswith(b"{"):
        return "prose" if suffix_of(path) in (".txt", ".md") else lines
    continued = first.rstrip().endswith((b"{", b"[", b",")) and not rest.startswith(b"{")
    return "documents" if continued else lines


def _value(text: bytes) -> Any:
    try:
        return parse(text)
    except UnicodeDecodeError:
        return _Fault("not UTF-8")
    except (ValueError, RecursionError):
        return _Fault("not valid JSON")


def _lines(stream: BinaryIO, piece: Piece | None = None) -> Iterator[_Located]:
    left = piece.size if piece else float("inf")
    for number in count(piece.first_line if piece else 1):
        if left <= 0 or not (line := stream.readline(MAX_RECORD)):
            return
        if len(line) == MAX_RECORD:
            yield number, _TOO_LONG
            return
        left -= len(line)
        if not line.isspace():
            yield number, _value(line)


def _values(stream: BinaryIO, *, in_array: bool) -> Iterator[_Located]:
    """There is no finding the next value after a syntax error, so that ends the file."""
    source = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape")
    text, line = source.read(_HEAD), 1
    position = text.index("[") + 1 if in_array else 0
    line += text.count("\n", 0, position)
    while True:
        start = cast(re.Match[str], _GAP.match(text, position)).end()
        try:
            end = _DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            if len(text) - start >= MAX_RECORD:
                yield line, _TOO_LONG
                return
            if _may_go_on(error, text) and (more := source.read(max(_HEAD, len(text) - start))):
                text, position = text[position:] + more, 0
                continue
            if text[start:].strip() != ("]" if in_array else ""):
                fault_line = line + text.count("\n", position, getattr(error, "pos", start))
                yield fault_line, _Fault("not valid JSON; the rest of the file is unread")
            return
        yield line + text.count("\n", position, start), _value(text[start:end].encode(errors="surrogateescape"))
        position, line = end, line + text.count("\n", position, end)


def _may_go_on(error: Exception, text: str) -> bool:
    """Whether the error may only mean that the value has not been read to its end."""
    return isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 16 or "Unterminated" in error.msg)


def _prose(stream: BinaryIO) -> Iterator[_Located]:
    """Plain text, as ready documents of a page or so. They end at an empty line where there is one."""
    lines: list[bytes] = []
    size, first = 0, 1
    for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD), b""), 1):
        if len(line) == MAX_RECORD:
            yield number, _TOO_LONG
            break
        lines.append(line)
        size += len(line)
        if size > (_PASSAGE if line.isspace() else 2 * _PASSAGE):
            yield first, _passage(lines)
            lines, size, first = [], 0, number + 1
    if lines:
        yield first, _passage(lines)


def _passage(lines: list[bytes]) -> Any:
    try:
        return {"doc": b"".join(lines).decode().replace("\r\n", "\n").strip()}
    except UnicodeDecodeError:
        return _Fault("not UTF-8")


_READERS: dict[_Layout, Callable[[BinaryIO], Iterator[_Located]]] = {
    "lines": _lines,
    "array": lambda stream: _values(stream, in_array=True),
    "documents": lambda stream: _values(stream, in_array=False),
    "prose": _prose,
    "binary": lambda _: iter([(1, _Fault("not UTF-8 text; save the file as UTF-8"))]),
}
