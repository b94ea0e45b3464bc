"""Replies to unlabelled rows, by what was asked. No learner reads them."""

from dataclasses import dataclass

from etude.store.database import Database, decode, encode


@dataclass(frozen=True, slots=True)
class Prediction:
    reply: str = ""
    calls: str | None = None
    """The reply's tool calls, as JSON."""
    error: str | None = None
    """Why there is no answer."""
    number: int = 0
    """Rises in the order of storing."""


class Predictions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, run: str, request: str, prediction: Prediction) -> None:
        made = (prediction.reply, prediction.calls, prediction.error)
        self._database.execute("REPLACE INTO predictions VALUES (?, ?, ?, ?, ?)", run, request, *made)

    def get(self, run: str, request: str) -> Prediction | None:
        sql = "SELECT reply, calls, error, rowid FROM predictions WHERE run = ? AND request = ?"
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
