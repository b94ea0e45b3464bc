"""What is, or may be, wrong: the labels and fields that replies missed, disputed labels, and objections to verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from etude.core.attempts import Attempt
from etude.store.attempts import Attempts
from etude.store.database import Database, encode

SURE = 0.8
"""The least confidence with which a label counts as disputed."""

Right = Literal["pass", "fail"]

# As `evaluate/breakdown.py` counts them. A task has labels or fields, and never both.
_MISSES = """
{failures} CROSS JOIN tasks ON digest = task_digest CROSS JOIN json_each(coalesce(labels, fields)) AS own
LEFT JOIN json_each(details, '$.labels') AS said ON said.value NOT IN (SELECT value FROM json_each(labels))
WHERE own.value NOT IN (SELECT value FROM json_each(details, iif(labels IS NULL, '$.right_fields', '$.labels')))
"""
_COMMONEST = """
SELECT own.value, said.value, labels IS NULL, count(*) FROM {} GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2 LIMIT ?3
""".format(
    _MISSES.format(failures="(SELECT task_digest, details FROM attempts WHERE run = ?1 AND outcome = 'fail' LIMIT ?2)")
)
_MISSED = f"""
SELECT DISTINCT attempts.id FROM {_MISSES.format(failures="attempts")}
    AND run = ?1 AND outcome = 'fail' AND own.value = ?2 AND (?3 IS NULL OR coalesce(said.value, '') = ?3)
    AND task_id IN (SELECT id FROM tasks WHERE instr(coalesce(labels, fields), json_quote(?2)))
ORDER BY task_id, chain, retry LIMIT ?4 OFFSET ?5
"""
_DISPUTES = """
SELECT task_digest, given, attempt, max(confidence) AS sure FROM (
    SELECT task_digest, given, NULL AS attempt, confidence FROM disputes WHERE policy = ?1
    UNION ALL
    SELECT task_digest, NULL, id, confidence FROM attempts
    WHERE run IN (SELECT value FROM json_each(?2)) AND outcome = 'fail' AND cause = 'wrong' AND confidence >= ?3
) JOIN tasks ON digest = task_digest WHERE split = 'train' GROUP BY 1 ORDER BY sure DESC, 1
"""


@dataclass(frozen=True, slots=True)
class Miss:
    """A label or a field that replies got wrong."""

    name: str
    given: str | None
    """The label in its place."""
    is_field: bool
    count: int


class Misses:
    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def commonest(self, run: str, sample: int, most: int) -> list[Miss]:
        """Among the run's first `sample` failures."""
        rows = self._database.rows(_COMMONEST, run, sample, most)
        return [Miss(name, given, bool(is_field), count) for name, given, is_field, count in rows]

    def attempts(self, run: str, name: str, given: str | None, limit: int, offset: int) -> list[Attempt]:
        """Those that missed that label or field. `given` is the label in its place: empty for none, None for any."""
        rows = list(self._database.rows(_MISSED, run, name, given, limit, offset))
        return [self._attempts.get(row[0]) for row in rows]


@dataclass(frozen=True, slots=True)
class Dispute:
    task_digest: str
    given: str
    """The answer in place of the row's own."""
    confidence: float


class Disputes:
    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def add(self, policy: str, disputes: Iterable[Dispute]) -> None:
        with self._database.transaction():
            for one in disputes:
                values = (policy, one.task_digest, one.given, one.confidence)
                self._database.execute("INSERT OR IGNORE INTO disputes VALUES (?, ?, ?, ?)", *values)

    def has(self, policy: str) -> bool:
        return self._database.execute("SELECT 1 FROM disputes WHERE policy = ? LIMIT 1", policy) is not None

    def surest(self, policy: str | None, runs: Sequence[str], limit: int, offset: int) -> tuple[list[Dispute], int]:
        """A portion, and the count of all: the head's, and the confident wrong replies of the runs. Of train alone."""
        rows = list(self._database.rows(_DISPUTES, policy, encode(runs), SURE))
        return [
            Dispute(digest, self._attempts.get(attempt).transcript.shown if attempt else given, confidence)
            for digest, given, attempt, confidence in rows[offset : offset + limit]
        ], len(rows)


@dataclass(frozen=True, slots=True)
class Objection:
    """A person's word that an attempt's verdict is wrong."""

    attempt: Attempt
    outcome: Right
    note: str


class Objections:
    """They test the grader. The attempt keeps its verdict, and nothing is learned from them."""

    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def put(self, attempt_id: str, outcome: Right, note: str) -> None:
        self._database.execute("REPLACE INTO objections VALUES (?, ?, ?)", attempt_id, outcome, note)

    def remove(self, attempt_id: str) -> None:
        self._database.execute("DELETE FROM objections WHERE attempt = ?", attempt_id)

    def find(self, attempt_id: str) -> Objection | None:
        return next(iter(self._read("WHERE attempt = ?", attempt_id)), None)

    def newest(self, limit: int = -1, offset: int = 0) -> list[Objection]:
        return self._read("ORDER BY rowid DESC LIMIT ? OFFSET ?", limit, offset)

    def _read(self, which: str, *values: object) -> list[Objection]:
        rows = list(self._database.rows(f"SELECT attempt, outcome, note FROM objections {which}", *values))
        return [Objection(self._attempts.get(attempt), outcome, note) for attempt, outcome, note in rows]
