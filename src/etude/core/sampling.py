"""The one way to call a model, and the budget that counts and caps the calls."""

import threading
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message, ToolSpec

Reason = Literal["unsure", "unfamiliar", "other job", "other form"]
"""Why a teacher answers in its student's place."""
ROOM_TO_THINK = 1024
"""Tokens. A served model may reason before it answers, and one that does not is none the slower for the room."""

_CALLS_PER_ATTEMPT = 8
"""What a cap keeps in hand for each attempt in flight: for its further turns, its retries and its judge."""


@dataclass(frozen=True, slots=True)
class Decoding:
    temperature: float
    """Zero is greedy."""
    max_tokens: int
    top_k: int | None = None
    top_p: float = 1.0


@dataclass(frozen=True, slots=True)
class Constraint:
    """What a reply is held to: one label, several, a JSON object, or else calls to the request's tools or no call."""

    kind: Literal["label", "labels", "json", "calls"]
    labels: tuple[str, ...] = ()
    schema: str = ""
    """A JSON schema, as text."""


@dataclass(frozen=True, slots=True)
class Constrained(Decoding):
    """A class of its own, since plans are stored and a constraint belongs to the policy."""

    constraint: Constraint | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Completion:
    message: Message
    cut_off: bool = False
    prompt_tokens: int | None = None
    """None where the engine did not say."""
    completion_tokens: int | None = None
    token_ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    """Of each sampled token, at the sampling temperature (1 when greedy) and before top-k and top-p."""
    sent: tuple[Message, ...] | None = None
    """The messages that the model was really sent, where a skill or examples were added to them."""
    confidence: float | None = None
    """The chance that the reply is right, by a head or a distilled policy. In process, else, that of its tokens."""
    fallback: Reason | None = None


class Model(Protocol):
    @property
    def capacity(self) -> int:
        """How many samples callers should keep in flight to keep the model busy."""

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        """One completion for each seed, in order.

        Raises AttemptError when this request failed and others may succeed, and another EtudeError when none can.
        """


class BudgetSpent(EtudeError):
    """No further call may start. Those in flight are paid for, so they should be allowed to finish."""


@dataclass(frozen=True, slots=True)
class Usage:
    model: str
    calls: int = 0
    replies: int = 0
    prompt_tokens: int | None = None
    """Of the replies. None unless each came with a count."""
    completion_tokens: int | None = None

    def __add__(self, other: "Usage") -> "Usage":
        answered = [one for one in (self, other) if one.replies]
        return Usage(
            *(self.model, self.calls + other.calls, self.replies + other.replies),
            total([one.prompt_tokens for one in answered]),
            total([one.completion_tokens for one in answered]),
        )


class Budget:
    """Counts calls and their tokens. Safe to share between threads.

    A call is a request to a server, whatever becomes of it; a reply of a model in this process; or a run of a command.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limit: int | None = None
        self._free: Set[str] = frozenset()
        self._usage: dict[str, Usage] = {}
        self.refused = False
        self.listener: Callable[[Usage], None] | None = None
        """Told of each addition, by one thread at a time."""

    @property
    def usage(self) -> list[Usage]:
        with self._lock:
            return [one for one in self._usage.values() if one.calls]

    @property
    def calls(self) -> int:
        return sum(one.calls for one in self.usage if one.model not in self._free)

    @property
    def left(self) -> int | None:
        return None if self._limit is None else self._limit - self.calls

    @contextmanager
    def capped(self, limit: int | None, free: Set[str] = frozenset()) -> Iterator[None]:
        """The count starts anew, and can still be read after the block. The models named as `free` stay out of it."""
        if limit is not None and limit < 0:
            raise InputError(f"a budget is a number of model calls, not {limit}")
        self._limit, self._free, self._usage, self.refused = limit, free, {}, False
        try:
            yield
        finally:
            self._limit = None

    def spend(self, model: str, calls: int) -> None:
        with self._lock:
            if model not in self._free and (left := self.left) is not None and calls > left:
                self.refused = True
                raise BudgetSpent(f"the budget of {self._limit} model calls is spent")
            self.add(Usage(model, calls))

    def add(self, *usage: Usage) -> None:
        """What has happened already, so the cap does not apply."""
        with self._lock:
            for one in usage:
                self._usage[one.model] = self._usage.get(one.model, Usage(one.model)) + one
                if self.listener:
                    self.listener(one)

    def take(self) -> list[Usage]:
        """For a worker, which hands its count to the process that it works for."""
        with self._lock:
            taken, self._usage = list(self._usage.values()), {}
        return taken

    def in_flight(self, capacity: int, model: str = "") -> int:
        """How many attempts to make at once. Too many would share out what is left, and none of them would end."""
        left = None if model in self._free else self.left
        return capacity if left is None else max(1, min(capacity, left // _CALLS_PER_ATTEMPT))


@dataclass(frozen=True, slots=True)
class Meter:
    """Counts one model's calls against a budget."""

    model: str = ""
    budget: Budget = field(default_factory=Budget)

    def spend(self, calls: int = 1) -> None:
        """Call it before each try. Raises BudgetSpent where that would pass the cap."""
        self.budget.spend(self.model, calls)

    def refund(self) -> None:
        """For a request that never left."""
        self.budget.add(Usage(self.model, calls=-1))

    def replied(self, prompt_tokens: int | None = None, completion_tokens: int | None = None) -> None:
        self.budget.add(Usage(self.model, 0, 1, prompt_tokens, completion_tokens))


def total(counts: Sequence[int | None]) -> int | None:
    """Of tokens. None unless each is known."""
    return sum(filter(None, counts)) if counts and None not in counts else None
