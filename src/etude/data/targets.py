"""Targets for supervised training: a task's attempts, with equal replies collapsed and doubtful ones set aside."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from etude.collect.solutions import on_first_prompt
from etude.core.attempts import Attempt


@dataclass(frozen=True, slots=True)
class Replies:
    """Distinct replies, each by its first attempt. Errors, crashes and attempts without a call are in neither."""

    passes: list[Attempt]
    """First attempts before retries, then the shortest first."""
    fails: list[Attempt]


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


def sort_replies(attempts: Sequence[Attempt]) -> Replies:
    """Takes the attempts of one task. A text that both passed and failed is in neither list."""
    passes: dict[Hashable, Attempt] = {}
    fails: dict[Hashable, Attempt] = {}
    flaky = flaky_texts(attempts)
    for attempt in sorted(attempts, key=lambda attempt: attempt.retry):
        if attempt.graded and attempt.transcript.as_sampled and (text := attempt.transcript.written) not in flaky:
            (passes if attempt.outcome == "pass" else fails).setdefault(text, attempt)
    return Replies(
        sorted(passes.values(), key=lambda one: (one.retry, _length(one))),
        [one for text, one in fails.items() if text not in passes],
    )


def flaky_texts(attempts: Sequence[Attempt]) -> set[Hashable]:
    """Those that both passed and failed. A text that was once cut off just before its end is not."""
    passed = {one.transcript.written for one in attempts if one.outcome == "pass"}
    failed = (one for one in attempts if one.graded and one.outcome == "fail" and not one.transcript.cut_off)
    return passed & {one.transcript.written for one in failed}


def by_task(attempts: Iterable[Attempt]) -> Iterator[list[Attempt]]:
    return iter(grouped(attempts, lambda attempt: (attempt.task_id, attempt.task_digest)))


def grouped(attempts: Iterable[Attempt], key: Callable[[Attempt], Hashable]) -> list[list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[key(attempt)].append(attempt)
    return list(groups.values())


def _length(attempt: Attempt) -> int:
    return sum(
        len(turn.reasoning) + len(turn.text) + sum(len(call.arguments) for call in turn.tool_calls)
        for conversation in attempt.transcript.as_sampled
        for turn in conversation.turns
        if turn.role == "assistant"
    )


def _whole(attempt: Attempt) -> bool:
    return attempt.transcript.finish == "stop" and bool(attempt.transcript.as_sampled) and not attempt.crashed
