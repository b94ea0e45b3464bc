"""A person's objections to verdicts as a test of the grader: today's grader on each reply, against their word."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.attempts import Attempt, Outcome, Transcript, Verdict
from etude.core.environment import Environment
from etude.core.interrupts import in_threads
from etude.core.tasks import Task, wording
from etude.core.words import one_line
from etude.envs.openings import started
from etude.project.context import ProjectContext
from etude.rollout.grading import error_verdict, grade, play
from etude.sandbox.scratch import scratch
from etude.store.mistakes import Objection, Right


@dataclass(frozen=True, slots=True)
class Regraded:
    attempt: str
    task_id: str
    reply: str
    wanted: Right
    """By the person."""
    note: str
    outcome: Outcome | None = None
    """Today's. None where the project has no such task, or the grader needs the files that an agent left."""
    feedback: str = ""

    @property
    def agrees(self) -> bool | None:
        return None if self.outcome is None else self.outcome == self.wanted

    def sentence(self) -> str:
        given = {"pass": "passes", "fail": "fails"}.get(str(self.outcome), "meets an error")
        said = f"{self.task_id}: {one_line(self.reply, 80)!r} should {self.wanted}, and {given}"
        return said + (f". Your note: {one_line(self.note, 200)}" if self.note else "")


def can_be_objected_to(attempt: Attempt) -> bool:
    """Whether the project's grader read it, and so can be asked again."""
    return attempt.graded and attempt.origin in ("collected", "repair") and attempt.transcript.finish == "stop"


def regrade(context: ProjectContext, objections: Sequence[Objection]) -> list[Regraded]:
    """Nothing is stored, so no rate and no gate changes."""
    if not objections:
        return []
    environment, tasks = context.environment, _todays_tasks(context, [one.attempt for one in objections])
    has_agent = bool(context.config.model.command)

    def again(one: Objection) -> Regraded:
        attempt = one.attempt
        untested = Regraded(attempt.id, str(attempt.task_id), attempt.transcript.shown, one.outcome, one.note)
        if (task := tasks.get(attempt.id)) is None:
            return untested
        if not has_agent and attempt.transcript.conversations is None:
            verdict = play(environment, task, attempt.transcript.turns)[1]  # the grader may read what its calls left
        elif (verdict := _without_files(environment, task, attempt.transcript)).outcome == "error":
            return untested
        return replace(untested, task_id=task.id, outcome=verdict.outcome, feedback=verdict.feedback)

    with in_threads(again, objections) as results:
        return list(results)


def _todays_tasks(context: ProjectContext, attempts: Sequence[Attempt]) -> dict[str, Task]:
    """By attempt. A row whose reference was mended asks what it did, though it may have another id now."""
    by_digest, by_wording = {}, defaultdict(list)
    for task in (*context.tasks, *context.guards):
        by_digest[task.digest] = task
        by_wording[wording(task.subject)].append(task)
    found = {}
    for attempt in attempts:
        alike = by_wording.get(context.store.tasks.of(attempt.id).wording or "", [])
        named = [task for task in alike if task.id == attempt.task_id or len(alike) == 1]
        if own := by_digest.get(attempt.task_digest or "", named[0] if named else None):
            found[attempt.id] = own
    return found


def _without_files(environment: Environment, task: Task, said: Transcript) -> Verdict:
    """An agent is not run again. A grader that looks for its files errs, where an empty folder would mislead it."""
    try:
        with scratch() as folder, started(environment, task, folder):
            return grade(environment, task, replace(said, folder=None))
    except Exception as error:
        return error_verdict(error)
