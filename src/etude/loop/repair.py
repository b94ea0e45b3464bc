"""Verified solutions to tasks that no chain solved: what rescues a model too weak to teach itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.attempts import Attempt, Verdict
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.loop.collection import Collector
from etude.loop.solutions import REPAIR, Source
from etude.rollout.settings import Plan

TEACHER_RETRIES = 2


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

    def submit(self, task: Task, reply: str) -> Verdict:
        """Grade a person's solution, and keep it if it passes."""
        [verdict] = self.collector.solutions.verify("person", [task], lambda _: [Message("assistant", reply)])
        assert verdict is not None
        return verdict

    def _ask_teacher(self, tasks: Sequence[Task]) -> None:
        engines = self.collector.engines
        plan = replace(self.plan, k=1, retries=max(self.plan.retries, TEACHER_RETRIES))
        teacher = engines.policy(engines.required_teacher("to repair tasks"))
        made = self.collector.collect(
            REPAIR, teacher, self.train, plan, "repair", only=tasks, tags={"source": "teacher"}
        )
        made.require_verdicts()


def checked_source(name: str) -> Source:
    match name:
        case "teacher" | "reference":
            return name
    raise InputError(f"a repair comes from the teacher or the reference, not {name!r}")
