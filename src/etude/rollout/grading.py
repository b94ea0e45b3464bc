"""The boundary around an environment: whatever it does, a verdict comes out."""

import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment, Opening
from etude.core.errors import AttemptError
from etude.core.messages import Message
from etude.core.sampling import BudgetSpent
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn
from etude.envs.openings import started
from etude.envs.tools import Toolbox
from etude.models.faults import RefusedError
from etude.net.event_loops import awaited
from etude.sandbox.scratch import scratch

REFUSED = "refused"
"""In the details of an error for which the request itself is to blame."""

_NOT_ACCEPTED = "That was not accepted."
_CUT_OFF = {"length": "The reply was cut off at the token limit.", "turns": "You ran out of turns before answering."}


@dataclass(frozen=True)
class Ungraded(Environment):
    """The environment's prompt and tools, and a pass for every reply that has ended."""

    environment: Environment

    def start(self, task: Task, folder: Path) -> Opening:
        return self.environment.start(task, folder)

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        return Verdict.passed()


def shapes_prompt(environment: Environment) -> bool:
    """Whether it has a part in what the model is sent."""
    return type(environment).start is not Environment.start


def grade(environment: Environment, task: Task, transcript: Transcript) -> Verdict:
    """A reply that was cut off fails unread, so it can never become a training target."""
    if transcript.cut_off:
        return Verdict.failed(_CUT_OFF[transcript.finish], cause="cut_off")
    if transcript.finish in ("failed", "timeout"):
        return Verdict.failed(transcript.turns[-1].text, cause="format" if transcript.finish == "failed" else "timeout")
    try:
        verdict: object = awaited(environment.grade(task, transcript))
    except (Exception, SystemExit) as error:
        return error_verdict(error)
    if not isinstance(verdict, Verdict):
        return Verdict.error(f"grade returned {verdict!r}; return Verdict.passed() or Verdict.failed(feedback)")
    return verdict


def grade_attempt(environment: Environment, task: Task, transcript: Transcript) -> Verdict:
    """A reply on which a built-in grader breaks twice, while it passes the reference in between, is a `crash`."""
    verdict = grade(environment, task, transcript)
    if verdict.outcome != "error" or not _passes_reference(environment, task):
        return verdict
    verdict = grade(environment, task, transcript)
    return Verdict.failed(verdict.feedback, cause="crash") if verdict.outcome == "error" else verdict


def _passes_reference(environment: Environment, task: Task) -> bool:
    """Users' graders and judges depend on what Etude cannot see, so their errors stay errors."""
    if not isinstance(environment, BuiltIn) or environment.judged:
        return False
    try:
        turns = environment.solve(task)
    except Exception:
        return False
    return turns is not None and grade_turns(environment, task, turns).outcome == "pass"


def grade_turns(environment: Environment, task: Task, turns: Sequence[Message]) -> Verdict:
    """Grade turns that no model made here, as an attempt of their own in a fresh folder."""
    try:
        with scratch() as folder, started(environment, task, folder) as opening:
            return grade(environment, task, Transcript(tuple(opening.messages), tuple(turns), folder=folder))
    except Exception as error:
        return error_verdict(error)


def play(environment: Environment, task: Task, turns: Sequence[Message]) -> tuple[Transcript, Verdict]:
    """Like `grade_turns`, but the turns' tool calls are really made, and their results replace any that were given."""
    try:
        with scratch() as folder, started(environment, task, folder) as opening:
            tools = Toolbox(opening.tools)
            made = tuple(_with_results(turns, tools) if tools.runnable else turns)
            transcript = Transcript(tuple(opening.messages), made, tools.specs, folder=folder)
            return transcript, grade(environment, task, transcript)
    except Exception as error:
        return Transcript(task.messages, (), finish="error"), error_verdict(error)


def _with_results(turns: Sequence[Message], tools: Toolbox) -> Iterator[Message]:
    for turn in turns:
        if turn.role != "tool":
            yield turn
            yield from () if tools.ends_attempt(turn.tool_calls) else map(tools.answer, turn.tool_calls)


def error_verdict(error: BaseException) -> Verdict:
    if isinstance(error, BudgetSpent):  # by a judge. The attempt is still owed
        raise error
    if isinstance(error, RefusedError):
        return replace(Verdict.error(str(error)), details={REFUSED: True})
    if isinstance(error, AttemptError):
        return Verdict.error(str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Verdict.error(f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})")


def feedback_message(task: Task, transcript: Transcript, verdict: Verdict) -> Message:
    """What a retry is told. Feedback that quotes the reference is withheld, whichever environment wrote it."""
    feedback = verdict.feedback or _NOT_ACCEPTED
    references = task.reference if isinstance(task.reference, list) else [task.reference]
    if any(_quotes(feedback, str(reference), transcript.reply) for reference in references if reference is not None):
        feedback = _NOT_ACCEPTED
    return Message("user", f"{feedback}\nTry again.", speaker="environment")


def _quotes(feedback: str, reference: str, reply: str) -> bool:
    """Whether the reference is in the feedback, apart from any echo of the model's own reply."""
    words = r"\s+".join(map(re.escape, reference.split()))
    rest = feedback.replace(reply, " ") if len(reply) > len(reference) else feedback
    return bool(words and re.search(rf"(?<!\w){words}(?!\w)", rest, re.IGNORECASE))
