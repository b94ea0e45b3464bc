"""The `function` environment: the grader is a Python function that the project was created with."""

import numbers
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from pydantic import Field

from etude.core.attempts import Transcript, Verdict
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.settings import Settings
from etude.core.tasks import Task
from etude.envs.answer.expected import NOT_RIGHT, references_of
from etude.envs.builtin import Assets, BuiltIn, check_length
from etude.net.event_loops import awaited

Graded = bool | float | Verdict
Reward = Callable[[Task, str], Graded | Awaitable[Graded]]

FUNCTION = "function"

_AS_A_FILE = 'write the grader as a file, and set [tasks] env = "file.py:Class"'


class FunctionSettings(Settings):
    digest: str
    """Identifies the reward function. `Project.create` writes it."""
    threshold: float = Field(default=1.0, gt=0, le=1)
    """The least score that passes."""


class FunctionEnvironment(BuiltIn):
    """The function is never stored, so only the process that was given it can grade. Any process can `start`."""

    version = 1

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = FunctionSettings.model_validate(options)
        self.reward: Reward | None = None

    def required_reward(self) -> Reward:
        if self.reward is None:
            raise InputError(
                "this project is graded by a Python function, which Etude does not store. Do this on the project "
                f"that Project.create(..., reward=...) returns, or {_AS_A_FILE}"
            )
        return self.reward

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        if not (reply := transcript.reply):
            return Verdict.failed("The reply is empty.", cause="format")
        if refusal := check_length(reply):
            return refusal
        return self._verdict(awaited(self.required_reward()(task, reply)))

    def solve(self, task: Task) -> Sequence[Message] | None:
        """None unless the function passes the reference, which may be no reply, but something to check one by."""
        try:
            turns = (Message("assistant", references_of(task)[0]),)
            return turns if self.grade(task, Transcript(task.messages, turns)).outcome == "pass" else None
        except Exception:
            return None

    def assets(self, tasks: Sequence[Task]) -> Assets:
        raise InputError(f"a Python function cannot be sent to a launched run or to Ray. Work here, or {_AS_A_FILE}")

    def _verdict(self, result: object) -> Verdict:
        result = result.item() if hasattr(result, "item") else result  # a number of NumPy or PyTorch
        if isinstance(result, Verdict):
            return result
        if not isinstance(result, numbers.Real) or not 0 <= float(result) <= 1:
            return Verdict.error(f"reward returned {result!r:.80}; return a bool, a number from 0 to 1, or a Verdict")
        score = None if isinstance(result, bool) else float(result)
        if float(result) >= self.settings.threshold:
            return Verdict.passed(score=score)
        return Verdict.failed(NOT_RIGHT, score=score)
