"""Where progress goes: to standard error, as a live bar or a line now and then, and to the store."""

import math
import re
import threading
import time
from array import array
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich import progress as live
from rich.console import Console

from etude.core.errors import EtudeError, OutOfTime
from etude.core.progress import Progress
from etude.core.words import duration

if TYPE_CHECKING:  # `etude --help` imports this module
    from etude.store.store import Store

_LOG_SECONDS = 15
_RECORD_SECONDS = 1
_RECORDED_STEPS = 200  # of a bar, however fast they come, since a burst may be followed by a long wait
_TELLING_STEPS = 64  # the first few of a batch say nothing about the rate
_FIRST_BURST = 1.1  # steps that end within so many times the wait for the first were made along with it
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def note(self, text: str) -> None:
        self._console.print(printable(text))

    def warn(self, text: str) -> None:
        self._console.print(f"Warning: {printable(text)}", style="yellow")

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        clock = _Clock(label, total, done)
        if self._console.is_terminal or self._console.is_jupyter:
            columns = (live.BarColumn(), live.TextColumn("{task.fields[clock]}", markup=False))
            with live.Progress(*columns, console=self._console, transient=True, refresh_per_second=2) as display:
                task = display.add_task(label, total=total, completed=done, clock=clock)

                def advance() -> None:
                    clock.advance()
                    display.advance(task)

                yield advance
        else:
            logged = time.monotonic()

            def advance() -> None:
                nonlocal logged
                clock.advance()
                if time.monotonic() - logged >= _LOG_SECONDS:
                    logged = time.monotonic()
                    self.note(str(clock))

            yield advance
        self.note(f"{label}: {clock.done}/{total} in {duration(clock.elapsed)}")


def printable(text: str) -> str:
    """Text from a model or a user's file must not reach a terminal as escape sequences."""
    return _CONTROL.sub("?", text)


class RecordedProgress(Progress):
    """Also keeps the stage and training metrics of the run that is being worked on, and holds work to a deadline."""

    def __init__(self, shown: Progress, store: Callable[[], "Store | None"]) -> None:
        """`store` gives None until it is open."""
        self._shown, self._store, self._thread = shown, store, threading.current_thread()
        self._deadline, self._said, self._bars = math.inf, "", 0

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Once that time is up, a step of any bar but its last raises OutOfTime."""
        outer, self._deadline = self._deadline, time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline = outer

    def require_time(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._deadline:
            raise OutOfTime(f"it needed about {duration(seconds)} more" if seconds else "the time was up")

    def note(self, text: str) -> None:
        self._shown.note(text)
        self._said = text
        if not self._bars and threading.current_thread() is self._thread:  # the store is for one thread at a time
            self._record(text)

    def warn(self, text: str) -> None:
        self._shown.warn(text)

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        clock, recorded, stride = _Clock(label, total, done), 0.0, total // _RECORDED_STEPS + 1
        with self._shown.bar(label, total, done) as show, self._as_stage(label, done, total):

            def advance() -> None:
                nonlocal recorded
                show()
                clock.advance()
                if (total - clock.done) % stride == 0 or clock.elapsed - recorded >= _RECORD_SECONDS:
                    recorded = clock.elapsed
                    self._record(label, clock.done, total, clock.left)
                if clock.done < total:
                    self.require_time(0)

            yield advance

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        if (store := self._store()) and (run := store.runs.innermost):
            store.metrics.record(run, step, values)
        self._shown.metrics(step, values)

    @contextmanager
    def _as_stage(self, label: str, done: int, total: int) -> Iterator[None]:
        self._record(label, done, total)
        self._bars += 1
        try:
            yield
        finally:
            self._bars -= 1
            self._record(self._said)

    def _record(self, label: str, done: int = 0, total: int = 0, left: str = "") -> None:
        if store := self._store():
            with suppress(EtudeError):  # the work itself will meet a store that fails, and tell
                store.runs.set_stage(label, done, total, left)


class _Clock:
    """A bar's count, and the time left wherever the steps so far tell it.

    That comes from the mean pace, since batches end in bursts, which a recent pace would swing with. The wait for the
    first burst is left out, as it holds the loading of a model.
    """

    def __init__(self, label: str, total: int, done: int) -> None:
        self._label, self._total, self._resumed, self._start = label, total, done, time.monotonic()
        self._ends = array("d")

    def advance(self) -> None:
        self._ends.append(self.elapsed)

    @property
    def done(self) -> int:
        return self._resumed + len(self._ends)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def __str__(self) -> str:
        return ", ".join(filter(None, [f"{self._label}: {self.done}/{self._total}", self.left]))

    @property
    def left(self) -> str:
        ends = self._ends
        made, owed, now = len(ends), self._total - self.done, self.elapsed
        first = bisect(ends, ends[0] * _FIRST_BURST) if ends else 0
        if owed <= 0 or made == first or made < min(_TELLING_STEPS, (made + owed) / 20):
            return ""
        seconds = owed * min(now / made, (now - ends[first - 1]) / (made - first))
        # The quick steps end first, so those that are owed take no less than as many before them did.
        lately = now - ends[made - owed - 1] if made - owed >= first else 0
        if lately > 2 * seconds and owed <= _TELLING_STEPS:
            return "waiting for the slowest"
        return f"{duration(max(seconds, lately))} left"
