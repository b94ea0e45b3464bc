"""Verified solutions to tasks that no chain solved: what rescues a model too weak to teach itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.errors import InputError
from etude.core.halting import in_threads
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.loop.collection import REPAIR, Collector
from etude.rollout.grading import error_verdict, play
from etude.rollout.settings import Plan
from etude.rows.targets import on_first_prompt

Source = Literal["teacher", "reference", "person"]

TEACHER_RETRIES = 2


@dataclass(frozen=True)
class Repairer:
    collector: Collector
    train: Sequence[Task]
    plan: Plan
    """The teacher keeps to its limits, since the model that learns the solution must too."""

    def solve(self, tasks: Sequence[Task], source: Source) -> list[Attempt]:
        """A solution for as many of the tasks as can have one. Earlier ones, from `source` or a person, come first."""
        known = {one.task_id for one in self.solutions(tasks, ("person", source))}
        owed = [task for task in tasks if task.id not in known]
        if owed and source == "teacher":
            self._ask_teacher(owed)
        elif owed:
            self._verify("reference", owed, self.collector.environment.solve)
        return self.solutions(tasks, ("person", source))

    def submit(self, task: Task, reply: str) -> Verdict:
        """Grade a person's solution, and keep it if it passes."""
        [verdict] = self._verify("person", [task], lambda _: [Message("assistant", reply)])
        assert verdict is not None
        return verdict

    def solutions(self, tasks: Sequence[Task], sources: Sequence[Source]) -> list[Attempt]:
        """For each task, the newest from the first source that has one. Those of an earlier grader are graded again."""
        runs = [run for run in self.collector.store.runs.all() if run.kind == REPAIR]
        found: dict[str | None, Attempt] = {}
        for source in sources:
            own = [run for run in runs if run.settings["source"] == source]
            todays = [run.id for run in own if run.settings["grader"] == self.collector.grader]
            fresh = dict(self._newest([task for task in tasks if task.id not in found], todays))
            others = [task for task in tasks if task.id not in found and task.id not in fresh]
            if stale := dict(self._newest(others, [run.id for run in own])):
                fresh |= self._grade_again(source, [task for task in others if task.id in stale], stale)
            found.update(fresh.items())
        return [found[task.id] for task in tasks if task.id in found]

    def _newest(self, tasks: Sequence[Task], runs: Sequence[str]) -> Iterator[tuple[str, Attempt]]:
        for task in tasks if runs else ():
            tries = [
                one for one in self.collector.store.attempts.of_task(task.id, runs) if one.task_digest == task.digest
            ]
            if passes := [one for one in tries if one.outcome == "pass"]:
                yield task.id, on_first_prompt(passes[-1], tries)

    def _grade_again(self, source: Source, tasks: Sequence[Task], stale: dict[str, Attempt]) -> dict[str, Attempt]:
        self._verify(source, tasks, lambda task: stale[task.id].transcript.turns)
        return dict(self._newest(tasks, [self.collector.store.runs.id_of(REPAIR, self._settings(source))]))

    def _ask_teacher(self, tasks: Sequence[Task]) -> None:
        engines = self.collector.engines
        plan = replace(self.plan, k=1, retries=max(self.plan.retries, TEACHER_RETRIES))
        teacher = engines.policy(engines.required_teacher("to repair tasks"))
        made = self.collector.collect(REPAIR, teacher, self.train, plan, "repair", only=tasks, source="teacher")
        made.require_verdicts()

    def _settings(self, source: Source) -> dict[str, object]:
        return {"source": source, "grader": self.collector.grader}

    def _verify(
        self, source: Source, tasks: Sequence[Task], solution: Callable[[Task], Sequence[Message] | None]
    ) -> list[Verdict | None]:
        """Store the solutions that pass. None stands for a task without one."""
        store, progress = self.collector.store, self.collector.progress

        def attempt(task: Task) -> tuple[Transcript, Verdict] | None:
            try:
                turns = solution(task)
            except Exception as error:
                return Transcript(task.messages, ()), error_verdict(error)
            return play(self.collector.environment, task, turns) if turns else None

        verdicts = []
        with (
            store.runs.working_on(REPAIR, self._settings(source), progress.note) as run,
            in_threads(attempt, tasks) as results,
        ):
            for task, played in zip(tasks, results, strict=True):
                verdicts.append(played[1] if played else None)
                if played and played[1].outcome == "pass":
                    chain = len(store.attempts.of_task(task.id, [run]))
                    store.attempts.add(Attempt(run, task.id, task.digest, None, chain, 0, *played, "repair"))
            store.runs.finish(run, {"solutions": store.tallies.totals(run).passed})
        return verdicts


def checked_source(name: str) -> Source:
    match name:
        case "teacher" | "reference":
            return name
    raise InputError(f"a repair comes from the teacher or the reference, not {name!r}")
