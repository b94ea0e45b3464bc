"""The queue of train tasks that a run did not solve. A solution is an attempt, and serves every run's item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from etude.core.tasks import Task
from etude.store.database import Database, decode, encode

RepairStatus = Literal["open", "solved", "unverified"]
"""A solution that came with an import is unverified."""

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
