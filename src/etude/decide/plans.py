"""Running many questions together.

A readout answers a question with a plan: a generator that yields the passes it needs (never none), is sent their
values, and returns its result. The plans of many requests advance in step, so their passes reach the network together.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from etude.core.errors import EtudeError
from etude.decide.questions import TooLongError
from etude.models.networks.passes import Array, Network, Output

P = TypeVar("P")
Q = TypeVar("Q")
T = TypeVar("T")
Plan = Generator[Sequence[P], Sequence[Array], T]

_WAVE = 256
"""Passes. Requests join a wave until it has this many, which bounds the tokens held at once."""


@dataclass(frozen=True, slots=True)
class Reading(Generic[T]):
    """The result of each of a request's plans, and what they cost."""

    results: Sequence[T]
    input_tokens: int | None
    output_tokens: int = 0


def run_plans(network: Network[P], requests: Iterable[Sequence[Plan[P, T]]]) -> Iterator[Reading[T] | EtudeError]:
    """One outcome for each request, in order. An EtudeError in a plan or a pass fails its request alone."""
    wave: list[_Job[P, T]] = []
    for plans in requests:
        wave.append(_Job(plans))
        if sum(len(job.passes) for job in wave) >= _WAVE:
            yield from _finish(network, wave)
            wave = []
    yield from _finish(network, wave)


def first_fitting(forms: Iterable[Iterable[Q]], ask: Callable[[Sequence[Q]], Iterable[T]]) -> list[tuple[Q, T]]:
    """Each item comes as one or more forms, longest first. Gives the first that is not too long, with its outcome.

    Where none fits, that is the last with its TooLongError.
    """
    rests = [iter(some) for some in forms]
    found: dict[int, tuple[Q, T]] = {}
    waiting = {index: next(rest) for index, rest in enumerate(rests)}
    while waiting:
        found |= zip(waiting, zip(waiting.values(), ask(list(waiting.values())), strict=True), strict=True)
        too_long = (index for index in waiting if isinstance(found[index][1], TooLongError))
        waiting = {index: form for index in too_long if (form := next(rests[index], None)) is not None}
    return [found[index] for index in range(len(rests))]


@dataclass(slots=True)
class _Job(Generic[P, T]):
    """One request's plans, and the passes that they are waiting for."""

    plans: Sequence[Plan[P, T]]
    passes: list[P] = field(default_factory=list)
    _waiting: dict[int, int] = field(default_factory=dict)
    """How many of the passes belong to each unfinished plan."""
    _results: dict[int, T] = field(default_factory=dict)
    _error: EtudeError | None = None
    _input_tokens: int | None = 0
    _output_tokens: int = 0

    def __post_init__(self) -> None:
        self._advance(dict.fromkeys(range(len(self.plans))))

    def receive(self, outputs: Sequence[Output | EtudeError], shared: int) -> None:
        values = []
        for output in outputs:
            if isinstance(output, EtudeError):
                return self._fail(output)
            self._count(output.input_tokens, output.output_tokens)
            values.append(output.values)
        self._count(-shared, 0)
        rest = iter(values)
        return self._advance({index: [next(rest) for _ in range(count)] for index, count in self._waiting.items()})

    def outcome(self) -> Reading[T] | EtudeError:
        if self._error:
            return self._error
        results = [self._results[index] for index in range(len(self.plans))]
        return Reading(results, self._input_tokens, self._output_tokens)

    def _advance(self, values: dict[int, list[Array] | None]) -> None:
        self.passes, self._waiting = [], {}
        for index, sent in values.items():
            try:
                passes = next(self.plans[index]) if sent is None else self.plans[index].send(sent)
            except StopIteration as done:
                self._results[index] = done.value
            except EtudeError as error:
                return self._fail(error)
            else:
                self.passes += passes
                self._waiting[index] = len(passes)
        return None

    def _count(self, read: int | None, written: int) -> None:
        self._input_tokens = None if read is None or self._input_tokens is None else self._input_tokens + read
        self._output_tokens += written

    def _fail(self, error: EtudeError) -> None:
        self._error, self.passes = error, []


def _finish(network: Network[P], wave: Sequence["_Job[P, T]"]) -> Iterator[Reading[T] | EtudeError]:
    while busy := [job for job in wave if job.passes]:
        outputs = iter(network.run([one for job in busy for one in job.passes]))
        for job in busy:
            job.receive([next(outputs) for _ in job.passes], network.shared(job.passes))
    return (job.outcome() for job in wave)
