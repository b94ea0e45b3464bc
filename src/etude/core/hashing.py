"""Content hashes and derived seeds, equal on every machine and in every release.

Line ends are no part of a text file's identity, since Git changes them from one checkout to the next.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from difflib import SequenceMatcher

_CONTROLS = bytes({*range(32), 127} - {*b"\b\t\n\f\r\x1b"})
_BYTES_PER_CONTROL = 128


def digest(*parts: object) -> str:
    """Hash JSON values and records to 32 hex digits. The order of a mapping's keys does not matter."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def short_id(*parts: object) -> str:
    """A digest short enough to type, for the few runs and policies of a project."""
    return digest(*parts)[:12]


def derive_seed(*parts: object) -> int:
    """A seed below 2**31, which every model server accepts."""
    return int(digest(*parts)[:8], 16) >> 1


def plain(value: object) -> dict[str, object]:
    """A record's fields. Those at their default are left out, so that a new field changes no stored hash."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field for field in dataclasses.fields(value) if field.compare)
        return {field.name: item for field in fields if (item := getattr(value, field.name)) != field.default}
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"cannot hash a {type(value).__name__}")


def is_text(content: bytes) -> bool:
    """By the rule of Git's `autocrlf`: no NUL, no CR by itself, and hardly any control character."""
    if b"\0" in content or content.count(b"\r") != content.count(b"\r\n"):
        return False
    content = content.removesuffix(b"\x1a").translate(None, b"\r\n")  # DOS ended a text with that byte
    printable = len(content.translate(None, _CONTROLS))
    return len(content) - printable <= printable // _BYTES_PER_CONTROL


def with_lf(content: bytes) -> bytes:
    """Binary content comes back as it is."""
    return content.replace(b"\r\n", b"\n") if b"\r\n" in content and is_text(content) else content


def with_line_ends_of(model: bytes, content: bytes) -> bytes:
    """The lines that `model` has too keep their bytes, and the others end as most of its lines do."""
    if not (is_text(model) and is_text(content)):
        return content
    own, old, new = (one.splitlines(keepends=True) for one in (model, with_lf(model), with_lf(content)))
    end = b"\r\n" if 2 * model.count(b"\r\n") > model.count(b"\n") else b"\n"
    lines = [line.replace(b"\n", end) for line in new]
    for source, target, count in SequenceMatcher(None, old, new).get_matching_blocks():
        lines[target : target + count] = own[source : source + count]
    return b"".join(lines)
