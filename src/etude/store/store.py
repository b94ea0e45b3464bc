"""The tables of one project over one connection, and the transfer of a run's work between two copies of them."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.files.writing import keep_private
from etude.store.attempts import Attempts, Reuses
from etude.store.database import FILE, Database, decode, encode
from etude.store.mistakes import Disputes, Misses, Objections
from etude.store.policies import Gates, Policies
from etude.store.replies import Completions, Predictions, Routes
from etude.store.reviews import Pairs, Repairs, Scores
from etude.store.runs import Metrics, Runs
from etude.store.search import Search
from etude.store.tallies import Tallies
from etude.store.tasks import Checks, Groups, Tasks

Bookmark = Mapping[str, int]
"""For each table that is read in portions, the last row that was seen."""

_PORTION = 2000
_PARTS = "SELECT part FROM run_parts WHERE whole = ?1"
# In an order that keeps their references valid. Runs and metrics change; the other rows never do.
_WHOLE = {
    "runs": "SELECT id, kind, status, settings, result, started, ended, seconds, stage "
    f"FROM runs WHERE id IN ({_PARTS})",
    "run_parts": f"SELECT * FROM run_parts WHERE part IN ({_PARTS}) AND (whole = ?1 OR whole IN ({_PARTS}))",
    "repairs": f"SELECT * FROM repairs WHERE run IN ({_PARTS})",
}
_ON_CONFLICT = {
    "runs": "UPDATE SET (status, result, ended, seconds, stage) = (excluded.status, excluded.result, "
    "excluded.ended, excluded.seconds, excluded.stage)",
    "metrics": "UPDATE SET measured = excluded.measured",
}
_GROWING = ("policies", "metrics", "disputes", "attempts")
# An attempt that was made beside another policy's is made again when that one met an error.
_SETTLED = (
    "SELECT 1 FROM attempts JOIN runs ON runs.id = run "
    "WHERE attempts.id = ? AND outcome != 'error' AND json_extract(settings, '$.beside') IS NULL"
)
_REUSES = "SELECT attempt, original FROM reuses WHERE attempt IN (SELECT value FROM json_each(?))"


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(0o700, exist_ok=True)
            keep_private(folder)
            database = Database(folder / FILE)
        except OSError as error:
            raise EtudeError(f"cannot keep the project's state in {folder}: {error.strerror}") from error
        self.attempts = Attempts(database)
        self.checks = Checks(database)
        self.completions = Completions(database, self.attempts)
        self.objections = Objections(database, self.attempts)
        self.disputes = Disputes(database, self.attempts)
        self.gates = Gates(database)
        self.groups = Groups(database)
        self.metrics = Metrics(database)
        self.misses = Misses(database, self.attempts)
        self.pairs = Pairs(database, self.attempts)
        self.policies = Policies(database)
        self.predictions = Predictions(database)
        self.repairs = Repairs(database)
        self.reuses = Reuses(database, self.attempts)
        self.routes = Routes(database)
        self.runs = Runs(database)
        self.scores = Scores(database)
        self.search = Search(database)
        self.tallies = Tallies(database)
        self.tasks = Tasks(database)
        self.transfer = Transfer(database, self.attempts)
        self.transaction = database.transaction
        self.close = database.close


@dataclass(frozen=True, slots=True)
class StoreDelta:
    rows: Mapping[str, Sequence[Mapping[str, Any]]]
    attempts: Sequence[Attempt]
    bookmark: Bookmark
    reuses: Sequence[tuple[str, str]] = ()

    @property
    def policies(self) -> list[Policy]:
        return [Policy(**decode(row["content"])) for row in self.rows["policies"]]


class Transfer:
    """Carries a run's work from a copy of the store, on which it ran, back into the original.

    Gates and promotions are not carried: the original may have seen other tests since, so it decides them itself.
    """

    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def copy(self, target: Path) -> Bookmark:
        """Write a copy of the store, and return where its first delta will start."""
        self._database.copy(target)
        with closing(sqlite3.connect(target)) as copy:
            return {table: copy.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0 for table in _GROWING}

    def delta(self, run: str, since: Bookmark) -> StoreDelta:
        """A bounded portion. There is no more when its bookmark has not moved."""
        with self._database.transaction():
            rows = {table: [dict(row) for row in self._database.rows(sql, run)] for table, sql in _WHOLE.items()}
            bookmark = {}
            for table in _GROWING:
                # The last row is read again, since one that replaces it takes its number.
                columns = "id" if table == "attempts" else "*"
                sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT {_PORTION}"
                seen = since.get(table, 0)
                rows[table] = [dict(row) for row in self._database.rows(sql, seen)]
                bookmark[table] = max((row.pop("rowid") for row in rows[table]), default=seen)
            ids = [row["id"] for row in rows.pop("attempts")]
            reuses = [tuple(row) for row in self._database.rows(_REUSES, encode(ids))]
            return StoreDelta(rows, list(map(self._attempts.get, ids)), bookmark, reuses)

    def take(self, delta: StoreDelta) -> None:
        """Taking the same delta twice changes nothing."""
        with self._database.transaction():
            for table, rows in delta.rows.items():
                for row in rows:
                    sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
                    self._database.execute(f"{sql} ON CONFLICT DO {_ON_CONFLICT.get(table, 'NOTHING')}", *row.values())
            for attempt in delta.attempts:
                if self._database.value(_SETTLED, attempt.id) is None and self._attempts.find(attempt.id) != attempt:
                    self._attempts.put([attempt])
            for reuse in delta.reuses:
                self._database.execute("INSERT OR IGNORE INTO reuses VALUES (?, ?)", *reuse)
