"""Runs, and what their training steps measured.

A run's id is a hash of its settings, so the same command resumes it and a changed one starts another.
"""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from etude.core.errors import EtudeError, InputError, OutOfTime
from etude.core.hashing import short_id
from etude.core.sampling import BudgetSpent
from etude.store.database import NOW, Database, decode, encode, storable

Status = Literal["running", "done", "failed", "interrupted", "stopped"]
LAUNCH = "launch"
SERVE = "serve"
PROBE = "probe"
TEACH = "teach"
DISTILL = "distill"
ROUTED = "routed"

_CLOCK_DRIFT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    kind: str
    status: Status
    started: str
    ended: str | None
    settings: Mapping[str, Any]
    result: Any
    name: str | None = None
    seconds: float = 0
    """Spent working on it, and on the runs within it. The time of a process that was killed is not known."""

    @property
    def died(self) -> bool:
        """Whether its process went without a word, as after `kill -9`."""
        return self.status == "interrupted" and self.ended is None


@dataclass(frozen=True, slots=True)
class Stage:
    """What a run is doing: a progress bar, or between two of them the last thing that it said."""

    label: str
    done: int = 0
    total: int = 0
    left: str = ""
    """The time, in words. Empty until the steps so far tell it."""


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._locks = database.path.parent / "locks"
        self._open: dict[str, float] = {}
        """The runs that this process works on, each with the time at which it began."""

    @property
    def innermost(self) -> str | None:
        """The run that this process is working on now."""
        return next(reversed(self._open), None)

    @staticmethod
    def id_of(kind: str, settings: Mapping[str, object]) -> str:
        return short_id(kind, settings)

    @contextmanager
    def working_on(self, kind: str, settings: Mapping[str, object], tell: Callable[[str], None]) -> Iterator[str]:
        """Start or resume a run, and yield its id. The block ends it with `finish`, or by raising.

        This writes at once, so a store that cannot be written fails before any work. A second process with the same
        run waits for the first.
        """
        run = self.id_of(kind, settings)
        if self._alive(run):
            tell(f"Waiting for another process that is working on run {run}.")
        with self._lock(run):
            self._begin(run, kind, settings)
            self._open[run] = time.monotonic()
            try:
                yield run
            except BaseException as error:
                with suppress(EtudeError):  # the store itself may be what failed
                    status = _status_after(error)
                    self.finish(run, {"error": str(error)} if status == "failed" else None, status)
                raise
            finally:
                del self._open[run]

    def finish(self, run: str, result: object, status: Status = "done") -> None:
        now = time.monotonic()
        sql = f"UPDATE runs SET status = ?, result = ?, ended = {NOW}, seconds = seconds + ? WHERE id = ?"
        self._database.execute(sql, status, encode(result), now - self._open.get(run, now), run)

    def set_stage(self, label: str, done: int, total: int, left: str) -> None:
        """Of every run that this process is working on."""
        if self._open:
            sql = "UPDATE runs SET stage = ? WHERE id IN (SELECT value FROM json_each(?))"
            stage = Stage(storable(label), done, total, left)
            self._database.execute(sql, encode(stage), encode(list(self._open)))

    def stage(self, run: Run) -> Stage | None:
        sql = "SELECT stage FROM runs WHERE id = ?"
        stage = decode(self._database.value(sql, run.id)) if run.status == "running" else None
        return Stage(**stage) if stage else None

    def all(self) -> list[Run]:
        """Oldest first."""
        return self._where("TRUE")

    def find(self, prefix: str) -> Run:
        """By a launched run's name, or the start of an id."""
        if named := self.named(prefix):
            return named
        rows = list(self._database.rows("SELECT * FROM runs WHERE instr(id, ?) = 1", prefix.strip().lower()))
        if len(rows) != 1:
            raise InputError(f"{'several runs match' if rows else 'no run matches'} {prefix!r}; see `etude runs list`")
        return self._run(rows[0])

    def get(self, run: str) -> Run | None:
        return next(iter(self._where("id = ?", run)), None)

    def named(self, name: str) -> Run | None:
        condition = "kind = ? AND json_extract(settings, '$.name') = ? COLLATE NOCASE"
        return next(iter(self._where(condition, LAUNCH, name.strip())), None)

    def parts(self, run: str) -> list[Run]:
        """The runs that were worked on within it, in the order in which it came to them."""
        sql = "SELECT runs.* FROM run_parts JOIN runs ON id = part WHERE whole = ? ORDER BY run_parts.rowid"
        return [self._run(row) for row in list(self._database.rows(sql, run))]

    def around(self, run: str) -> list[Run]:
        """The runs that it was worked on within, oldest first."""
        return self._where("id IN (SELECT whole FROM run_parts WHERE part = ?)", run)

    def launches_around(self, run: str) -> list[Run]:
        return [whole for whole in self.around(run) if whole.kind == LAUNCH]

    def pid(self, run: str) -> int | None:
        """Of the last process that worked on it."""
        pid: int | None = self._database.value("SELECT json_extract(process, '$[0]') FROM runs WHERE id = ?", run)
        return pid

    def process(self, run: str) -> psutil.Process | None:
        """The last process that worked on it, if that still lives on this machine."""
        pid, created = decode(self._database.value("SELECT process FROM runs WHERE id = ?", run)) or (0, 0)
        with suppress(psutil.Error):
            if pid and abs((process := psutil.Process(pid)).create_time() - created) < _CLOCK_DRIFT_SECONDS:
                return process
        return None

    def _begin(self, run: str, kind: str, settings: Mapping[str, object]) -> None:
        process = psutil.Process()
        with self._database.transaction():
            self._database.execute(
                "INSERT INTO runs (id, kind, status, settings, process) VALUES (?, ?, 'running', ?, ?) "
                "ON CONFLICT DO UPDATE SET status = 'running', ended = NULL, stage = NULL, process = excluded.process",
                *(run, kind, encode(settings), encode([process.pid, process.create_time()])),
            )
            for whole in self._open:
                self._database.execute("INSERT OR IGNORE INTO run_parts VALUES (?, ?)", whole, run)

    def _where(self, condition: str, *values: object) -> list[Run]:
        rows = list(self._database.rows(f"SELECT * FROM runs WHERE {condition} ORDER BY rowid", *values))
        return [self._run(row) for row in rows]

    def _run(self, row: sqlite3.Row) -> Run:
        died = row["status"] == "running" and not self._tended(row["id"])
        if died and (now := self._database.execute("SELECT * FROM runs WHERE id = ?", row["id"])):
            row, died = now, now["status"] == "running"  # it may have ended since the row was read
        status: Status = "interrupted" if died else row["status"]
        settings, result = decode(row["settings"]), decode(row["result"])
        name = settings.get("name") if row["kind"] == LAUNCH else None
        times = (row["started"], row["ended"])
        return Run(row["id"], row["kind"], status, *times, settings, result, name, row["seconds"])

    def _tended(self, run: str) -> bool:
        """The parts of a Ray job have their process elsewhere, and only the launch has one here."""
        return self._alive(run) or any(launch.status == "running" for launch in self.launches_around(run))

    def _lock(self, run: str) -> BaseFileLock:
        return FileLock(self._locks / run)

    def _alive(self, run: str) -> bool:
        """The system frees a lock when its process dies, however it dies."""
        try:
            with self._lock(run).acquire(blocking=False):
                return False
        except Timeout:
            return True


@dataclass(frozen=True, slots=True)
class Step:
    step: int
    values: Mapping[str, float | None]
    """None stands for a value that was not a finite number."""


class Metrics:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, run: str, step: int, values: Mapping[str, float]) -> None:
        finite = {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
        self._database.execute("REPLACE INTO metrics VALUES (?, ?, ?)", run, step, encode(finite))

    def steps(self, run: str) -> list[Step]:
        rows = self._database.rows("SELECT step, measured FROM metrics WHERE run = ? ORDER BY step", run)
        return [Step(step, decode(measured)) for step, measured in rows]


def _status_after(error: BaseException) -> Status:
    if isinstance(error, BudgetSpent | OutOfTime):
        return "stopped"
    return "failed" if isinstance(error, Exception) else "interrupted"
