"""Numbers, records and users' text as phrases, the same in a terminal, on a page and in Markdown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etude.core.policy import Training
    from etude.core.statistics import Confusion


NONE = "none"
"""The reply that gives no label."""
OPINION = "These rates, and any gain, are the judge's opinion: no program checked the replies. Read some of them."


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.1f}%"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def decided(decision: str, p_value: float, alpha: float, refused: bool = False, more: str = "") -> str:
    """The gate's decision with its p-value. A stored loss may have only that of a gain, which is then left out."""
    if decision == "worse" and p_value > alpha:
        return decision
    said = "refused, though it won on dev" if refused else decision
    return f"{said} (p = {p_value:.2g}; it needs {alpha:.2g} or less{more})"


def left_out(count: int) -> str:
    """To follow a rate."""
    return f"; {count} more left out for errors" if count else ""


def room(max_tokens: int) -> str:
    return (
        f"Both sides had {max_tokens} tokens, which the baseline needed to finish. "
        "Elsewhere a reply is cut off at [collect] max_tokens, so consider raising that."
    )


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes:02}:{rest:02}"


def counts(by_name: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in by_name.items()) or "none"


def confusions(commonest: Sequence[Confusion]) -> str:
    return ", ".join(f"{one.label} as {one.given or 'no label'} ({one.n})" for one in commonest)


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def label_list(labels: Sequence[str]) -> str:
    """As a reply gives them."""
    return ("; " if any("," in label for label in labels) else ", ").join(labels) or NONE


def one_line(text: str, width: int = 40) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def training(made: Training) -> str:
    if made.edit:
        return f'the edit "{one_line(made.edit, 100)}"'
    if made.method == "constrained":
        return "a constraint on its decoding"
    rows = f"{sum(made.rows.values())} {'verified' if made.verified else 'UNVERIFIED'} rows ({counts(made.rows)})"
    name = {"head": "a head", "examples": "an index of examples"}.get(made.method, made.method.upper())
    return f"{name} on {rows}" + (f"; left out: {counts(made.skipped)}" if made.skipped else "")


def literal(text: str) -> str:
    """As Markdown code, so that a user's text stays text."""
    text = " ".join(text.split())
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def fenced(text: str, language: str = "text") -> str:
    """As a block of code, which no line of it can close."""
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"
