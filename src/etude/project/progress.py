"""Progress on standard error: a live bar on a terminal, and a line now and then in a log.

Progress that also keeps training metrics, under the run that is being worked on.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as live
from rich.console import Console

from etude.core.progress import Progress
from etude.core.words import duration

if TYPE_CHECKING:  # `etude --help` imports this module
    from etude.store.store import Store

_LOG_SECONDS = 15
_TELLING_STEPS = 64  # the first few of a batch say nothing about the rate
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
                    clock.done += 1
                    display.advance(task)

                yield advance
        else:
            logged = time.monotonic()

            def advance() -> None:
                nonlocal logged
                clock.done += 1
                if time.monotonic() - logged >= _LOG_SECONDS:
                    logged = time.monotonic()
                    self.note(str(clock))

            yield advance
        self.note(f"{label}: {clock.done}/{total} in {duration(clock.elapsed)}")


class _Clock:
    """Time left comes from the mean rate so far: batches end in bursts, which a recent rate would swing with."""

    def __init__(self, label: str, total: int, done: int) -> None:
        self._label, self._total, self._resumed, self._start = label, total, done, time.monotonic()
        self.done = done

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def __str__(self) -> str:
        count, made = f"{self._label}: {self.done}/{self._total}", self.done - self._resumed
        if made < min(_TELLING_STEPS, (self._total - self._resumed) / 20):
            return count
        return f"{count}, {duration(self.elapsed / max(made, 1) * (self._total - self.done))} left"


def printable(text: str) -> str:
    """Text from a model or a user's file must not reach a terminal as escape sequences."""
    return _CONTROL.sub("?", text)


class RecordedProgress(Progress):
    def __init__(self, shown: Progress, store: Callable[[], "Store"]) -> None:
        self._shown, self._store = shown, store

    def note(self, text: str) -> None:
        self._shown.note(text)

    def warn(self, text: str) -> None:
        self._shown.warn(text)

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        with self._shown.bar(label, total, done) as advance:
            yield advance

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        if run := (store := self._store()).runs.innermost:
            store.metrics.record(run, step, values)
        self._shown.metrics(step, values)
