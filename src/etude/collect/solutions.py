"""The stored solutions to tasks that no chain solved. Only those count that today's grader has passed."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic_core import to_jsonable_python

from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.environment import Environment
from etude.core.interrupts import in_threads
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.tasks import Task
from etude.rollout.grading import error_verdict, play
from etude.store.runs import Run
from etude.store.store import Store

Source = Literal["teacher", "reference", "person"]
REPAIR = "repair"
SOURCES: tuple[Source, ...] = ("person", "teacher", "reference")
"""The most trusted first."""

_BRIEF_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Solutions:
    store: Store
    environment: Environment
    grader: str
    progress: Progress
    harness: Mapping[str, object]
    """The agent or the simulated user through which a teacher's attempts are made today."""

    def find(self, tasks: Sequence[Task], sources: Sequence[Source] = SOURCES) -> list[Attempt]:
        """For each task, the newest from the first source that has one. Those of an earlier grader are graded again."""
        runs = [run for run in self.store.runs.all() if run.kind == REPAIR]
        found: dict[str | None, Attempt] = {}
        for source in sources:
            own = [run for run in runs if run.settings["source"] == source and self._may_count(run)]
            todays = [run.id for run in own if run.settings["grader"] == self.grader]
            fresh = dict(self._newest([task for task in tasks if task.id not in found], todays))
            others = [task for task in tasks if task.id not in found and task.id not in fresh]
            if stale := dict(self._newest(others, [run.id for run in own])):
                fresh |= self._grade_again(source, [task for task in others if task.id in stale], stale)
            found.update(fresh.items())
        return [found[task.id] for task in tasks if task.id in found]

    def verify(
        self,
        source: Source,
        tasks: Sequence[Task],
        solution: Callable[[Task], Sequence[Message] | None],
        stale: Mapping[str, Attempt] | None = None,
    ) -> list[Verdict | None]:
        """Store the solutions that pass. None stands for a task without one. `stale` has those that they come from."""
        store = self.store

        def attempt(task: Task) -> tuple[Transcript, Verdict] | None:
            try:
                turns = solution(task)
            except Exception as error:
                return Transcript(task.messages, ()), error_verdict(error)
            return play(self.environment, task, turns) if turns else None

        verdicts, began = [], time.monotonic()
        with (
            store.runs.working_on(REPAIR, self._settings(source), self.progress.note) as run,
            in_threads(attempt, tasks) as results,
        ):
            for task, played in zip(tasks, results, strict=True):
                if time.monotonic() - began > _BRIEF_SECONDS:
                    self.progress.require_time(0)
                verdicts.append(played[1] if played else None)
                if played and played[1].outcome == "pass":
                    chain = len(store.attempts.of_task(task.id, [run]))
                    made = Attempt(run, task.id, task.digest, None, chain, 0, *played, "repair")
                    if stale:
                        store.reuses.add([(stale[task.id], made)])
                    else:
                        store.attempts.add(made)
            store.runs.finish(run, {"solutions": store.tallies.totals(run).passed})
        return verdicts

    def _may_count(self, run: Run) -> bool:
        """What a teacher said to an agent or a user cannot be played again, and holds only for that very one."""
        if run.settings["source"] != "teacher":
            return True
        match run.settings.get("request"):
            case [_, {"agent": _} | {"user": _} as harness]:
                return [harness, run.settings["grader"]] == [to_jsonable_python(self.harness), self.grader]
        return not self.harness

    def _newest(self, tasks: Sequence[Task], runs: Sequence[str]) -> Iterator[tuple[str, Attempt]]:
        for task in tasks if runs else ():
            tries = [one for one in self.store.attempts.of_task(task.id, runs) if one.task_digest == task.digest]
            if passes := [one for one in tries if one.outcome == "pass"]:
                yield task.id, on_first_prompt(passes[-1], tries)

    def _grade_again(self, source: Source, tasks: Sequence[Task], stale: Mapping[str, Attempt]) -> dict[str, Attempt]:
        self.verify(source, tasks, lambda task: stale[task.id].transcript.turns, stale)
        return dict(self._newest(tasks, [self.store.runs.id_of(REPAIR, self._settings(source))]))

    def _settings(self, source: Source) -> dict[str, object]:
        return {"source": source, "grader": self.grader}


def on_first_prompt(attempt: Attempt, tries: Sequence[Attempt]) -> Attempt:
    """A retry as if it had answered its chain's first prompt, which is the only one that the gate and users send."""
    firsts = (one for one in tries if (one.run, one.chain, one.retry) == (attempt.run, attempt.chain, 0))
    first = next(firsts, attempt)
    return replace(attempt, transcript=replace(attempt.transcript, prompt=first.transcript.prompt))
