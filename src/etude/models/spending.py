"""What a command's model calls will take in number, time and money, told just before the first that is owed."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Budget, Usage
from etude.core.words import counts
from etude.models.settings import ModelSettings

BYTES_PER_TOKEN = 3  # English has about four, so that a budget errs on the safe side

_TOKENS_PER_MESSAGE = 5
_TELLING_REPLIES = 8
_TELLING_IN_PROCESS = 64  # the first few of a batch say nothing about the rate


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
            time = f"About {_rough_time(self.seconds)} at the pace of an earlier run"
        calls = f"{self.total:,} model call{'s' * (self.total != 1)}"
        return f"Work ahead: {calls}{parts}{most}. {time}{'; training comes on top' * training}.{self.price_sentence()}"

    def price_sentence(self) -> str:
        if not self.costs:
            return ""
        dollars = sum(self.costs.values())
        amount = f"About ${dollars:,.2f}" if dollars >= 0.01 else "Less than $0.01"
        basis = "" if self.measured else ", if every reply is as long as it may be"
        return f" {amount} for {' and '.join(self.costs)} at list prices{basis}."


class Forecast:
    """Work announces itself with `begin`. Within `command`, only the first does, and speaks for the rest too."""

    def __init__(self, budget: Budget, progress: Progress) -> None:
        self._budget, self._progress = budget, progress
        self._command: _Command | None = None

    @contextmanager
    def command(self, steps: Callable[[], Sequence[Step]] | None, *, training: bool = False) -> Iterator[None]:
        """`steps` gives all that the block may do, in order, and is called only if a call is owed. None is silence."""
        self._command = _Command(steps or list, training, announced=steps is None)
        try:
            yield
        finally:
            self._command = self._budget.listener = None

    def begin(
        self, purpose: str, owed: Callable[[], Sequence[Step]] | None, runs: Mapping[str, int] | None = None
    ) -> None:
        """Call it before each piece of work. `owed` describes what is left of it, and is None where nothing is.

        `runs` has all its items, done or not, by the run that holds them. They come off the command's own steps.
        """
        command = self._command or _Command(list)
        command.passed += [(purpose, run, items) for run, items in (runs or {}).items()]
        if owed and not command.announced:
            steps = [step for step in (*owed(), *command.ahead()) if step.most]
            if self._announce(command, steps).seconds is None:
                self._budget.listener = _FirstReplies(steps, self._budget, self._progress)

    def resume(self, purpose: str, run: str, done: int) -> None:
        """As `begin`, for work whose size only the command knows, and whose calls a trainer makes."""
        if (command := self._command) and not command.announced:
            command.passed.append((purpose, run, done))
            if (steps := command.ahead()) and steps[0].owed:
                self._announce(command, steps)

    def _announce(self, command: "_Command", steps: Sequence[Step]) -> Estimate:
        estimate, left = Estimate.of(steps), self._budget.left
        cap = f" The budget allows {left:,} calls." if left is not None and left < estimate.most_calls else ""
        self._progress.note(estimate.sentences(command.training) + cap)
        command.announced, self._budget.listener = True, None
        return estimate


def price(model: ModelSettings, prompt_tokens: int, completion_tokens: int) -> float | None:
    """Of one request, in US dollars. None unless the host and its model are both known: a name alone has no price.

    List prices come with genai-prices, and nothing is downloaded.
    """
    if not (model.base_url or "").startswith("https://"):
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=prompt_tokens, output_tokens=completion_tokens)
    try:
        return float(calc_price(usage, model.name, provider_api_url=model.base_url).total_price)
    except LookupError:
        return None


def tokens_in(messages: Sequence[Message]) -> int:
    """A guess, for any tokenizer."""
    texts = (message.reasoning + message.text for message in messages)
    return sum(len(text.encode(errors="replace")) // BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for text in texts)


def _rough_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"


@dataclass(slots=True)
class _Command:
    steps: Callable[[], Sequence[Step]]
    training: bool = False
    passed: list[tuple[str, str, int]] = field(default_factory=list)
    """The purpose, the run and the items of each piece of work that it has come to."""
    announced: bool = False

    def ahead(self) -> list[Step]:
        """The step that it has come to, less what is done, and the steps after that."""
        steps, at = list(self.steps()), 0
        for purpose, run, items in self.passed:
            for index in range(at, len(steps)):
                step = steps[index]
                if step.purpose == purpose and (step.owed or step.possible or run in step.made):
                    steps[at := index] = replace(step, made={**step.made, run: items}, possible=0)
                    break
        return steps[at:]


class _FirstReplies:
    """Listens to a budget until the first wave of replies is in, and then says what the rest will take."""

    def __init__(self, steps: Sequence[Step], budget: Budget, progress: Progress) -> None:
        self._steps, self._budget, self._progress = steps, budget, progress
        first = steps[0].calls[0]
        wave = first.at_once if first.elsewhere else _TELLING_IN_PROCESS
        self._enough = min(max(wave, _TELLING_REPLIES), steps[0].owed) * len(steps[0].calls)
        self._at_once = budget.in_flight(first.at_once)
        self._in_process = not first.elsewhere
        self._start, self._seen = time.monotonic(), Budget()

    def __call__(self, usage: Usage) -> None:
        if not usage.replies and not self._seen.usage:
            self._start = time.monotonic()  # loading the model is no part of its pace
        if usage.replies and self._in_process and not any(one.replies for one in self._seen.usage):
            # Until its first reply, a batch also works on many that end later. Counting half of that wait is right
            # within a factor of two where they all end together.
            self._start = (self._start + time.monotonic()) / 2
        self._seen.add(usage)
        if (replies := sum(one.replies for one in self._seen.usage)) < self._enough:
            return
        self._budget.listener = None
        estimate = Estimate.of([replace(step, calls=[*map(self._measured, step.calls)]) for step in self._steps])
        if (left := estimate.total - replies) > 0:
            wave = (time.monotonic() - self._start) / max(1, replies / self._at_once)
            seconds = wave * max(1, left / self._at_once)
            pace = (
                f"At the pace of the first {replies:,} replies, the other {left:,} take about {_rough_time(seconds)}."
            )
            self._progress.note(pace + estimate.price_sentence())

    def _measured(self, call: Call) -> Call:
        seen = next((one for one in self._seen.usage if one.model == call.model.name), None)
        if seen is None or seen.prompt_tokens is None or seen.completion_tokens is None:
            return call
        return Call(
            call.model, seen.prompt_tokens // seen.replies, seen.completion_tokens // seen.replies, measured=True
        )
