"""The one record of an attempt (what was sent, what came back, the verdict), and the scores and pairs made of it."""

import json
import math
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Reason

Outcome = Literal["pass", "fail", "error"]
Cause = Literal["wrong", "format", "cut_off", "guard", "timeout", "crash"]
"""After a `crash` it is not known whether the policy or the machinery was at fault, so it counts against any claim."""
Origin = Literal["collected", "repair", "imported", "served"]
Finish = Literal["stop", "length", "turns", "error", "failed", "timeout"]
"""Why the model's work ended: by itself, at the token limit, at the turn limit, or because the machinery failed.
Or the user's agent failed, or ran out of time, on replies that the model had given it."""
PairKind = Literal["verdict", "ranked", "retry"]
"""A pass against a fail; a pass against one that a judge ranked lower; a retry that passed against the first fail."""
PairStatus = Literal["pending", "approved", "rejected"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
PAIR_KINDS: tuple[PairKind, ...] = get_args(PairKind)
PAIR_STATUSES: tuple[PairStatus, ...] = get_args(PairStatus)

_TAIL = 1000
_REPEATED = 300
_LOOP_COMPRESSION = 4
"""Prose shrinks to about a half."""


@dataclass(frozen=True, slots=True)
class Transcript:
    prompt: tuple[Message, ...]
    """The exact messages of the first request."""
    turns: tuple[Message, ...]
    """All that followed: the model's messages and the tools' results."""
    tools: tuple[ToolSpec, ...] = ()
    finish: Finish = "stop"
    prompt_tokens: int | None = None
    """Summed over requests. None where the engine did not say."""
    completion_tokens: int | None = None
    folder: Path | None = field(default=None, compare=False)
    """The attempt's scratch folder. It exists until grading ends."""
    confidence: float | None = field(default=None, compare=False)
    """That of the last completion."""
    fallback: Reason | None = field(default=None, compare=False)
    """Why the teacher gave the last completion. It is not stored with an attempt."""
    conversations: tuple["Transcript", ...] | None = None
    """All that a user's agent and the model said to each other, in the order in which each conversation began.

    `prompt` is then what the agent was asked, and `turns` what it answered, which need not be the model's words.
    """

    @property
    def as_sampled(self) -> tuple["Transcript", ...]:
        """The conversations in whose turns every assistant's message is the model's own. Only they are trained on."""
        return (self,) if self.conversations is None else self.conversations

    @property
    def all_turns(self) -> tuple[Message, ...]:
        """For a reader: those of each conversation in order, and then the program's answer if that is another."""
        said = tuple(turn for one in self.conversations or () for turn in one.turns)
        return said if said[-1:] == self.turns else (*said, *self.turns)

    @property
    def reply(self) -> str:
        """The model's final answer, without its reasoning."""
        return next((turn.answer for turn in reversed(self.turns) if turn.role == "assistant"), "")

    @property
    def shown(self) -> str:
        """For a reader: the reply, and the calls at which the attempt ended."""
        calls = (f"{call.name}({call.arguments})" for turn in self.turns[-1:] for call in turn.tool_calls)
        return "\n".join(filter(None, [self.reply, *calls]))

    @property
    def written(self) -> Hashable:
        """What the model wrote, without the ids that a server makes up for tool calls."""
        return tuple(
            (turn.reasoning, turn.text.strip(), tuple((call.name, call.arguments) for call in turn.tool_calls))
            for conversation in self.as_sampled
            for turn in conversation.turns
            if turn.role == "assistant"
        )

    @property
    def cut_off(self) -> bool:
        return self.finish in ("length", "turns")


@dataclass(frozen=True, slots=True)
class Verdict:
    """Make one with `passed`, `failed` or `error`."""

    outcome: Outcome
    cause: Cause | None = None
    feedback: str = ""
    """Shown to the model on a retry, so it must not give the reference away."""
    rewards: Mapping[str, float] = field(default_factory=dict)
    """Named parts of the reward, such as an F1 score."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that are stored with the attempt and never shown to the model. `guard` names a broken guard."""
    score: float | None = None
    """How good the reply is, from 0 to 1, where the grader can say more than pass or fail."""

    def __post_init__(self) -> None:
        if self.outcome not in get_args(Outcome):
            raise ValueError(f"an outcome is pass, fail or error, not {self.outcome!r}")
        if self.cause not in (CAUSES if self.outcome == "fail" else (None,)):
            raise ValueError(f"a fail, and only a fail, has a cause: one of {', '.join(CAUSES)}")
        rewards = {str(name): float(part) for name, part in self.rewards.items()}
        if not all(map(math.isfinite, rewards.values())):
            raise ValueError(f"rewards must be finite: {rewards}")
        if self.score is not None:
            if self.outcome == "error" or not 0 <= self.score <= 1:
                raise ValueError(f"a score runs from 0 to 1, and an error has none: {self.score!r}")
            object.__setattr__(self, "score", float(self.score))
        object.__setattr__(self, "rewards", rewards)
        object.__setattr__(self, "details", json.loads(json.dumps(dict(self.details))) if self.details else {})

    @classmethod
    def passed(
        cls,
        *,
        rewards: Mapping[str, float] | None = None,
        details: Mapping[str, Any] | None = None,
        score: float | None = None,
    ) -> Self:
        return cls("pass", rewards=rewards or {}, details=details or {}, score=score)

    @classmethod
    def failed(
        cls,
        feedback: str = "",
        *,
        cause: Cause = "wrong",
        rewards: Mapping[str, float] | None = None,
        details: Mapping[str, Any] | None = None,
        score: float | None = None,
    ) -> Self:
        return cls("fail", cause, feedback, rewards or {}, details or {}, score)

    @classmethod
    def error(cls, reason: str) -> Self:
        """The machinery failed, not the model. The attempt stays out of every rate, and is made again on resume."""
        return cls("error", feedback=reason)


@dataclass(frozen=True, slots=True)
class Attempt:
    """Imported and served attempts may lack a task, a policy or a verdict."""

    run: str
    task_id: str | None
    task_digest: str | None
    policy: str | None
    chain: int
    retry: int
    transcript: Transcript
    verdict: Verdict | None
    origin: Origin = "collected"

    @property
    def id(self) -> str:
        return attempt_id(self.run, self.task_id, self.chain, self.retry)

    @property
    def outcome(self) -> Outcome | None:
        return self.verdict.outcome if self.verdict else None

    @property
    def crashed(self) -> bool:
        return self.verdict is not None and self.verdict.cause == "crash"

    @property
    def graded(self) -> bool:
        """Whether its verdict is surely about the policy, so that something can be learned from it."""
        return self.outcome in ("pass", "fail") and not self.crashed

    @property
    def can_be_retried(self) -> bool:
        """Whether it failed with a reply to give feedback on.

        A user's agent cannot be made to go on. And a retry would know what a simulated user has told, without asking.
        """
        said = self.transcript
        alone = said.conversations is None and all(turn.role != "user" for turn in said.turns)
        return self.outcome == "fail" and not self.crashed and bool(said.turns) and alone


@dataclass(frozen=True, slots=True)
class Score:
    """A judge's later opinion of an attempt. It never changes the attempt's verdict."""

    attempt: str
    scorer: str
    version: str
    """A digest of all that decides the scorer's opinion."""
    value: float | None
    """From 0 to 1. None where the scorer gave only a rank or a flag."""
    rank: int | None = None
    """Among the passing attempts of one prompt. 1 is the best, and equal ranks tie."""
    judging: str | None = None
    """Names the attempts that were ranked together. Ranks of two judgings do not compare."""
    notes: str = ""
    tokens: int | None = None
    shortened: bool = False
    """Whether the scorer saw less than the whole transcript."""
    environment_fault: bool = False
    """The attempt failed through no fault of the model, so it is in no pair."""


@dataclass(frozen=True)
class Pair:
    """A chosen and a rejected attempt on one prompt."""

    chosen: Attempt
    rejected: Attempt
    kind: PairKind = "verdict"
    status: PairStatus = "pending"
    notes: str = ""

    @cached_property
    def id(self) -> str:
        """Of the texts alone, so that a review holds for the same two replies in any run."""
        asked = self.rejected.transcript
        return digest(asked.prompt, asked.tools, self.chosen.transcript.written, asked.written)[:16]


def attempt_id(run: str, task_id: str | None, chain: int, retry: int) -> str:
    return digest(run, task_id, chain, retry)[:16]


def is_stuck(transcript: Transcript) -> bool:
    """Whether it ends by repeating itself, or in bytes that are no text. A last character may just be cut in two."""
    if not transcript.turns:
        return False
    last = transcript.turns[-1]
    text = "".join([last.reasoning, last.text, *(call.arguments for call in last.tool_calls)])
    tail = text[-_TAIL:].encode(errors="replace")
    long_loop = len(text) > _REPEATED and text.count(text[-_REPEATED:]) > 1
    short_loop = len(tail) > _LOOP_COMPRESSION * len(zlib.compress(tail))
    return long_loop or short_loop or text[:-1].count("\ufffd") > len(text) / 8
