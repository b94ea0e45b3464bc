"""Grading a stored chain again, as far as today's task and environment would have sent the model the same."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.environment import Environment, Opening
from etude.core.errors import AttemptError, EtudeError
from etude.core.messages import Message
from etude.core.skill import Skill
from etude.core.tasks import Task
from etude.core.tools import Toolbox, ToolSpec
from etude.envs.builtin import BuiltIn
from etude.models.skilled import show_skill
from etude.rollout.agents import command_prompt
from etude.rollout.chains import start
from etude.rollout.chat import ToolError, call_tool
from etude.rollout.grading import error_verdict, grade_attempt
from etude.rollout.scratch import Scratches

Request = tuple[tuple[Message, ...], tuple[ToolSpec, ...]]
"""The messages and tools that a model is sent first."""


class ToolsChanged(Exception):
    """A stored call no longer gets the result that the model was shown."""


@dataclass(frozen=True, slots=True)
class Regrader:
    """Asks no model. The stored tool calls are made again, which also restores the tools' state and the folder."""

    environment: Environment
    skill: Skill | None
    command: bool
    """Whether the policy is an agent command."""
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
        with suppress(Exception), self._scratches.folder() as folder:  # a new attempt will meet it too, and tell
            return self._request(start(self.environment, task, None, folder))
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
            with self._scratches.folder() as folder:
                opening = start(self.environment, task, last, folder)
                if self._request(opening) != (transcript.prompt, transcript.tools):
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
        return show_skill(self.skill, opening.messages) if self.skill else tuple(opening.messages), tools
