"""A reply as it was written, and the limit on its length."""

from etude.core.attempts import Transcript, Verdict
from etude.envs.guards import broke_guard

MAX_REPLY = 1_000_000
"""Characters, without reasoning."""


def last_text(transcript: Transcript) -> str:
    """The model's last message, with its reasoning and outer space."""
    return next((turn.text for turn in reversed(transcript.turns) if turn.role == "assistant"), "")


def check_length(reply: str, most: int = MAX_REPLY) -> Verdict | None:
    return broke_guard("size", f"The reply is longer than {most:,} characters.") if len(reply) > most else None
