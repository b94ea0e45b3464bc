"""Served conversations, stored as attempts, and the feedback that gives them verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from etude.clean.redact import Redactor
from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.settings import Settings
from etude.core.tasks import wording
from etude.store.runs import SERVE
from etude.store.store import Store


class NotRecordedError(InputError):
    """No stored completion has that id."""


class Feedback(Settings):
    id: str = Field(max_length=200)
    outcome: Literal["pass", "fail"]
    choice: int | None = Field(default=None, ge=0)
    comment: str = Field(default="", max_length=10_000)


@dataclass(frozen=True, slots=True)
class Rated:
    id: str
    choice: int
    attempt: str
    run: str
    outcome: str


class Recorder:
    """Each policy's conversations go to one run, which any number of servers can add to."""

    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress, self._redactor = store, progress, Redactor()
        self._runs: dict[Policy, str] = {}

    def record(self, completion: str, policy: Policy, asked: Sequence[Message], choices: Sequence[Transcript]) -> None:
        """`asked` is what the client sent. All requests of a conversation repeat its opening, so that names it."""
        opening = next((message.text for message in asked if message.role == "user"), "")
        conversation, run = f"served-{wording([self._redactor.text(opening)])}", self._run(policy)
        attempts = [
            Attempt(run, conversation, digest(one.prompt), policy.id, 0, 0, one, None, "served")
            for one in map(self._redacted, choices)
        ]
        self._store.completions.add(completion, attempts)

    def rate(self, feedback: Feedback) -> Rated:
        """It takes the place of any earlier feedback."""
        choices, choice = self._store.completions.choices(feedback.id), feedback.choice or 0
        if not choices:
            raise NotRecordedError(f"no recorded completion has the id {feedback.id!r}")
        if choice >= len(choices) or (feedback.choice is None and len(choices) > 1):
            raise InputError(f"that completion's choices go from 0 to {len(choices) - 1}. Name one as `choice`")
        attempt, comment = self._store.attempts.get(choices[choice]), self._redactor.text(feedback.comment)
        failed = Verdict.failed(comment, cause="cut_off" if attempt.transcript.cut_off else "wrong")
        verdict = Verdict("pass", feedback=comment) if feedback.outcome == "pass" else failed
        self._store.completions.set_verdict(attempt.id, verdict)
        return Rated(feedback.id, choice, attempt.id, attempt.run, feedback.outcome)

    def _run(self, policy: Policy) -> str:
        if policy not in self._runs:
            self._store.policies.add(policy)
            with self._store.runs.working_on(SERVE, {"policy": policy.id}, self._progress.note) as run:
                self._store.runs.finish(run, None)
            self._runs[policy] = run
        return self._runs[policy]

    def _redacted(self, transcript: Transcript) -> Transcript:
        def messages(said: Sequence[Message]) -> tuple[Message, ...]:
            # `extra` can hold names and reasoning, in forms that cannot be redacted.
            return self._redactor.messages([replace(one, extra="") for one in said])

        tools = tuple(
            ToolSpec(tool.name, *self._json([tool.description, tool.parameters])) for tool in transcript.tools
        )
        return replace(transcript, prompt=messages(transcript.prompt), turns=messages(transcript.turns), tools=tools)

    def _json(self, value: Any) -> Any:
        match value:
            case dict():
                return {key: self._json(item) for key, item in value.items()}
            case list():
                return [self._json(item) for item in value]
        return self._redactor.text(value) if isinstance(value, str) else value
