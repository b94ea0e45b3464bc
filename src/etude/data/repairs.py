"""Verified solutions to the train tasks that no chain solved: what rescues a model too weak to teach itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.collect.collector import Collector
from etude.collect.solutions import REPAIR, Source
from etude.core.attempts import Attempt, Verdict
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message, ToolCall
from etude.core.tasks import Task
from etude.project.context import ProjectContext
from etude.rollout.grading import Ungraded, play
from etude.rollout.settings import Plan
from etude.store.reviews import RepairItem
from etude.store.store import Store

TEACHER_RETRIES = 2


@dataclass(frozen=True, slots=True)
class Solved:
    source: str
    solved: list[str]
    open: list[str]
    """Tasks for which the source had no solution that passed."""


@dataclass(frozen=True, slots=True)
class RepairView:
    item: RepairItem
    failure: Attempt | None
    """The last of the run's failed first attempts."""
    solution: Attempt | None


@dataclass(frozen=True)
class Repairer:
    collector: Collector
    train: Sequence[Task]
    plan: Plan
    """The teacher keeps to its limits, since the model that learns the solution must too."""

    def solve(self, tasks: Sequence[Task], source: Source) -> list[Attempt]:
        """A solution for as many of the tasks as can have one. Earlier ones, from `source` or a person, come first."""
        solutions = self.collector.solutions
        known = {one.task_id for one in solutions.find(tasks, ("person", source))}
        owed = [task for task in tasks if task.id not in known]
        if owed and source == "teacher":
            self._ask_teacher(owed)
        elif owed:
            solutions.verify("reference", owed, self.collector.environment.solve)
        return solutions.find(tasks, ("person", source))

    def call(self, task: Task, calls: Sequence[ToolCall]) -> dict[str, str]:
        """The result of each of a person's calls, by its id. A tool that is only described gives none."""
        turns = [Message("assistant", tool_calls=(call,)) for call in calls]
        made, verdict = play(Ungraded(self.collector.environment), task, turns)
        if verdict.outcome == "error":
            raise EtudeError(verdict.feedback)
        return {str(turn.call_id): turn.text for turn in made.turns if turn.role == "tool"}

    def submit(self, task: Task, reply: str, calls: Sequence[ToolCall]) -> Verdict:
        """Grade a person's solution, and keep it if it passes. Calls that give no result are a part of the reply."""
        results = self.call(task, calls) if calls else {}
        turns = [Message("assistant", tool_calls=(call,)) for call in calls if call.id in results]
        turns.append(Message("assistant", reply, tool_calls=tuple(call for call in calls if call.id not in results)))
        if not (reply or turns[-1].tool_calls):
            raise InputError("the solution is empty")
        [verdict] = self.collector.solutions.verify("person", [task], lambda _: turns)
        assert verdict is not None
        return verdict

    def _ask_teacher(self, tasks: Sequence[Task]) -> None:
        provider = self.collector.provider
        plan = replace(self.plan, k=1, retries=max(self.plan.retries, TEACHER_RETRIES))
        teacher = provider.policy(provider.required_teacher("to repair tasks"))
        made = self.collector.collect(
            REPAIR, teacher, self.train, plan, "repair", only=tasks, tags={"source": "teacher"}
        )
        made.require_verdicts()


def repairer(context: ProjectContext, seed: int = 0) -> Repairer:
    return Repairer(context.collector, context.split("train", required=False), context.config.collect.plan(seed))


def checked_source(name: str) -> Source:
    match name:
        case "teacher" | "reference":
            return name
    raise InputError(f"a repair comes from the teacher or the reference, not {name!r}")


def stored_solutions(context: ProjectContext, tasks: Sequence[Task]) -> list[Attempt]:
    return context.collector.solutions.find(tasks)


def list_repairs(store: Store, run: str | None) -> list[RepairItem]:
    return list(store.repairs.items(run and store.runs.find(run).id))


def newest_repairs(store: Store) -> list[RepairItem]:
    """One item for each task that the model has not passed since, with those that still need a solution first."""
    newest, outgrown = {item.task_id: item for item in store.repairs.items()}, store.repairs.outgrown()
    left = (item for item in newest.values() if (item.run, item.task_id) not in outgrown)
    return sorted(left, key=lambda item: item.status == "solved")


def next_open(store: Store, task_id: str) -> str | None:
    """The next task by id that needs a solution, and after the last one the first."""
    others = (item.task_id for item in newest_repairs(store) if item.status != "solved" and item.task_id != task_id)
    return min(others, key=lambda other: (other < task_id, other), default=None)


def view_repair(store: Store, task_id: str) -> RepairView:
    item, attempts = _newest_item(store, task_id), store.attempts
    failures = [one for one in attempts.of_task(task_id, [item.run]) if (one.outcome, one.retry) == ("fail", 0)]
    return RepairView(item, failures[-1] if failures else None, attempts.get(item.solution) if item.solution else None)


def solve_repairs(
    context: ProjectContext, source: str | None, task_ids: Sequence[str], run: str | None, seed: int
) -> Solved:
    """By default the open items, from the teacher if there is one. A named task is solved again from a new source."""
    chosen = checked_source(source or ("teacher" if context.config.teacher else "reference"))
    if task_ids:
        tasks = [_task_of(context, _newest_item(context.store, task_id)) for task_id in dict.fromkeys(task_ids)]
    else:
        keys = {item.task_id if item.imported else item.task_digest for item in list_repairs(context.store, run)}
        queued = [task for task in context.learnable if keys & {task.id, task.digest}]
        known = {solution.task_id for solution in stored_solutions(context, queued)}
        tasks = [task for task in queued if task.id not in known]
    solved = {attempt.task_id for attempt in repairer(context, seed).solve(tasks, chosen)}
    ids = [task.id for task in tasks]
    return Solved(chosen, [one for one in ids if one in solved], [one for one in ids if one not in solved])


def submit_repair(context: ProjectContext, task_id: str, reply: str, calls: Sequence[ToolCall] = ()) -> Verdict:
    """Grade a person's solution to a queued task: their calls of its tools, and then a reply. A pass is kept."""
    return repairer(context).submit(_queued(context, task_id), reply.replace("\r\n", "\n").rstrip(), calls)


def call_tools(context: ProjectContext, task_id: str, calls: Sequence[ToolCall]) -> dict[str, str]:
    """On the way to a solution. The calls are made from the first, with fresh tools, and nothing is kept."""
    return repairer(context).call(_queued(context, task_id), calls)


def _queued(context: ProjectContext, task_id: str) -> Task:
    item = _newest_item(context.store, task_id)
    task = _task_of(context, item)
    if not item.imported and item.task_digest != task.digest:
        raise InputError(f"task {task_id!r} has changed since it was queued. Run `etude collect` to queue it anew")
    return task


def _newest_item(store: Store, task_id: str) -> RepairItem:
    if not (items := list(store.repairs.items(task_id=task_id))):
        raise InputError(f"task {task_id!r} is not in the queue; see `etude repair list`")
    return items[-1]


def _task_of(context: ProjectContext, item: RepairItem) -> Task:
    for task in context.split("train", required=False):
        if task.id == item.task_id:
            return task
    raise InputError(
        f"{context.config.tasks.path} has no train task {item.task_id!r}, so no solution to it can be graded"
    )
