"""Which stored attempts may become training data."""

from collections import Counter
from functools import cache, cached_property

from etude.core.attempts import Attempt
from etude.core.tasks import Split
from etude.project.imports import IMPORT, split_conversations
from etude.project.parts import Parts
from etude.project.served import SERVE
from etude.rows.held_out import HeldOutPrompts


class Trainable:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._tasks = [*parts.tasks, *parts.guards] if parts.has_tasks else []
        self._train = {task.digest for task in self._tasks if task.split == "train"}
        self._graded_earlier = cache(self._has_other_grader)
        self._withheld = parts.deal.withheld if parts.has_tasks else set()

    def why_not(self, attempt: Attempt) -> str | None:
        """A task that was edited or removed since is not a train task any more."""
        if attempt.origin in ("collected", "repair"):
            if attempt.task_digest not in self._train:
                return "not on today's train tasks"
            if attempt.task_id in self._withheld:
                return "on a near copy of a dev or test task"
            return "graded by an earlier grader" if self._graded_earlier(attempt.run) else None
        if self._conversations.get(attempt.task_id or "", "train") != "train":
            return "in dev or test"
        if attempt.outcome == "pass" and attempt.transcript.cut_off:
            return "cut off"
        if self._held_out.asked_by(attempt):
            return "with a prompt of the project's dev or test tasks"
        return None

    def rated(self) -> list[Attempt]:
        """The served attempts that have feedback and may be trained on, whichever policy answered."""
        store = self._parts.store
        runs = [run.id for run in store.runs.all() if run.kind == SERVE]
        attempts = [store.attempts.get(mark.id) for run in runs for mark in store.attempts.marks(run) if mark.outcome]
        reasons = [self.why_not(attempt) for attempt in attempts]
        if attempts:
            left_out = "; ".join(f"{count} {reason}" for reason, count in Counter(filter(None, reasons)).items())
            self._parts.progress.note(f"{len(attempts)} served replies have feedback. Left out: {left_out or 'none'}.")
        return [attempt for attempt, reason in zip(attempts, reasons, strict=True) if not reason]

    def _has_other_grader(self, run: str) -> bool:
        todays = self._parts.collector.grader
        return bool(self._parts.store.runs.find(run).settings.get("grader", todays) != todays)

    @cached_property
    def _conversations(self) -> dict[str, Split]:
        """Those from logs and from serving. Another program's training data has no splits, and is all train."""
        store, shares = self._parts.store, self._parts.shares
        runs = (run.id for run in store.runs.all() if run.kind in (IMPORT, SERVE))
        return {group: split for run in runs for group, split in split_conversations(store, run, shares).items()}

    @cached_property
    def _held_out(self) -> HeldOutPrompts:
        return HeldOutPrompts(task.prompt for task in self._tasks if task.split != "train")
