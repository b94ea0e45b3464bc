"""Served conversations, stored as attempts, and the feedback that gives them verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from etude.clean.redact import Redactor
from etude.core.attempts import Attempt, Finish, Transcript, Verdict
from etude.core.conversations import calls_in, with_call, with_tokens_of
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec, from_chat
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.settings import Settings
from etude.core.tasks import wording
from etude.store.runs import SERVE
from etude.store.store import Store
from etude.web.chat import Chat
from etude.web.routes import LONGEST_EPISODE


class NotRecordedError(InputError):
    """No stored completion or episode has that name."""


def _reply(given: object) -> Message:
    """Text, or an assistant's message with its calls."""
    reply = from_chat(
        {**given, "role": "assistant"} if isinstance(given, dict) else {"role": "assistant", "content": given}
    )
    if not (reply.answer or reply.tool_calls) or any(call.parsed_arguments() is None for call in reply.tool_calls):
        raise ValueError("a correction has text, or calls whose arguments are a JSON object")
    return reply


class Feedback(Settings):
    id: str | None = Field(default=None, max_length=200)
    episode: str | None = Field(default=None, max_length=LONGEST_EPISODE)
    outcome: Literal["pass", "fail"] | None = None
    score: float | None = Field(default=None, ge=0, le=1)
    correction: Annotated[Message, PlainValidator(_reply)] | None = None
    choice: int | None = Field(default=None, ge=0)
    comment: str = Field(default="", max_length=10_000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.id is None) == (self.episode is None):
            raise ValueError("name either a completion as `id`, or an `episode`")
        if self.outcome is None and self.score is None and self.correction is None:
            raise ValueError("give an `outcome`, a `score` or a `correction`")
        if self.correction and self.outcome == "pass":
            raise ValueError("a reply that needs a correction has not passed")
        return self

    @property
    def passed(self) -> bool:
        """Only a pass is trained towards, so a score short of the best is none unless the client says so."""
        return self.outcome == "pass" if self.outcome else self.score == 1 and not self.correction


@dataclass(frozen=True, slots=True)
class Rated:
    id: str
    """The completion's, or the episode's."""
    choice: int
    attempt: str
    run: str
    outcome: str
    correction: str | None
    """The attempt that holds it."""


class Recorder:
    """Each policy's conversations go to one run, which any number of servers can add to."""

    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress, self._redactor = store, progress, Redactor()
        self._runs: dict[Policy, str] = {}

    def record(self, chat: Chat, policy: Policy, choices: Sequence[Transcript], episode: str | None) -> None:
        """The calls of an episode are one attempt, until feedback is given on it. Further ones then begin another."""
        store, calls = self._store, [self._redacted(one) for one in choices]
        # All requests of a conversation repeat its opening, so that names it.
        opening = next((message.text for message in chat.messages if message.role == "user"), "")
        conversation, run = f"served-{wording([self._redactor.text(opening)])}", self._run(policy)

        def attempt(said: Transcript) -> Attempt:
            return Attempt(run, conversation, digest(said.prompt), policy.id, 0, 0, said, None, "served")

        if episode is None:
            store.completions.add(chat.id, [*map(attempt, calls)])
            return
        with store.transaction():
            known = [*map(store.attempts.get, store.completions.choices(name := _name_of(episode)))]
            if known and known[0].verdict is None:
                store.attempts.extend(whole := known[0].id, _episode(known[0].transcript, calls))
            else:
                begun = _episode(replace(calls[0], conversations=()), calls)
                [whole] = store.completions.add(name, [attempt(begun)])
            store.completions.name(chat.id, whole)

    def rate(self, feedback: Feedback) -> Rated:
        """It takes the place of any earlier feedback."""
        store, choice, named = self._store, feedback.choice or 0, feedback.id or feedback.episode or ""
        if not (choices := store.completions.choices(named if feedback.id else _name_of(named))):
            raise NotRecordedError(f"no recorded {'completion has the id' if feedback.id else 'episode is'} {named!r}")
        if choice >= len(choices) or (feedback.choice is None and len(choices) > 1):
            raise InputError(f"that completion's choices go from 0 to {len(choices) - 1}. Name one as `choice`")
        attempt, comment = store.attempts.get(choices[choice]), self._redactor.text(feedback.comment)
        failed = Verdict.failed(comment, cause="cut_off" if attempt.transcript.cut_off else "wrong")
        verdict = replace(Verdict("pass", feedback=comment) if feedback.passed else failed, score=feedback.score)
        with store.transaction():
            store.completions.set_verdict(attempt.id, verdict)
            correction = self._correct(attempt, feedback.correction)
        return Rated(named, choice, attempt.id, attempt.run, verdict.outcome, correction)

    def _correct(self, attempt: Attempt, reply: Message | None) -> str | None:
        """As a passing attempt on the last request. What the model wrote before is only in its prompt."""
        store, name, said = self._store, f"correction of {attempt.id}", attempt.transcript
        for earlier in store.completions.choices(name):
            store.attempts.remove(earlier)
        if reply is None:
            return None
        calls = calls_in(replace(said, conversations=said.as_sampled))
        last = [one for one in calls if one.turns[0] in said.turns][-1]
        corrected = Transcript(last.prompt, self._redactor.messages([reply]), last.tools)
        verdict = Verdict.passed(details={"corrects": attempt.id})
        return store.completions.add(name, [replace(attempt, transcript=corrected, verdict=verdict)])[0]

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
            ToolSpec(tool.name, self._json(tool.description), self._json(tool.parameters), tool.strict)
            for tool in transcript.tools
        )
        return replace(transcript, prompt=messages(transcript.prompt), turns=messages(transcript.turns), tools=tools)

    def _json(self, value: Any) -> Any:
        match value:
            case dict():
                return {key: self._json(item) for key, item in value.items()}
            case list():
                return [self._json(item) for item in value]
        return self._redactor.text(value) if isinstance(value, str) else value


def _name_of(episode: str) -> str:
    """A client's name for it may be a person's."""
    return f"episode {digest(episode)}"


def _episode(so_far: Transcript, calls: Sequence[Transcript]) -> Transcript:
    """Its reply is the newest. It is cut off if any reply was, so that none of those is ever a target."""
    conversations = reduce(with_call, calls, so_far.conversations or ())
    finish: Finish = "length" if any(one.cut_off for one in conversations) else "stop"
    whole = replace(so_far, turns=calls[-1].turns, finish=finish, conversations=conversations)
    return with_tokens_of(whole, conversations)
