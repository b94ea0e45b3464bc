"""Telling a policy that fails from machinery that is broken, while a run's attempts come in."""

from dataclasses import dataclass, field, replace
from typing import Self

from etude.core.attempts import Attempt, Verdict
from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.store.store import Store

_BROKEN_TASKS = 100


class ErrorWatch:
    """Tells of the first error and the first crash at once, and stops a run that gives nothing else.

    Tasks that are `known` to have met an error before do not count, so they cannot block a resume.
    """

    def __init__(self, known: set[str], progress: Progress, limit: int) -> None:
        self._known, self._progress, self._limit = known, progress, limit
        self._streak: set[str | None] = set()
        self._told: set[str] = set()

    @classmethod
    def of(cls, store: Store, run: str, progress: Progress, limit: int = _BROKEN_TASKS) -> Self:
        return cls(
            {one.task_id for one in store.attempts.summaries(run) if one.outcome == "error"},
            progress,
            limit,
        )

    def see(self, attempt: Attempt) -> None:
        if attempt.verdict is None or attempt.graded:
            self._streak.clear()
            return
        reason = attempt.verdict.feedback
        what = "a crash" if attempt.crashed else "an error"
        if what not in self._told:
            counts = "as a fail, unless nothing works" if attempt.crashed else "as neither pass nor fail"
            self._progress.warn(f"Task {attempt.task_id} met {what}, which counts {counts}: {reason}")
            self._told.add(what)
        if attempt.task_id not in self._known:
            self._streak.add(attempt.task_id)
        if len(self._streak) == self._limit:
            raise EtudeError(
                f"{self._limit} tasks in a row ended in {what}, the last with: {reason}. "
                "The same command goes on from here"
            )


@dataclass(frozen=True, slots=True)
class Crashes:
    """A crash is stored as an error until an attempt works after it, since a missing key makes every one crash."""

    store: Store
    doubted: list[Attempt] = field(default_factory=list)

    def save(self, attempt: Attempt) -> None:
        """Takes every attempt of the run, as it ends."""
        if attempt.verdict and attempt.crashed:
            self.doubted.append(attempt)
            attempt = replace(attempt, verdict=Verdict.error(attempt.verdict.feedback))
        self.store.attempts.add(attempt)
        if attempt.graded:
            self.confirm()

    def confirm(self) -> None:
        while self.doubted:
            self.store.attempts.add(self.doubted.pop())
