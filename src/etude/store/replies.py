"""Replies that were made for use: those that were served, who gave them, and those predicted for a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.attempts import Attempt, Verdict
from etude.core.sampling import Reason
from etude.store.attempts import Attempts
from etude.store.database import Database, decode, encode


class Completions:
    """Served attempts, by the ids that their clients were given."""

    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def add(self, completion: str, choices: Sequence[Attempt]) -> list[str]:
        """Each becomes the next chain of its conversation. Returns their ids."""
        next_chain, ids = "SELECT coalesce(max(chain) + 1, 0) FROM attempts WHERE run = ? AND task_id = ?", []
        with self._database.transaction():
            for number, choice in enumerate(choices):
                attempt = replace(choice, chain=self._database.value(next_chain, choice.run, choice.task_id))
                self._attempts.add(attempt)
                self.name(completion, attempt.id, number)
                ids.append(attempt.id)
        return ids

    def name(self, completion: str, attempt_id: str, choice: int = 0) -> None:
        self._database.execute("REPLACE INTO completions VALUES (?, ?, ?)", completion, choice, attempt_id)

    def choices(self, completion: str) -> list[str]:
        """Their attempts' ids."""
        sql = "SELECT attempt FROM completions WHERE id = ? ORDER BY choice"
        return [row[0] for row in self._database.rows(sql, completion)]

    def set_verdict(self, attempt_id: str, verdict: Verdict) -> None:
        """Pairs that rested on another outcome go with it."""
        with self._database.transaction():
            if self._attempts.get(attempt_id).outcome != verdict.outcome:
                self._database.execute("DELETE FROM pairs WHERE chosen = ? OR rejected = ?", attempt_id, attempt_id)
            self._attempts.set_verdict(attempt_id, verdict)


@dataclass(frozen=True, slots=True)
class Prediction:
    reply: str = ""
    calls: str | None = None
    """The reply's tool calls, as JSON."""
    error: str | None = None
    """Why there is no answer."""
    confidence: float | None = None
    number: int = 0
    """Rises in the order of storing."""


class Predictions:
    """Replies to unlabelled rows, by what was asked. No learner reads them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, run: str, request: str, prediction: Prediction) -> None:
        made = (prediction.reply, prediction.calls, prediction.error, prediction.confidence)
        self._database.execute("REPLACE INTO predictions VALUES (?, ?, ?, ?, ?, ?)", run, request, *made)

    def get(self, run: str, request: str) -> Prediction | None:
        sql = "SELECT reply, calls, error, confidence, rowid FROM predictions WHERE run = ? AND request = ?"
        row = self._database.execute(sql, run, request)
        return Prediction(*row) if row else None

    def last_number(self) -> int:
        return self._database.value("SELECT max(rowid) FROM predictions") or 0

    def files(self, run: str) -> list[str] | None:
        """The digests of what the run last read and wrote."""
        files: list[str] | None = decode(self._database.value("SELECT files FROM prediction_files WHERE run = ?", run))
        return files

    def note_files(self, run: str, files: list[str]) -> None:
        self._database.execute("REPLACE INTO prediction_files VALUES (?, ?)", run, encode(files))

    def forget(self, run: str) -> None:
        self._database.execute("DELETE FROM predictions WHERE run = ?", run)


class Routes:
    """Who answered each request that was served by a policy with a fallback."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, policy: str, fallback: Reason | None) -> int:
        sql = "INSERT INTO routes (policy, fallback) VALUES (?, ?) RETURNING id"
        number: int = self._database.value(sql, policy, fallback)
        return number

    def set_agreed(self, number: int, agreed: bool) -> None:
        self._database.execute("UPDATE routes SET agreed = ? WHERE id = ?", agreed, number)

    def counts(self) -> dict[str, int]:
        """By policy, the one that served last at the end."""
        sql = "SELECT policy, count(*) FROM routes GROUP BY policy ORDER BY max(id)"
        return {policy: count for policy, count in self._database.rows(sql)}  # noqa: C416

    def newest(self, policy: str, most: int) -> list[Reason | None]:
        sql = "SELECT fallback FROM routes WHERE policy = ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in self._database.rows(sql, policy, most)]

    def newest_audits(self, policy: str, most: int) -> list[bool]:
        sql = "SELECT agreed FROM routes WHERE policy = ? AND agreed IS NOT NULL ORDER BY id DESC LIMIT ?"
        return [bool(row[0]) for row in self._database.rows(sql, policy, most)]
