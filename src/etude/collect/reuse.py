"""Taking over the chains of earlier runs that differ from a run only in their tasks and grader."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from etude.collect.watch import ErrorWatch
from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.environment import Environment, Opening
from etude.core.errors import AttemptError, EtudeError
from etude.core.hashing import digest
from etude.core.interrupts import in_threads
from etude.core.messages import Message, ToolSpec
from etude.core.progress import Progress
from etude.core.skill import Skill
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn
from etude.envs.openings import started
from etude.envs.tools import Toolbox
from etude.models.wrappers import show_skill, without_examples
from etude.rollout.agents import ToolError, call_tool
from etude.rollout.engine import Scratches, after
from etude.rollout.grading import error_verdict, grade_attempt
from etude.rollout.workspace import command_prompt
from etude.store.attempts import Head
from etude.store.runs import Run
from etude.store.store import Store

Request = tuple[tuple[Message, ...], tuple[ToolSpec, ...]]
"""The messages and tools that a model is sent first, but for its examples, which follow from those and the policy."""
T = TypeVar("T")
Place = tuple[str, int]
"""A task's id, and the number of one of its chains."""

_KEPT_AT_ONCE = 2000
_TASKS_AT_ONCE = 64
_THREADS = min(32, (os.cpu_count() or 1) + 4)  # as many as grade in a collection


class ToolsChanged(Exception):
    """A stored call no longer gets the result that the model was shown."""


@dataclass(frozen=True, slots=True)
class Regrader:
    """Grades a stored chain again, as far as today's task and environment would have sent the model the same.

    It asks no model. The stored tool calls are made again, which also restores the tools' state and the folder.
    """

    environment: Environment
    skill: Skill | None
    command: bool
    """Whether a program of the user's makes the attempts: a command, or an agent."""
    same_files: Set[str]
    """The runs in which an unchanged task had today's files. The store has no record of those that a command saw."""
    _scratches: Scratches = field(default_factory=Scratches, init=False)

    def close(self) -> None:
        self._scratches.close()

    def request(self, task: Task) -> Request | None:
        """None where no stored attempt can stand in for a new one."""
        # The user's own grader may read the files that a command left, and those are gone.
        if self.command and not isinstance(self.environment, BuiltIn):
            return None
        with (
            suppress(Exception),  # a new attempt will meet it too, and tell
            self._scratches.folder() as folder,
            started(self.environment, task, folder) as opening,
        ):
            return None if opening.brief else self._request(opening)  # the brief of then is not stored
        return None

    def chain(self, task: Task, stored: Sequence[Attempt]) -> Iterator[tuple[Attempt, Verdict]]:
        """Today's verdicts, up to the first retry that is no longer needed or would be told something else."""
        last = None
        for attempt in stored:
            if (verdict := self._verdict(task, last, attempt)) is None:
                return
            yield attempt, verdict
            last = replace(attempt, verdict=verdict)
            if not last.can_be_retried:
                return

    def _verdict(self, task: Task, last: Attempt | None, attempt: Attempt) -> Verdict | None:
        transcript = attempt.transcript
        try:
            with self._scratches.folder() as folder, started(self.environment, task, folder) as fresh:
                opening = after(last, task, fresh)
                if self._request(opening) != _request(attempt):
                    return None
                unchanged = attempt.task_digest == task.digest and attempt.run in self.same_files
                if self.command and opening.workspace and not unchanged:
                    return None
                if transcript.finish == "error":  # no grader had a part in a command's crash
                    return attempt.verdict if self.command and attempt.crashed else None
                verdict = self._replay(task, opening, transcript, folder)
        except ToolsChanged:
            raise
        except Exception as error:
            if isinstance(error, EtudeError) and not isinstance(error, AttemptError):
                raise
            verdict = error_verdict(error)
        return None if verdict.outcome == attempt.outcome == "error" else verdict

    def _replay(self, task: Task, opening: Opening, transcript: Transcript, folder: Path) -> Verdict:
        tools = Toolbox(opening.tools)
        calls = (call for turn in transcript.turns for call in turn.tool_calls)
        results = (turn for turn in transcript.turns if turn.role == "tool")
        for call, result in zip(calls, results, strict=False):  # the calls of the last turn have no results
            try:
                if call_tool(call, tools) != result:
                    raise ToolsChanged
            except ToolError:
                raise ToolsChanged from None
        return grade_attempt(self.environment, task, replace(transcript, prompt=tuple(opening.messages), folder=folder))

    def _request(self, opening: Opening) -> Request:
        tools = Toolbox(opening.tools).specs
        if self.command:
            return command_prompt(opening), tools
        return without_examples(show_skill(self.skill, opening.messages) if self.skill else opening.messages), tools


def conditions(settings: Mapping[str, Any]) -> str:
    """A digest of a run's settings without its tasks and grader, equal before and after they were stored."""
    return digest(to_jsonable_python({key: value for key, value in settings.items() if key not in ("tasks", "grader")}))


@dataclass
class Takeover:
    """Each chain is stored whole or not at all, so after a kill the same call takes over the rest."""

    store: Store
    regrader: Regrader
    progress: Progress
    run: Run
    announce: Callable[[int], None]
    """Is told how many chains are about to be graded again."""
    erred: set[Place] = field(default_factory=set, init=False)
    """Chains whose grading met an error. The next call grades them again, so they need no new sample."""
    _owed: set[Place] = field(default_factory=set, init=False)
    _tools_changed: bool = field(default=False, init=False)

    def take(self, tasks: Sequence[Task], k: int) -> None:
        """For those of the tasks' k chains that the run has not begun. No earlier chain serves two of them."""
        if not (sources := self._sources()):
            return
        own = [head for head in self.store.reuses.heads(self.run.id) if head.outcome != "error"]
        self._owed = {(task.id, number) for task in tasks for number in range(k)}
        self._owed -= {(head.task_id, head.chain) for head in own}
        kept, others = self._keep(sources, tasks, {head.original for head in own})
        lacking = {task_id for task_id, _ in self._owed}
        regraded = self._regrade(self._match([task for task in tasks if task.id in lacking], others))
        if kept or regraded:
            self.progress.note(
                f"Reused {kept + regraded} attempts of earlier runs: {kept} as they were, and {regraded} graded again."
            )

    def _sources(self) -> list[Run]:
        """Newest first."""
        others = (run for run in reversed(self.store.runs.all()) if run.kind == self.run.kind and run.id != self.run.id)
        own = conditions(self.run.settings)
        return [run for run in others if conditions(run.settings) == own]

    def _keep(self, sources: Sequence[Run], tasks: Sequence[Task], taken: set[str]) -> tuple[int, list[Head]]:
        """Copy the chains whose task and grader are unchanged. Returns their attempts' count, and the other chains."""
        digests, kept = {task.id: task.digest for task in tasks}, 0
        others: dict[str, Head] = {}
        for source in sources:
            same_grader, unchanged = source.settings["grader"] == self.run.settings["grader"], []
            for head in self.store.reuses.heads(source.id) if self._owed else ():
                if head.original in taken:
                    continue
                holds = same_grader and head.outcome != "error" and digests.get(head.task_id) == head.task_digest
                if holds and (head.task_id, head.chain) in self._owed:
                    unchanged.append(head)
                    self._owed.remove((head.task_id, head.chain))
                    taken.add(head.original)
                elif head.original not in others or others[head.original].outcome == "error":
                    others[head.original] = head
            kept += sum(self.store.reuses.keep(some, self.run.id) for some in _portions(unchanged, _KEPT_AT_ONCE))
        return kept, [head for original, head in others.items() if original not in taken]

    def _match(self, tasks: Sequence[Task], heads: Sequence[Head]) -> list[tuple[Task, list[Head]]]:
        """Each task with earlier chains that began with its request: its own first, then those of another id."""
        if not (tasks and heads):
            return []
        stored = {head.prompt: head.id for head in heads}
        asked = {prompt: digest(_request(self.store.attempts.get(attempt))) for prompt, attempt in stored.items()}
        offers: defaultdict[tuple[str, int], dict[str, Head]] = defaultdict(dict)
        for head in sorted(heads, key=lambda head: head.outcome == "error"):
            offers[asked[head.prompt], head.chain].setdefault(head.task_id, head)
        with in_threads(lambda task: digest(self.regrader.request(task)), tasks) as results:
            requests = dict(zip((task.id for task in tasks), results, strict=True))

        found, owed = defaultdict(list), sorted(self._owed)
        own = {(task_id, number): offers[requests[task_id], number].pop(task_id, None) for task_id, number in owed}
        for (task_id, number), its_own in own.items():
            spare = offers[requests[task_id], number]
            if its_own or spare:
                found[task_id].append(its_own or spare.pop(next(iter(spare))))
        return [(task, found[task.id]) for task in tasks if task.id in found]

    def _regrade(self, matched: Sequence[tuple[Task, list[Head]]]) -> int:
        if not matched:
            return 0
        self.announce(sum(len(heads) for _, heads in matched))
        regraded, watch = 0, ErrorWatch.of(self.store, self.run.id, self.progress)
        with self.progress.bar("grade again", len(matched)) as advance:
            for some in _portions(matched, _TASKS_AT_ONCE):
                for attempt in self._store_regraded(some, advance):
                    watch.see(attempt)
                    if attempt.outcome == "error":
                        self.erred.add((str(attempt.task_id), attempt.chain))
                    else:
                        regraded += 1
        return regraded

    def _store_regraded(self, matched: Sequence[tuple[Task, list[Head]]], advance: Callable[[], None]) -> list[Attempt]:
        work, pairs = [(task, self._load(heads)) for task, heads in matched], []
        with in_threads(lambda one: self._graded(*one), work, _THREADS) as results:
            for graded in results:
                pairs += graded
                advance()
        pairs = [(source, attempt) for source, attempt in pairs if not self._outdated(source)]
        self.store.reuses.add(pairs)
        return [attempt for _, attempt in pairs]

    def _load(self, heads: Sequence[Head]) -> list[list[Attempt]]:
        chains = defaultdict(list)
        for run, task_id in {(head.run, head.task_id) for head in heads}:
            for attempt in self.store.attempts.of_task(task_id, [run]):
                chains[run, task_id, attempt.chain].append(attempt)
        return [chains[head.run, head.task_id, head.chain] for head in heads]

    def _graded(self, task: Task, chains: Sequence[Sequence[Attempt]]) -> list[tuple[Attempt, Attempt]]:
        """Each stored attempt that can be taken, with what it becomes in this run."""
        if self._outdated(chains[0][0]):
            return []
        try:
            return [
                (source, replace(source, run=self.run.id, task_id=task.id, task_digest=task.digest, verdict=verdict))
                for chain in chains
                for source, verdict in self.regrader.chain(task, chain)
            ]
        except ToolsChanged:
            self._tools_changed = True
            return []

    def _outdated(self, attempt: Attempt) -> bool:
        """Once one tool result is seen to differ, no further attempt that was offered tools is taken.

        To keep those that happened to meet no change would favour the ones that use their tools least.
        """
        return self._tools_changed and bool(attempt.transcript.tools)


def _request(attempt: Attempt) -> Request:
    return without_examples(attempt.transcript.prompt), attempt.transcript.tools


def _portions(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while some := list(islice(rest, size)):
        yield some
