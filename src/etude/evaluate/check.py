"""Checking the tasks and their grader before any model time is spent: whether their verdicts can be trusted."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment
from etude.core.errors import InputError
from etude.core.interrupts import in_threads
from etude.core.messages import Message
from etude.core.tasks import Task, wording
from etude.envs.builtin import BuiltIn
from etude.envs.openings import preview
from etude.evaluate.objections import Regraded, regrade
from etude.models.spending import Step, tokens_in
from etude.project.context import ProjectContext
from etude.rollout.grading import error_verdict, grade, grade_turns, play
from etude.tasks.recognition import Row

FaultKind = Literal["reference", "form", "cheat", "flaky", "error"]

_MOST_UNSOUND = 0.1
_LENDERS = 200
"""Another task's answer may need a model to grade, so it is tried on no more tasks than this."""
_BORROWED = "another task's answer"
_EMPTY = {"an empty reply": "", "white space": " \n"}
_REPEATS = 2
_MOST_LEAKED = 0.05
"""Of dev and test. Public data sets have a few equal prompts in their own train and test."""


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
    takes_borrowed: bool = False
    """Whether another task's answer was not refused."""


@dataclass(frozen=True, slots=True)
class Checked:
    tasks: int
    references: int
    """Tasks whose reference the environment can put as a reply."""
    references_passed: int
    forms_tried: int
    """The references in other forms, which must pass too."""
    forms_refused: int
    cheats_tried: int
    cheats_accepted: int
    flaky: list[str]
    faults: list[Fault]
    """Every failed reference or form, accepted cheat, flaky task and grader error, with its reason."""
    duplicates: list[list[str]]
    """Tasks that ask the same."""
    leaks: list[list[str]]
    """Those of the duplicates that lie in more than one split."""
    left_out: list[str]
    """The train tasks among the leaks. `improve` does not train on them."""
    too_leaky: bool
    """Whether a leak crosses the tasks' own groups, or the leaks take in much of dev and test."""
    near_copies: list[list[str]]
    """Tasks that ask nearly the same, and lie in more than one split."""
    remedy: str
    """What to set, where the faults are so many that `improve` would stop."""
    objections: list[Regraded]
    """The verdicts that a person has called wrong, each with today's."""

    @property
    def sound(self) -> bool:
        return not self.faults and not self.too_leaky and all(one.agrees is not False for one in self.objections)


def check(context: ProjectContext, repeats: int) -> Checked:
    if repeats < 1:
        raise InputError("repeats must be at least 1")
    tasks, objections = context.tasks, context.store.objections.newest()
    results, duplicates = _check(context, tasks, repeats, len(objections)), _duplicates(context)
    faults = [fault for result in results for fault in result.faults]
    leaks = _leaks(duplicates)
    own_groups = {task.id: Row.of(task).group for task in context.read_tasks} if leaks else {}
    leaked, held_out = (sum(task.split != "train" for task in tasks) for tasks in (chain(*leaks), context.tasks))
    return Checked(
        tasks=len(results),
        references=sum(result.reference is not None for result in results),
        references_passed=sum(result.reference is True for result in results),
        forms_tried=sum(result.forms for result in results),
        forms_refused=sum(fault.kind == "form" for fault in faults),
        cheats_tried=sum(result.cheats for result in results),
        cheats_accepted=sum(fault.kind == "cheat" for fault in faults),
        flaky=[fault.task_id for fault in faults if fault.kind == "flaky"],
        faults=faults,
        duplicates=[[task.id for task in alike] for alike in duplicates],
        leaks=[[task.id for task in alike] for alike in leaks],
        left_out=_in_train(leaks),
        too_leaky=leaked > _MOST_LEAKED * held_out or any(own_groups[task.id] for task in chain(*leaks)),
        near_copies=[straddle.tasks for straddle in context.deal.straddling],
        remedy=_remedy(context.environment) if too_faulty(results, context.tasks) else "",
        objections=regrade(context, objections),
    )


def unfit_for_training(context: ProjectContext) -> set[str]:
    """The ids of tasks with a fault, and of train tasks that ask what a dev or test task asks.

    Dev and test stay whole, so that every test of the gate is on the same tasks. A grader that is at fault too often
    for the gate to mean anything is an InputError.
    """
    known = context.store.checks.sound(context.collector.grader)
    results = _check(context, [task for task in context.tasks if task.digest not in known], _REPEATS)
    faults = [result.faults[0] for result in results if result.faults]
    if faults:
        found = (
            f"{len(faults)} of {len(context.tasks)} tasks fail the check. Task {faults[0].task_id}: {faults[0].reason}"
        )
        if too_faulty(results, context.tasks):
            raise InputError(f"{found}. `etude check` lists them. {_remedy(context.environment)}, or add --no-check")
        context.progress.warn(f"{found}. None of them is trained on; `etude check` lists them.")
    if leaked := set(_in_train(_leaks(_duplicates(context)))):
        context.progress.warn(f"{len(leaked)} train tasks ask what a dev or test task asks, and are left out.")
    return leaked | {fault.task_id for fault in faults}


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
        if _reads_reply_alone(environment):
            return grade(environment, task, Transcript(task.messages, tuple(turns)))
        return play(environment, task, turns)[1] if with_tools else grade_turns(environment, task, turns)

    faults = list(_reference_faults(task, [verdict_on(solution, with_tools=True) for _ in range(repeats) if solution]))
    reference = not faults if solution else None
    wrong = {
        name: verdict
        for replies, wanted in ((forms, "pass"), (cheats, "fail"))
        for name, reply in replies.items()
        if (verdict := verdict_on([Message("assistant", reply)])).outcome != wanted
    }
    faults += [_fault(task, name, verdict) for name, verdict in wrong.items()]
    inner = TaskCheck(None, [])
    if isinstance(environment, BuiltIn) and environment.answers:
        inner = check_task(environment.answers, task, 1, lender)
    tried = (len(forms) + inner.forms, len(cheats) + inner.cheats)
    return TaskCheck(reference, faults + inner.faults, *tried, _BORROWED in wrong or inner.takes_borrowed)


def too_faulty(results: Sequence[TaskCheck], tasks: Sequence[Task]) -> bool:
    """Whether a gain under this grader would mean nothing. Tasks without a result are sound."""
    lent = sum(result.takes_borrowed for result in results)
    faulty = sum(bool(result.faults) for result in results)
    return faulty > _MOST_UNSOUND * len(tasks) or lent > _MOST_UNSOUND * min(len(tasks), _LENDERS)


def prompt_of(environment: Environment, task: Task) -> Sequence[Message]:
    """As the model gets it; or the task's own messages, if the environment fails, which `check_task` reports."""
    with suppress(Exception):
        return preview(environment, task).messages
    return task.messages


def _announce(context: ProjectContext, tasks: Sequence[Task], objections: int) -> None:
    """Only a judge makes the check call a model: once for a task's reference, and for each cheat and objection."""
    if not (environment := context.environment).judged:
        return
    cases = objections
    for task in tasks:
        with suppress(Exception):  # which the check reports
            cases += bool(environment.solve(task)) + len(environment.cheats(task))
    if cases:
        call = context.judge.call(tokens_in(tasks[0].messages))
        context.provider.forecast.begin("check", lambda: [Step("check", cases, [call])])


def _check(context: ProjectContext, tasks: Sequence[Task], repeats: int, objections: int = 0) -> list[TaskCheck]:
    if not tasks:
        return []
    _announce(context, tasks, objections)
    environment, others, results = context.environment, lenders(context.tasks), []

    def check_one(task: Task) -> TaskCheck:
        return check_task(environment, task, repeats, others.get(task.id))

    work = nullcontext(map(check_one, tasks)) if _reads_reply_alone(environment) else in_threads(check_one, tasks)
    with work as checks, context.progress.bar("check", len(tasks)) as advance:
        for task, result in zip(tasks, checks, strict=True):
            context.store.checks.record(context.collector.grader, task.digest, sound=not result.faults)
            results.append(result)
            advance()
    return results


def _duplicates(context: ProjectContext) -> list[list[Task]]:
    """One question about two databases is two tasks, so where the texts agree, the whole prompts must too."""
    worded_alike = _alike(context.tasks, lambda task: task.messages)
    return [same for tasks in worded_alike for same in _alike(tasks, partial(prompt_of, context.environment))]


def _leaks(duplicates: Sequence[list[Task]]) -> list[list[Task]]:
    return [alike for alike in duplicates if len({task.split for task in alike}) > 1]


def _in_train(leaks: Sequence[list[Task]]) -> list[str]:
    return [task.id for alike in leaks for task in alike if task.split == "train"]


def _alike(tasks: Sequence[Task], messages: Callable[[Task], Sequence[Message]]) -> list[list[Task]]:
    groups = defaultdict(list)
    for task in tasks:
        groups[wording(message.text for message in messages(task))].append(task)
    return [same for same in groups.values() if len(same) > 1]


def _remedy(environment: Environment) -> str:
    """What to do about many faults."""
    own = (environment.answers or environment).remedy if isinstance(environment, BuiltIn) else ""
    return own or "Mend the tasks or the grader"


def _reads_reply_alone(environment: Environment) -> bool:
    return isinstance(environment, BuiltIn) and environment.reads_reply_alone


def _fault(task: Task, name: str, verdict: Verdict) -> Fault:
    if verdict.outcome == "error":
        return Fault(task.id, "error", f"the grader fails on {name}: {verdict.feedback}")
    if verdict.outcome == "pass":
        return Fault(task.id, "cheat", f"this passes: {name}")
    return Fault(task.id, "form", f"the reference fails {name}")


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
