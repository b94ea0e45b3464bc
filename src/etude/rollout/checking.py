"""Whether a task's verdicts can be trusted, found out without a model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from etude.core.attempts import Verdict
from etude.core.environment import Environment
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.rollout.grading import error_verdict, grade_turns, play
from etude.sandbox.scratch import scratch

FaultKind = Literal["reference", "cheat", "flaky", "error"]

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
    cheats: int
    faults: list[Fault]


def check_task(environment: Environment, task: Task, repeats: int) -> TaskCheck:
    try:
        solution, cheats = environment.solve(task), _EMPTY | dict(environment.cheats(task))
        verdicts = [play(environment, task, solution)[1] for _ in range(repeats)] if solution else []
    except Exception as error:
        return TaskCheck(False, 0, [Fault(task.id, "error", error_verdict(error).feedback)])
    faults = list(_reference_faults(task, verdicts))
    reference = not faults if solution else None
    for name, reply in cheats.items():
        verdict = grade_turns(environment, task, [Message("assistant", reply)])
        if verdict.outcome == "pass":
            faults.append(Fault(task.id, "cheat", f"this passes: {name}"))
        elif verdict.outcome == "error":
            faults.append(Fault(task.id, "error", f"the grader fails on {name}: {verdict.feedback}"))
    return TaskCheck(reference, len(cheats), faults)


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
