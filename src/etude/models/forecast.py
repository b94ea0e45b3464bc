"""Telling the user what a command will spend, just before its first model call, and so only where one is owed."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from etude.core.budget import Budget, Usage
from etude.core.progress import Progress
from etude.models.estimate import Call, Estimate, Step, rough_time

_TELLING_REPLIES = 8
_TELLING_IN_PROCESS = 64  # the first few of a batch say nothing about the rate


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

    def _announce(self, command: _Command, steps: Sequence[Step]) -> Estimate:
        estimate, left = Estimate.of(steps), self._budget.left
        cap = f" The budget allows {left:,} calls." if left is not None and left < estimate.most_calls else ""
        self._progress.note(estimate.sentences(command.training) + cap)
        command.announced, self._budget.listener = True, None
        return estimate


class _FirstReplies:
    """Listens to a budget until the first wave of replies is in, and then says what the rest will take."""

    def __init__(self, steps: Sequence[Step], budget: Budget, progress: Progress) -> None:
        self._steps, self._budget, self._progress = steps, budget, progress
        first = steps[0].calls[0]
        wave = first.at_once if first.elsewhere else _TELLING_IN_PROCESS
        self._enough = min(max(wave, _TELLING_REPLIES), steps[0].owed) * len(steps[0].calls)
        self._at_once = budget.in_flight(first.at_once)
        self._start, self._seen = time.monotonic(), Budget()

    def __call__(self, usage: Usage) -> None:
        if not usage.replies and not self._seen.usage:
            self._start = time.monotonic()  # loading the model is no part of its pace
        self._seen.add(usage)
        if (replies := sum(one.replies for one in self._seen.usage)) < self._enough:
            return
        self._budget.listener = None
        estimate = Estimate.of([replace(step, calls=[*map(self._measured, step.calls)]) for step in self._steps])
        if (left := estimate.total - replies) > 0:
            wave = (time.monotonic() - self._start) / max(1, replies / self._at_once)
            seconds = wave * max(1, left / self._at_once)
            pace = f"At the pace of the first {replies:,} replies, the other {left:,} take about {rough_time(seconds)}."
            self._progress.note(pace + estimate.price_sentence())

    def _measured(self, call: Call) -> Call:
        seen = next((one for one in self._seen.usage if one.model == call.model.name), None)
        if seen is None or seen.prompt_tokens is None or seen.completion_tokens is None:
            return call
        return Call(
            call.model, seen.prompt_tokens // seen.replies, seen.completion_tokens // seen.replies, measured=True
        )
