"""Verdicts for a reply that breaks a guard or a limit."""

from collections.abc import Callable
from contextlib import suppress

from etude.core.attempts import Verdict
from etude.sandbox.jobs import Limit
from etude.sandbox.servers import LateStartError

_TOO_MUCH = {
    "memory": "The code uses too much memory.",
    "output": "The code prints too much.",
    "files": "The code writes too much to disk.",
    "processes": "The code starts too many processes or threads.",
}


def broke_guard(name: str, feedback: str) -> Verdict:
    return Verdict.failed(feedback, cause="guard", details={"guard": name})


def over_limit(limit: Limit) -> Verdict:
    if limit in _TOO_MUCH:
        return broke_guard(limit, _TOO_MUCH[limit])
    return Verdict.failed("The code takes too long.", cause="timeout", details={"limit": limit})


def patiently(check: Callable[[bool], Verdict]) -> Verdict:
    """A check that ran out of time before it began, or without using it on the CPU, is made again, alone."""
    with suppress(LateStartError):
        if (verdict := check(False)).details.get("limit") != "waiting":
            return verdict
    return check(True)
