"""Whether a grader that no digest covers whole, as a Python function, still gives the verdicts that it gave."""

import time
from collections.abc import Sequence
from dataclasses import replace

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment
from etude.core.hashing import digest
from etude.core.tasks import Task
from etude.rollout.grading import grade
from etude.store.store import Store

_SECONDS, _FEWEST = 5, 16
"""A slow grader is likely a paid one, so it gets only a sample."""
_REPEATS = 6


def verdicts_hold(store: Store, runs: Sequence[str], environment: Environment, tasks: Sequence[Task]) -> bool:
    """For a grader of replies alone. One that disagrees with itself is noisy, which is no sign of a change."""
    by_digest = {task.digest: task for task in tasks}
    replies: dict[str, tuple[Task, Transcript, Verdict]] = {}
    for one in (one for run in runs for one in store.attempts.of_run(run)):
        if one.graded and one.verdict and (task := by_digest.get(str(one.task_digest))):
            said = replace(one.transcript, prompt=task.messages)
            replies[digest(task.digest, said.reply, one.outcome, one.verdict.score)] = task, said, one.verdict

    def now(task: Task, said: Transcript) -> tuple[str, float | None]:
        return (verdict := grade(environment, task, said)).outcome, verdict.score

    began = time.monotonic()
    for number, (task, said, then) in enumerate(replies[key] for key in sorted(replies)):
        if number >= _FEWEST and time.monotonic() - began > _SECONDS:
            break
        if (first := now(task, said)) != (then.outcome, then.score):
            return any(now(task, said) != first for _ in range(_REPEATS))
    return True
