"""What every readout offers, and what several have in common: fitting the window, and options in chunks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from etude.core.errors import EtudeError, InputError
from etude.decide.plans import Plan, Reading, run_plans
from etude.decide.questions import Noul, Option, Question, Request, TooLongError, as_text
from etude.decide.settings import LocalSettings, ReadoutSettings
from etude.models.networks.loading import Loaded, Top, load_network
from etude.models.networks.passes import Array, Network, Pass, Vocabulary

P = TypeVar("P")
S = TypeVar("S", bound=ReadoutSettings)
L = TypeVar("L", bound=LocalSettings)
T = TypeVar("T")

_LONGEST_TOKEN = 64
"""Characters. A text that cannot fit even at this many a token is not worth tokenizing."""
_GAP = " [...] "
_LEAST = 1e-9
"""What a probability that was rounded to zero is taken for."""


@dataclass(frozen=True, slots=True)
class Logits:
    values: Array
    """One for each option of the question, before calibration."""
    shortened: bool = False


Read = Callable[[Sequence[Request]], Iterable[Reading[Logits] | EtudeError]]


class Readout(ABC, Generic[S]):
    """Making one loads its model."""

    Settings: ClassVar[type[Any]]
    size = 0
    """Bytes of weights in this process."""
    window: int | None = None
    vocabulary: Vocabulary | None = None

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @abstractmethod
    def read(self, requests: Sequence[Request]) -> Iterable[Reading[Logits] | EtudeError]:
        """One outcome for each request, in order, with logits for each of its questions."""


class PlannedReadout(Readout[S], Generic[S, P]):
    network: Network[P]
    shorten: str | None = None

    @abstractmethod
    def plan(self, state: str, question: Question) -> Plan[P, Array]:
        """Raises TooLongError before its first step, if at all."""

    def read(self, requests: Sequence[Request]) -> Iterable[Reading[Logits] | EtudeError]:
        return run_plans(self.network, map(self._plans, requests))

    def fill(self, template: str, **values: str) -> str:
        """Special tokens count as such in the template, and as ordinary text in the values."""
        if self.window and (length := sum(map(len, values.values()))) > self.window * _LONGEST_TOKEN:
            raise TooLongError(length // _LONGEST_TOKEN + 1, self.window)
        plain = self.vocabulary.plain if self.vocabulary else str
        return template.format_map({name: plain(value) for name, value in values.items()})

    def check_length(self, tokens: int) -> None:
        if self.window and tokens > self.window:
            raise TooLongError(tokens, self.window)

    def _plans(self, request: Request) -> list[Plan[P, Logits]]:
        state = as_text(request.state)
        return [self._fitting(state, question) for question in request.questions.values()]

    def _fitting(self, whole: str, question: Question) -> Plan[P, Logits]:
        state = self._shortened(whole, question) if self.shorten and self._overflows(whole, question) else whole
        return Logits((yield from self.plan(state, question)), shortened=state != whole)

    def _shortened(self, state: str, question: Question) -> str:
        """As much as fits, less up to half of that where the options can then be compared in fewer chunks."""

        def passes(keep: int) -> float:
            try:
                return len(next(self.plan(_cut(state, keep, self.shorten), question)))
            except TooLongError:
                return math.inf

        room = _largest(len(state), lambda keep: passes(keep) < math.inf)
        fewest = passes(room // 2)
        if passes(room) > fewest:
            room = _largest(room, lambda keep: passes(keep) <= fewest)
        return _cut(state, room, self.shorten)

    def _overflows(self, state: str, question: Question) -> bool:
        try:
            next(self.plan(state, question), None)
        except TooLongError:
            return True
        return False


class LocalReadout(PlannedReadout[L, Pass]):
    """A readout of a model in this process."""

    top: ClassVar[Top]
    vocabulary: Vocabulary

    def __init__(self, settings: L) -> None:
        super().__init__(settings)
        self.loaded = self.load()
        self.network, self.vocabulary, self.window = self.loaded.network, self.loaded.vocabulary, self.loaded.window
        self.size, self.shorten = self.loaded.size, settings.shorten

    def load(self) -> Loaded:
        settings = self.settings
        if settings.backend != "llama":
            return load_network(settings.weights(), self.top)
        if self.top != "words":
            raise InputError(
                f"the llama backend gives only token logits, which the {settings.readout} readout cannot use"
            )
        from etude.models.networks.gguf import load_gguf

        return load_gguf(settings.weights(), settings.gguf_file)

    def checked(self, one: Pass) -> Pass:
        if not one.ids:
            raise InputError("there is no text for the model to read")
        self.check_length(len(one))
        return one


def chunked(
    options: Sequence[Option], build: Callable[[Sequence[Option]], T], most: int
) -> list[tuple[Sequence[Option], T]]:
    """Halve the options until `build` takes each part without a TooLongError. One for a single option is raised."""
    if len(options) <= most:
        try:
            return [(options, build(options))]
        except TooLongError:
            if len(options) == 1:
                raise
    half = len(options) // 2
    return chunked(options[:half], build, most) + chunked(options[half:], build, most)


def in_rounds(
    options: Sequence[Option],
    build: Callable[[Sequence[Option]], Sequence[T]],
    compare: Callable[[int, Sequence[Array]], Array],
    most: int,
) -> Plan[T, Array]:
    """For logits that compare only within a pass: the chunks first, and then the winners of the chunks.

    An option keeps its distance from its chunk's winner. `build` gives a chunk's passes, and `compare` its logits from
    its size and their values. Those of chunks of one must be on one scale, as the odds of a yes are.
    """
    chunks = chunked(options, build, most)
    values = iter((yield [one for _, passes in chunks for one in passes]))
    within = [compare(len(chunk), list(islice(values, len(passes)))) for chunk, passes in chunks]
    if len(chunks) in (1, len(options)):
        return np.concatenate(within)
    winners = [chunk[int(logits.argmax())] for (chunk, _), logits in zip(chunks, within, strict=True)]
    between = yield from in_rounds(winners, build, compare, most)
    return np.concatenate([logits - logits.max() + lead for logits, lead in zip(within, between, strict=True)])


def answer_logits(question: Question, answer: Any) -> Array:
    """From one answer of System One. Raises ValueError where it does not answer this question."""
    match answer:
        case {"type": "noul", "noul": float(yes) | int(yes)} if isinstance(question, Noul):
            return log_shares([yes, 1 - yes], 2)
        case {"type": question.type, "probabilities": dict(shares)}:
            if shares.keys() == {option.key for option in question.options}:
                return log_shares([shares[option.key] for option in question.options], len(shares))
    raise ValueError(f"is not one to this {question.type} question")


def log_shares(shares: Sequence[Any], count: int) -> Array:
    """They may have been rounded, so they need not sum to one."""
    values = np.array(shares, dtype=float)
    if values.shape != (count,) or not ((values >= 0) & (values < np.inf)).all() or not values.any():
        raise ValueError(f"does not hold {count} probabilities")
    return np.asarray(np.log(np.maximum(values / values.sum(), _LEAST)))


def _cut(state: str, keep: int, drop: str | None) -> str:
    head = {"start": 0, "middle": keep // 2}.get(drop or "", keep)
    return state[:head] + _GAP + state[len(state) - (keep - head) :]


def _largest(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number below the limit for which it holds, to within a hundredth, by bisection."""
    low, high = 0, limit
    while high - low > 1 + low // 100:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
