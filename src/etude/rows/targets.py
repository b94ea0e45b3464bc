"""Rows for supervised training."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from etude.core.attempts import Attempt
from etude.rows.replies import by_task, sort_replies


def verified_targets(attempts: Iterable[Attempt], per_task: int) -> list[Attempt]:
    """Each task's shortest distinct passes. Capping them keeps easy tasks from drowning out hard ones."""
    return [
        on_first_prompt(target, tries)
        for tries in by_task(attempts)
        for target in sort_replies(tries).passes[:per_task]
    ]


def unverified_targets(attempts: Iterable[Attempt], per_task: int) -> list[Attempt]:
    """Each task's first whole replies, whatever the grader said: the control for `verified_targets`."""
    return [
        target
        for tries in by_task(attempts)
        for target in [one for one in tries if one.retry == 0 and _whole(one)][:per_task]
    ]


def on_first_prompt(attempt: Attempt, tries: Sequence[Attempt]) -> Attempt:
    """A retry as if it had answered its chain's first prompt, which is the only one that the gate and users send."""
    firsts = (one for one in tries if (one.run, one.chain, one.retry) == (attempt.run, attempt.chain, 0))
    first = next(firsts, attempt)
    return replace(attempt, transcript=replace(attempt.transcript, prompt=first.transcript.prompt))


def _whole(attempt: Attempt) -> bool:
    return attempt.transcript.finish == "stop" and not attempt.crashed
