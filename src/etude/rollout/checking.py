"""Whether a task's verdicts can be trusted, found out without a model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn
from etude.rollout.grading import error_verdict, grade, grade_turns, play
from etude.sandbox.scratch import scratch

FaultKind = Literal["reference", "form", "cheat", "flaky", "error"]

_MOST_UNSOUND = 0.1
_LENDERS = 200
"""Another task's answer may need a model to grade, so it is tried on no more tasks than this."""
_BORROWED = "another task's answer"
_EMPTY = {"an empty reply": "", "white space": " \n"}


@dataclass(frozen=True, slots=True)
class Fault:
    task_id: str
    kind: FaultKind
    reason: str


@dataclass(frozen=True, slots=True)
class TaskCheck:
    reference: bool | None
    """Whether it passed every time. None if the environment cannot put it as a reply."""
    faults: list[Fault]
    forms: int = 0
    cheats: int = 0


def lenders(tasks: Sequence[Task]) -> dict[str, Task]:
    """For some of the tasks, spread over all, another whose answer is tried on it. Sorted files have runs of one."""
    chosen = tasks[:: math.ceil(len(tasks) / _LENDERS) or 1]
    return {task.id: chosen[at - len(chosen) // 2] for at, task in enumerate(chosen)}


def check_task(environment: Environment, task: Task, repeats: int, lender: Task | None = None) -> TaskCheck:
    try:
        solution, forms = environment.solve(task), environment.forms(task)
        cheats = _EMPTY | dict(environment.cheats(task))
        if lender and isinstance(environment, BuiltIn) and (borrowed := environment.borrowed(task, lender)):
            cheats[_BORROWED] = borrowed
    except Exception as error:
        return TaskCheck(False, [Fault(task.id, "error", error_verdict(error).feedback)])

    def verdict_on(turns: Sequence[Message], *, with_tools: bool = False) -> Verdict:
        if reads_reply_alone(environment):
            return grade(environment, task, Transcript(task.messages, tuple(turns)))
        return play(environment, task, turns)[1] if with_tools else grade_turns(environment, task, turns)

    faults = list(_reference_faults(task, [verdict_on(solution, with_tools=True) for _ in range(repeats) if solution]))
    reference = not faults if solution else None
    for replies, wanted in ((forms, "pass"), (cheats, "fail")):
        for name, reply in replies.items():
            if (verdict := verdict_on([Message("assistant", reply)])).outcome != wanted:
                faults.append(_fault(task, name, verdict))
    inner = TaskCheck(None, [])
    if isinstance(environment, BuiltIn) and environment.answers:
        inner = check_task(environment.answers, task, 1, lender)
    return TaskCheck(reference, faults + inner.faults, len(forms) + inner.forms, len(cheats) + inner.cheats)


def remedy(environment: Environment) -> str:
    """What to do about many faults."""
    own = (environment.answers or environment).remedy if isinstance(environment, BuiltIn) else ""
    return own or "Mend the tasks or the grader"


def reads_reply_alone(environment: Environment) -> bool:
    return isinstance(environment, BuiltIn) and environment.reads_reply_alone


def too_faulty(results: Sequence[TaskCheck], tasks: Sequence[Task]) -> bool:
    """Whether a gain under this grader would mean nothing. Tasks without a result are sound."""
    lent = sum(_BORROWED in fault.reason for result in results for fault in result.faults)
    faulty = sum(bool(result.faults) for result in results)
    return faulty > _MOST_UNSOUND * len(tasks) or lent > _MOST_UNSOUND * min(len(tasks), _LENDERS)


def _fault(task: Task, name: str, verdict: Verdict) -> Fault:
    if verdict.outcome == "error":
        return Fault(task.id, "error", f"the grader fails on {name}: {verdict.feedback}")
    if verdict.outcome == "pass":
        return Fault(task.id, "cheat", f"this passes: {name}")
    return Fault(task.id, "form", f"the reference fails {name}")


def prompt_of(environment: Environment, task: Task) -> Sequence[Message]:
    """As the model gets it; or the task's own messages, if the environment fails, which `check_task` reports."""
    with suppress(Exception), scratch() as folder:
        return environment.start(task, folder).messages
    return task.messages


def _reference_faults(task: Task, verdicts: list[Verdict]) -> Iterator[Fault]:
    if not (bad := [verdict for verdict in verdicts if verdict.outcome != "pass"]):
        return
    why = ": ".join(filter(None, [bad[0].cause, bad[0].feedback]))
    if bad[0].outcome == "error":
        yield Fault(task.id, "error", f"the grader fails on the reference: {why}")
    elif len(bad) < len(verdicts):
        yield Fault(task.id, "flaky", f"the reference fails {len(bad)} of {len(verdicts)} times ({why})")
    else:
        yield Fault(task.id, "reference", f"the reference fails ({why})")
