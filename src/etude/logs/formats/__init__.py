"""The log formats. To add one, write its file and list it in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass

from etude.logs.content import MALFORMED, Record
from etude.logs.conversation import Roles
from etude.logs.formats import (
    amp,
    anthropic,
    atif,
    bare,
    claude_code,
    codex,
    cursor,
    direction,
    doc,
    gemini,
    openai,
    opencode,
    otel,
    sharegpt,
    swe_agent,
    telegram,
)
from etude.logs.formats.reader import Reader, each_record


@dataclass(frozen=True, slots=True, eq=False)
class Format:
    name: str
    claims: Callable[[Record], object]
    reader: Callable[[Roles], Reader]
    spans_records: bool = False
    """Whether a conversation takes many records."""
    groups_replies: bool = True
    """Whether the log says which calls belong to which reply. If not, only replies with text are counted."""


# The first claim wins. A record that holds a whole conversation can carry any other key, such as a span's id, so those
# formats come first. Several of them have a `messages` key, and the plainest is the last. So has a whole
# recording of Gemini's.
FORMATS = (
    Format("sharegpt", sharegpt.claims, each_record(sharegpt.read)),
    Format("atif", atif.claims, each_record(atif.read)),
    Format("telegram", telegram.claims, each_record(telegram.read)),
    Format("swe_agent", swe_agent.claims, each_record(swe_agent.read)),
    Format("amp", amp.claims, each_record(amp.read)),
    Format("opencode", opencode.claims, each_record(opencode.read)),
    Format("gemini", gemini.claims, gemini.Recording, spans_records=True),
    Format("anthropic", anthropic.claims, each_record(anthropic.read)),
    Format("openai", openai.claims, each_record(openai.read)),
    Format("cursor", cursor.claims, cursor.Session, spans_records=True),
    Format("claude_code", claude_code.claims, claude_code.Session, spans_records=True),
    Format("codex", codex.claims, codex.Rollout, spans_records=True, groups_replies=False),
    Format("otel", otel.claims, otel.Traces, spans_records=True),
    Format("direction", direction.claims, direction.ChatLog, spans_records=True),
    Format("messages", bare.claims, bare.Messages, spans_records=True),
    Format("doc", doc.claims, each_record(doc.read)),
)
_AFTER: dict[Format | None, tuple[Format, ...]] = {kind: (kind, *FORMATS) for kind in FORMATS if kind.spans_records}


def format_of(record: Record, previous: Format | None = None) -> Format | None:
    """`previous` is the format of the record before, which is tried first if its conversations go on."""
    for kind in _AFTER.get(previous, FORMATS):
        try:
            if kind.claims(record):
                return kind
        except MALFORMED:
            continue
    return None
