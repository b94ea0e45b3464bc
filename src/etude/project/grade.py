"""Grading replies that were made elsewhere. Nothing is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from etude.core.attempts import Cause, Outcome
from etude.core.errors import InputError
from etude.core.halting import in_threads
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.files.tables import column, read_rows
from etude.ingest.cells import as_label, as_text
from etude.project.parts import Parts
from etude.rollout.grading import grade_turns


@dataclass(frozen=True, slots=True)
class Graded:
    task_id: str
    outcome: Outcome
    cause: Cause | None
    feedback: str
    rewards: Mapping[str, float]
    score: float | None = None


def grade_file(parts: Parts, path: Path) -> list[Graded]:
    tasks = {task.id: task for task in parts.read_tasks}
    replies = []
    for row in read_rows(path):
        task_id = as_label(column(row, "task_id"))
        if task_id not in tasks:
            raise InputError(f"{row.where}: there is no task {task_id!r} in {parts.config.tasks.path}")
        replies.append((tasks[task_id], as_text(column(row, "reply"))))

    def grade_one(row: tuple[Task, str]) -> Graded:
        task, reply = row
        verdict = grade_turns(parts.environment, task, [Message("assistant", reply)])
        return Graded(task.id, verdict.outcome, verdict.cause, verdict.feedback, verdict.rewards, verdict.score)

    results = []
    with in_threads(grade_one, replies) as graded, parts.progress.bar("grade", len(replies)) as advance:
        for result in graded:
            results.append(result)
            advance()
    return results
