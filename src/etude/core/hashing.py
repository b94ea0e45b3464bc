"""Content hashes and derived seeds, equal on every machine and in every release."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping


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
