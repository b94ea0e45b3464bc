"""Commands, conversations and tables as lines for a terminal."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etude.core.attempts import Verdict
    from etude.core.budget import Usage
    from etude.core.messages import Message


def command(folder: Path, arguments: str) -> str:
    """A command that can be pasted where the user is."""
    return f"etude {arguments}" if folder == Path() else f"etude -C {shlex.quote(str(folder))} {arguments}"


def conversation(messages: Iterable[Message], verdict: Verdict | None = None) -> Iterator[str]:
    for message in messages:
        calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
        yield f"  {message.role}: " + textwrap.indent("\n".join(filter(None, [message.text, *calls])), "    ").lstrip()
    if verdict:
        yield "  => " + ": ".join(filter(None, [verdict.outcome, verdict.cause, verdict.feedback]))


def spent(usage: Sequence[Usage]) -> Iterator[str]:
    yield f"Model calls: {sum(one.calls for one in usage):,}"
    for one in usage:
        read, written = ("unknown" if n is None else f"{n:,}" for n in (one.prompt_tokens, one.completion_tokens))
        yield f"  {one.model}: {one.calls:,} calls; tokens: {read} read, {written} written"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
