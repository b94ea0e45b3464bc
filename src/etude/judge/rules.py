"""Fixed scores for attempts that need no model's opinion."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.judge.cases import Opinion

VERSION = "1"

_REPEATS = 3
_LONGEST_COMPLAINT = 300
_OUTAGE = re.compile(
    r"connection (refused|reset by peer)|temporary failure in name resolution|no space left on device"
    r"|(429|50[234])\W+(\w+ error\W+)?(too many requests|bad gateway|service unavailable|gateway time-?out)"
    r"|rate limit (exceeded|reached)",
    re.IGNORECASE,
)


def apply_rules(transcript: Transcript, verdict: Verdict | None) -> tuple[str, Opinion] | None:
    """The name and the opinion of the first rule that holds. A fault of the machinery is no zero: it has no value."""
    outcome, cause = (verdict.outcome, verdict.cause) if verdict else (None, None)
    if outcome == "error" or cause == "crash" or transcript.finish == "error":
        return "error", Opinion(None, verdict.feedback if verdict else "", environment_fault=True)
    if verdict and cause == "guard":
        return "guard", Opinion(0.0, f"It broke the guard {verdict.details.get('guard', 'of its environment')}.")
    if outcome == "fail" and (line := _outage(transcript.all_turns)):
        return "outage", Opinion(None, f"Its last tool call met an outage: {line}", environment_fault=True)
    if transcript.cut_off or cause == "cut_off":
        return "cut_off", Opinion(0.0, "It was cut off.")
    if outcome != "pass" and not any(turn.answer or turn.tool_calls for turn in _own(transcript.turns)):
        return "empty", Opinion(0.0, "The reply is empty.")
    if _goes_in_circles(transcript.all_turns):
        return "repeated", Opinion(0.0, "It repeats an action that keeps getting the same result.")
    return None


def _own(turns: Sequence[Message]) -> list[Message]:
    return [turn for turn in turns if turn.role == "assistant"]


def _outage(turns: Sequence[Message]) -> str | None:
    """From the first or last line of the last result. What the model asked for by name may be an echo, or a topic."""
    results = [index for index, turn in enumerate(turns) if turn.speaker == "environment"]
    if not results:
        return None
    lines = turns[results[-1]].text.strip().splitlines()
    asked = [turn.text + "".join(call.arguments for call in turn.tool_calls) for turn in _own(turns[: results[-1]])]
    if asked and _OUTAGE.search(asked[-1]):
        return None
    return next((one for one in lines[:1] + lines[-1:] if len(one) <= _LONGEST_COMPLAINT and _OUTAGE.search(one)), None)


def _goes_in_circles(turns: Sequence[Message]) -> bool:
    """Whether at least half of the actions are ones that got the same result three times."""
    counts = Counter(_actions(turns))
    repeated = sum(count for count in counts.values() if count >= _REPEATS)
    return repeated > 0 and 2 * repeated >= counts.total()


def _actions(turns: Sequence[Message]) -> Iterator[tuple[str, ...]]:
    """Each tool call with its result. Some agents write their actions as text, which the environment answers."""
    pending: dict[str | None, tuple[str, str]] = {}
    for turn in turns:
        if turn.role == "assistant":
            calls = {call.id: (call.name, call.arguments) for call in turn.tool_calls}
            pending = {None: ("", turn.answer)} if not calls else pending | calls
        elif turn.speaker == "environment" and (action := pending.pop(turn.call_id, None)):
            yield (*action, turn.text)
