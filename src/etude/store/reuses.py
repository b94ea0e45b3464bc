"""Attempts that a run took over from an earlier one. Each is a row of its own, and names its original."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from etude.core.attempts import Attempt, Outcome, attempt_id
from etude.store.attempts import Attempts
from etude.store.database import Database, encode

# Each statement below takes a JSON list of [the source's id, the copy's id].
_IDS = "(SELECT json_extract(value, '$[0]') AS source, json_extract(value, '$[1]') AS copy FROM json_each(?1))"
_LINK = f"REPLACE INTO reuses SELECT copy, coalesce(original, source) FROM {_IDS} LEFT JOIN reuses ON attempt = source"
# A rule's score and a rank follow from the verdict. A model's opinion of the text does not.
_SCORES = f"""
INSERT INTO scores (attempt, scorer, version, value, rank, judging, notes, tokens, shortened, environment_fault)
SELECT copy, scorer, version, value, iif(new.outcome = old.outcome, rank, NULL),
    iif(new.outcome = old.outcome, judging, NULL), notes, tokens, shortened, environment_fault AND new.outcome != 'pass'
FROM {_IDS} CROSS JOIN scores ON attempt = source
CROSS JOIN attempts AS old ON old.id = source CROSS JOIN attempts AS new ON new.id = copy
WHERE new.outcome != 'error' AND (scorer NOT LIKE 'rule:%' OR (new.outcome, new.cause) IS (old.outcome, old.cause))
ORDER BY scores.id
"""
_WITH_ORIGINAL = "attempts LEFT JOIN reuses ON attempt = id"


@dataclass(frozen=True, slots=True)
class Head:
    """A chain, by its first attempt and without its text."""

    id: str
    run: str
    task_id: str
    task_digest: str
    chain: int
    prompt: int
    """Equal where the messages and tools are."""
    outcome: Outcome | None
    original: str
    """Its own id, unless it was taken over."""


class Reuses:
    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def heads(self, run: str) -> Iterator[Head]:
        """Streamed, in order of task and chain."""
        columns = "id, run, task_id, task_digest, chain, prompt, outcome, coalesce(original, id)"
        sql = f"SELECT {columns} FROM {_WITH_ORIGINAL} WHERE run = ? AND retry = 0 ORDER BY task_id, chain"
        return (Head(*row) for row in self._database.rows(sql, run))

    def keep(self, chains: Sequence[Head], run: str) -> int:
        """Copy the chains into `run` as they are, but for errors: all or none. Returns the number of attempts."""
        database = self._database
        find = (
            "SELECT later.id, later.task_id, later.chain, later.retry FROM json_each(?) AS wanted "
            "CROSS JOIN attempts AS head ON head.id = wanted.value CROSS JOIN attempts AS later "
            "ON (later.run, later.task_id, later.chain) = (head.run, head.task_id, head.chain) "
            "WHERE later.outcome != 'error'"
        )
        names = database.rows("SELECT name FROM pragma_table_info('attempts') WHERE name NOT IN ('id', 'run')")
        columns = ", ".join(row[0] for row in names)
        copy = f"SELECT copy, ?2, {columns} FROM {_IDS} CROSS JOIN attempts ON id = source"
        with database.transaction():
            found = database.rows(find, encode([head.id for head in chains]))
            ids = encode([(source, attempt_id(run, *place)) for source, *place in found])
            database.execute(f"DELETE FROM attempts WHERE id IN (SELECT copy FROM {_IDS}) AND outcome = 'error'", ids)
            copied = database.changes(f"INSERT INTO attempts (id, run, {columns}) {copy}", ids, run)
            self._inherit(ids)
        return copied

    def add(self, regraded: Sequence[tuple[Attempt, Attempt]]) -> None:
        """Store the second of each pair, which is the first graded again: all or none."""
        with self._database.transaction():
            for _, attempt in regraded:
                self._attempts.add(attempt)
            self._inherit(encode([(source.id, attempt.id) for source, attempt in regraded]))

    def count(self, run: str) -> int:
        sql = "SELECT count(*) FROM attempts JOIN reuses ON attempt = id WHERE run = ? AND outcome != 'error'"
        count: int = self._database.value(sql, run)
        return count

    def original(self, attempt: Attempt) -> Attempt:
        """The attempt itself, unless it was taken over."""
        original = self._database.value("SELECT original FROM reuses WHERE attempt = ?", attempt.id)
        return self._attempts.get(original) if original else attempt

    def task_ids(self, attempt_ids: Iterable[str]) -> set[str]:
        """Of the attempts and all that share their originals. A row without an id gets another when it is edited."""
        sql = f"SELECT task_id FROM attempts WHERE id IN ({related('id IN (SELECT value FROM json_each(?))')})"
        return {row[0] for row in self._database.rows(sql, encode(list(attempt_ids)))}

    def _inherit(self, ids: str) -> None:
        self._database.execute(_LINK, ids)
        self._database.execute(_SCORES, ids)


def related(condition: str) -> str:
    """A query for the ids of the attempts that meet the condition, and of all that share their originals."""
    return (
        f"WITH firsts (first) AS (SELECT coalesce(original, id) FROM {_WITH_ORIGINAL} WHERE {condition}) "
        "SELECT first FROM firsts UNION SELECT attempt FROM firsts JOIN reuses ON original = first"
    )
