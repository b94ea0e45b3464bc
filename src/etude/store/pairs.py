"""Pairs, and what a person decided about each."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from etude.core.errors import InputError
from etude.core.pairs import Pair, PairKind, PairStatus
from etude.store.attempts import Attempts
from etude.store.database import Database, encode
from etude.store.reuses import related

_PLACE = "coalesce((SELECT rowid FROM pairs WHERE id = ?1), 0)"
_WITH_RUN = "pairs CROSS JOIN attempts ON attempts.id = chosen CROSS JOIN runs ON runs.id = run"
_OF_GRADER = "coalesce(json_extract(settings, '$.grader'), ?1) IS ?1"


class Pairs:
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
        self._database.execute("UPDATE pairs SET status = ? WHERE id = ?", status, pair_id)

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
