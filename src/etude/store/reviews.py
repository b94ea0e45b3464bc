"""What is made of attempts afterwards: preference pairs, the repair queue, and judges' scores."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Literal

from etude.core.attempts import Pair, PairKind, PairStatus, Score
from etude.core.errors import InputError
from etude.core.tasks import Task
from etude.store.attempts import Attempts, related
from etude.store.database import Database, decode, encode

RepairStatus = Literal["open", "solved", "unverified"]
"""A solution that came with an import is unverified."""

_PLACE = "coalesce((SELECT rowid FROM pairs WHERE id = ?1), 0)"
_SET_STATUS = "UPDATE pairs SET status = ? WHERE id = ?"
_WITH_RUN = "pairs CROSS JOIN attempts ON attempts.id = chosen CROSS JOIN runs ON runs.id = run"
_OF_GRADER = "coalesce(json_extract(settings, '$.grader'), ?1) IS ?1"

# A solution that only an earlier grader passed solves nothing for a run that came after it.
_ITEMS = """
SELECT repairs.*, solution.id AS solution, solution.outcome, json_extract(runs.settings, '$.source') AS source
FROM repairs JOIN runs AS own ON own.id = repairs.run
LEFT JOIN attempts AS solution ON solution.rowid = (
    SELECT attempts.rowid FROM attempts CROSS JOIN runs AS made ON made.id = attempts.run
    WHERE origin = 'repair' AND task_id = repairs.task_id AND coalesce(outcome, 'pass') = 'pass'
        AND (repairs.imported IS NOT NULL OR task_digest = repairs.task_digest AND (
            json_extract(made.settings, '$.grader') = json_extract(own.settings, '$.grader') OR made.rowid > own.rowid
        ))
    ORDER BY outcome IS NULL, attempts.rowid DESC LIMIT 1
)
LEFT JOIN runs ON runs.id = solution.run
WHERE (?1 IS NULL OR repairs.run = ?1) AND (?2 IS NULL OR repairs.task_id = ?2)
ORDER BY repairs.rowid
"""
_OUTGROWN = """
SELECT repairs.run, repairs.task_id FROM repairs JOIN runs AS own ON own.id = repairs.run
WHERE EXISTS (
    SELECT 1 FROM runs AS later CROSS JOIN attempts ON attempts.run = later.id AND attempts.task_id = repairs.task_id
    WHERE later.rowid > own.rowid AND outcome = 'pass' AND origin = 'collected'
)
"""

_SCORE_FIELDS = [field.name for field in fields(Score)]
_ADD_SCORE = f"REPLACE INTO scores ({', '.join(_SCORE_FIELDS)}) VALUES ({', '.join('?' * len(_SCORE_FIELDS))})"


@dataclass(frozen=True, slots=True)
class Decision:
    """A change of a pair's status."""

    id: int
    pair: str
    before: PairStatus
    status: PairStatus


class Pairs:
    """Each with what a person decided about it."""

    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def add(self, pair: Pair) -> bool:
        """False, and no change, if a pair of the same texts exists."""
        sql = (
            "INSERT INTO pairs (id, task_id, chosen, rejected, kind, status, notes) VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING id"
        )
        values = (pair.id, pair.chosen.task_id, pair.chosen.id, pair.rejected.id, pair.kind, pair.status, pair.notes)
        return self._database.execute(sql, *values) is not None

    def has(self, pair_id: str) -> bool:
        return self._database.execute("SELECT 1 FROM pairs WHERE id = ?", pair_id) is not None

    def move(self, pair: Pair) -> None:
        """Let a stored pair rest on these attempts, which have its texts. Its review stays."""
        sql = "UPDATE pairs SET (task_id, chosen, rejected, kind) = (?, ?, ?, ?) WHERE id = ?"
        self._database.execute(sql, pair.chosen.task_id, pair.chosen.id, pair.rejected.id, pair.kind, pair.id)

    def set_status(self, pair_id: str, status: PairStatus) -> None:
        with self._database.transaction():
            changed = "SELECT id, status, ?1 FROM pairs WHERE id = ?2 AND status != ?1"
            self._database.execute(f"INSERT INTO decisions (pair, before, status) {changed}", status, pair_id)
            self._database.execute(_SET_STATUS, status, pair_id)

    def last_decision(self) -> Decision | None:
        """Of those that were not undone."""
        row = self._database.execute("SELECT * FROM decisions ORDER BY id DESC LIMIT 1")
        return Decision(*row) if row else None

    def undo(self, decision: int) -> Decision | None:
        """None, and no change, unless it is the last."""
        with self._database.transaction():
            if (last := self.last_decision()) is None or last.id != decision:
                return None
            self._database.execute("DELETE FROM decisions WHERE id = ?", decision)
            self._database.execute(_SET_STATUS, last.before, last.pair)
        return last

    def find(self, prefix: str) -> Pair:
        start = prefix.strip().lower()
        rows = list(self._database.rows("SELECT * FROM pairs WHERE id BETWEEN ? AND ? LIMIT 2", start, start + "g"))
        if len(rows) != 1 or not start:
            raise InputError(
                f"{'several pairs match' if rows else 'no pair matches'} {prefix!r}; see `etude pairs list`"
            )
        return self._pair(rows[0])

    def matching(
        self, statuses: Collection[PairStatus], kinds: Collection[PairKind], runs: Collection[str] = ()
    ) -> Iterator[Pair]:
        """Streamed, in order of task. A pair belongs to each run that made or took over its chosen attempt."""
        of_runs = related("run IN (SELECT value FROM json_each(?3))")
        sql = (
            "SELECT * FROM pairs WHERE status IN (SELECT value FROM json_each(?1)) "
            f"AND kind IN (SELECT value FROM json_each(?2)) AND (?3 = '[]' OR chosen IN ({of_runs})) "
            "ORDER BY task_id, rowid"
        )
        return map(self._pair, self._database.rows(sql, *(encode(list(one)) for one in (statuses, kinds, runs))))

    def portion(self, status: PairStatus | None, kind: PairKind | None, limit: int, offset: int) -> dict[str, Pair]:
        """By id, in the order in which they were made. None matches any."""
        sql = "SELECT * FROM pairs WHERE status = coalesce(?, status) AND kind = coalesce(?, kind) ORDER BY rowid"
        rows = list(self._database.rows(f"{sql} LIMIT ? OFFSET ?", status, kind, limit, offset))
        return {row["id"]: self._pair(row) for row in rows}

    def of_task(self, task_id: str, grader: str | None) -> Counter[tuple[str | None, str | None, PairKind]]:
        """How many there are, by the task's digest, the chosen attempt's policy, and kind. None of another grader."""
        sql = f"SELECT task_digest, policy, pairs.kind FROM {_WITH_RUN} WHERE pairs.task_id = ?2 AND {_OF_GRADER}"
        return Counter((row[0], row[1], row[2]) for row in self._database.rows(sql, grader, task_id))

    def outdated(self, grader: str, task_digests: Collection[str]) -> list[str]:
        """The ids of those that rest on the verdicts of another grader, or on other tasks. In order of task."""
        sql = (
            f"SELECT pairs.id FROM {_WITH_RUN} WHERE origin = 'collected' "
            f"AND NOT ({_OF_GRADER} AND task_digest IN (SELECT value FROM json_each(?2))) ORDER BY pairs.task_id"
        )
        return [row[0] for row in self._database.rows(sql, grader, encode(list(task_digests)))]

    def counts(self) -> Counter[PairStatus]:
        return Counter(dict(map(tuple, self._database.rows("SELECT status, count(*) FROM pairs GROUP BY 1"))))

    def next(self, after: str | None, status: PairStatus | None = None) -> str | None:
        """In the order in which they were made, starting again at the first. Never `after` itself."""
        sql = f"SELECT id FROM pairs WHERE status = coalesce(?2, status) AND rowid {{}} {_PLACE} ORDER BY rowid LIMIT 1"
        found = (self._database.value(sql.format(side), after, status) for side in "><")
        return next(filter(None, found), None)

    def previous(self, before: str) -> str | None:
        sql = f"SELECT id FROM pairs WHERE rowid < {_PLACE} ORDER BY rowid DESC LIMIT 1"
        found: str | None = self._database.value(sql, before)
        return found

    def statuses(self, run: str) -> Counter[PairStatus]:
        sql = f"SELECT status FROM pairs WHERE chosen IN ({related('run = ?')})"
        return Counter(row[0] for row in self._database.rows(sql, run))

    def rejected(self) -> frozenset[str]:
        return frozenset(row[0] for row in self._database.rows("SELECT id FROM pairs WHERE status = 'rejected'"))

    def _pair(self, row: sqlite3.Row) -> Pair:
        chosen, rejected = self._attempts.get(row["chosen"]), self._attempts.get(row["rejected"])
        on_one_prompt = replace(chosen, transcript=replace(chosen.transcript, prompt=rejected.transcript.prompt))
        return Pair(on_one_prompt, rejected, row["kind"], row["status"], row["notes"])


@dataclass(frozen=True, slots=True)
class RepairItem:
    run: str
    task_id: str
    task_digest: str
    status: RepairStatus
    solution: str | None
    """The id of the newest."""
    source: str | None
    """Of that solution: teacher, reference or person."""
    imported: Mapping[str, str] | None
    """The status and source that another program had given it."""


class Repairs:
    """The queue of train tasks that a run did not solve. A solution is an attempt, and serves every run's item."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def queue(self, run: str, tasks: Sequence[Task]) -> None:
        """Make these the run's items. A task that a resumed run has solved after all leaves the queue."""
        with self._database.transaction():
            sql = "DELETE FROM repairs WHERE run = ? AND task_id NOT IN (SELECT value FROM json_each(?))"
            self._database.execute(sql, run, encode([task.id for task in tasks]))
            for task in tasks:
                self.add(run, task.id, task.digest)

    def add(self, run: str, task_id: str, task_digest: str, imported: Mapping[str, str] | None = None) -> None:
        sql = "INSERT INTO repairs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET imported = excluded.imported"
        self._database.execute(sql, run, task_id, task_digest, imported and encode(imported))

    def outgrown(self) -> set[tuple[str, str]]:
        """The run and the task of each item whose task a later run's model passed."""
        return {(run, task_id) for run, task_id in self._database.rows(_OUTGROWN)}

    def items(self, run: str | None = None, task_id: str | None = None) -> Iterator[RepairItem]:
        """Oldest first."""
        for row in self._database.rows(_ITEMS, run, task_id):
            status: RepairStatus = "solved" if row["outcome"] else "unverified" if row["solution"] else "open"
            names = (row["run"], row["task_id"], row["task_digest"])
            yield RepairItem(*names, status, row["solution"], row["source"], decode(row["imported"]))


class Scores:
    """An attempt keeps one from each scorer and version, and the newest is the one that counts."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, scores: Iterable[Score]) -> None:
        """All or none, so that a ranking is never half there."""
        with self._database.transaction():
            for score in scores:
                self._database.execute(_ADD_SCORE, *astuple(score))

    def get(self, attempt: str, scorer: str, version: str) -> Score | None:
        sql = "SELECT * FROM scores WHERE attempt = ? AND scorer = ? AND version = ?"
        row = self._database.execute(sql, attempt, scorer, version)
        return _score(row) if row else None

    def all(self, attempt: str) -> list[Score]:
        """Newest first."""
        rows = self._database.rows("SELECT * FROM scores WHERE attempt = ? ORDER BY id DESC", attempt)
        return [_score(row) for row in rows]

    def newest(self, attempts: Iterable[str]) -> dict[str, Score]:
        """By attempt id, for those that have a score."""
        sql = "SELECT * FROM scores WHERE attempt IN (SELECT value FROM json_each(?)) ORDER BY id"
        return {row["attempt"]: _score(row) for row in self._database.rows(sql, encode(list(attempts)))}


def _score(row: sqlite3.Row) -> Score:
    score = Score(*(row[name] for name in _SCORE_FIELDS))
    return replace(score, shortened=bool(score.shortened), environment_fault=bool(score.environment_fault))
