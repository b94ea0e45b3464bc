"""Work that calls models, and what it will take: calls, time and money."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from etude.core.messages import Message
from etude.core.words import counts
from etude.models.prices import price
from etude.models.settings import ModelSettings

BYTES_PER_TOKEN = 3  # English has about four, so that a budget errs on the safe side
_TOKENS_PER_MESSAGE = 5


@dataclass(frozen=True, slots=True)
class Call:
    """A typical one."""

    model: ModelSettings
    prompt_tokens: int
    completion_tokens: int
    most: int = 1
    """How many it can become, with further turns, or with replies that will not do."""
    measured: bool = False
    """Whether the tokens are a mean of real replies. Otherwise they are a guess at the prompt, and the limit."""

    @property
    def elsewhere(self) -> bool:
        """Whether a server or a command answers, and not this process."""
        return bool(self.model.base_url or self.model.command)

    @property
    def at_once(self) -> int:
        """A batch in this process takes longer as it grows, so it counts as one call after another."""
        return self.model.concurrency if self.elsewhere else 1

    def waves(self, count: int) -> int:
        return math.ceil(count / self.at_once)


@dataclass(frozen=True, slots=True)
class Step:
    """`count` like items, such as chains of attempts, each of which takes `calls`."""

    purpose: str
    count: int
    calls: Sequence[Call]
    retries: int = 0
    """For each item."""
    possible: int = 0
    """Further items that may turn out to be needed."""
    pace: float | None = None
    """The seconds that one wave of items took in an earlier run."""
    made: Mapping[str, int] = field(default_factory=dict)
    """Items that are done, by the run that holds them."""

    @property
    def owed(self) -> int:
        return max(0, self.count - sum(self.made.values()))

    @property
    def most(self) -> int:
        return (self.owed + self.possible) * (1 + self.retries)


@dataclass(frozen=True, slots=True)
class Estimate:
    """Of what is still owed. Requests that are sent again after a server's error come on top."""

    calls: Mapping[str, int]
    """By purpose."""
    most_calls: int
    seconds: float | None
    costs: Mapping[str, float]
    """In US dollars, for each model whose price is known."""
    measured: bool
    """Whether the costs rest on the tokens of real replies."""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Self:
        calls, costs = Counter[str](), dict[str, float]()
        timed, seconds, measured = 0, 0.0, True
        for step in (step for step in steps if step.owed):
            calls[step.purpose] += step.owed * len(step.calls)
            if step.pace is not None:
                timed += step.owed * len(step.calls)
                seconds += step.pace * step.calls[0].waves(step.owed)
            for call in step.calls:
                if (each := price(call.model, call.prompt_tokens, call.completion_tokens)) is not None:
                    costs[call.model.name] = costs.get(call.model.name, 0) + step.owed * each
                    measured &= call.measured
        most = sum(step.most * call.most for step in steps for call in step.calls)
        # Where most of the work has a pace, the rest is taken to go as fast.
        whole = seconds * calls.total() / timed if 2 * timed > calls.total() else None
        return cls(dict(calls), most, whole, costs, measured)

    @property
    def total(self) -> int:
        return sum(self.calls.values())

    def sentences(self, training: bool = False) -> str:
        """`training` says that the command trains weights too, which takes time of its own."""
        parts = f" ({counts(self.calls)})" if len(self.calls) > 1 else ""
        most = f", or up to {self.most_calls:,} with every retry and turn" if self.most_calls > self.total else ""
        time = "The first replies will tell how long they take"
        if self.seconds is not None:
            time = f"About {rough_time(self.seconds)} at the pace of an earlier run"
        calls = f"{self.total:,} model call{'s' * (self.total != 1)}"
        return f"Work ahead: {calls}{parts}{most}. {time}{'; training comes on top' * training}.{self.price_sentence()}"

    def price_sentence(self) -> str:
        if not self.costs:
            return ""
        dollars = sum(self.costs.values())
        amount = f"About ${dollars:,.2f}" if dollars >= 0.01 else "Less than $0.01"
        basis = "" if self.measured else ", if every reply is as long as it may be"
        return f" {amount} for {' and '.join(self.costs)} at list prices{basis}."


def tokens_in(messages: Sequence[Message]) -> int:
    """A guess, for any tokenizer."""
    texts = (message.reasoning + message.text for message in messages)
    return sum(len(text.encode(errors="replace")) // BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for text in texts)


def rough_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"
