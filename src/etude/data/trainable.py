"""Which stored attempts may become training data: none that asks what a dev or test task asks."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import regex

from etude.clean.duplicates import NearIndex
from etude.clean.redact import Redactor
from etude.core.attempts import Attempt, Transcript
from etude.core.tasks import Split, Task
from etude.data.imports import IMPORT, split_conversations
from etude.project.context import ProjectContext
from etude.store.runs import SERVE

_TELLING = 16
"""Bytes. A shorter text turns up inside others by chance."""
_NO_LETTER = regex.compile(r"\W+")


class HeldOutPrompts:
    """It errs towards a match: a lost training row costs little, and a leak makes the gate lie."""

    def __init__(self, prompts: Iterable[str]) -> None:
        self._near = NearIndex[None]()
        self._by_start: dict[bytes, set[bytes]] = defaultdict(set)
        redactor = Redactor()
        for prompt in prompts:
            for form in {prompt, redactor.text(prompt), Redactor(ids=True).text(prompt)}:  # as a log would hold it
                self._near.add(None, form)
                self._by_start[_letters(form)[:_TELLING]].add(_letters(form))
        self._all = b"\n".join(prompt for alike in self._by_start.values() for prompt in alike)

    def asked_in(self, transcript: Transcript) -> bool:
        """Whether any user message is nearly a prompt, holds one, or is a part of one, as a template's filling is."""
        return any(self._matches(one.text) for one in (*transcript.prompt, *transcript.turns) if one.role == "user")

    def asked_by(self, attempt: Attempt) -> bool:
        """Nobody asked the worked examples that a skill put into a served prompt."""
        for said in attempt.transcript.as_sampled:
            own = (one for one in said.prompt if attempt.origin != "served" or one.speaker != "system")
            if self.asked_in(Transcript(tuple(own), said.turns)):
                return True
        return False

    def _matches(self, text: str) -> bool:
        letters = _letters(text)
        if self._near.find(text) or (len(letters) >= _TELLING and letters in self._all):
            return True
        return any(
            letters.startswith(prompt, start)
            for start in range(len(letters) - _TELLING + 1)
            for prompt in self._by_start.get(letters[start : start + _TELLING], ())
        )


class Trainable:
    def __init__(self, context: ProjectContext) -> None:
        self._context = context
        self._tasks = [*context.tasks, *context.guards] if context.has_tasks else []
        self._train = {task.digest for task in self._tasks if task.split == "train"}
        self._graded_earlier = cache(self._has_other_grader)
        self._withheld = context.deal.withheld if context.has_tasks else set()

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
        store = self._context.store
        runs = [run.id for run in store.runs.all() if run.kind == SERVE]
        attempts = [
            store.attempts.get(summary.id)
            for run in runs
            for summary in store.attempts.summaries(run)
            if summary.outcome
        ]
        reasons = [self.why_not(attempt) for attempt in attempts]
        if attempts:
            left_out = "; ".join(f"{count} {reason}" for reason, count in Counter(filter(None, reasons)).items())
            self._context.progress.note(
                f"{len(attempts)} served replies have feedback. Left out: {left_out or 'none'}."
            )
        return [attempt for attempt, reason in zip(attempts, reasons, strict=True) if not reason]

    def _has_other_grader(self, run: str) -> bool:
        todays = self._context.collector.grader
        return bool(self._context.store.runs.find(run).settings.get("grader", todays) != todays)

    @cached_property
    def _conversations(self) -> dict[str, Split]:
        """Those from logs and from serving. Another program's training data has no splits, and is all train."""
        store, shares = self._context.store, self._context.shares
        runs = (run.id for run in store.runs.all() if run.kind in (IMPORT, SERVE))
        return {group: split for run in runs for group, split in split_conversations(store, run, shares).items()}

    @cached_property
    def _held_out(self) -> HeldOutPrompts:
        return HeldOutPrompts(task.prompt for task in self._tasks if task.split != "train")


def not_asking(tasks: Sequence[Task], attempts: Sequence[Attempt]) -> list[Attempt]:
    """The attempts that ask what none of the tasks does."""
    prompts = HeldOutPrompts(task.prompt for task in tasks if attempts)
    return [attempt for attempt in attempts if not prompts.asked_by(attempt)]


def _letters(text: str) -> bytes:
    return _NO_LETTER.sub("", unicodedata.normalize("NFKC", text).casefold()).encode()
