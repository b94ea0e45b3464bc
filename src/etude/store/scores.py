"""Judges' scores. An attempt keeps one from each scorer and version, and the newest is the one that counts."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, fields, replace

from etude.core.scores import Score
from etude.store.database import Database, encode

_NAMES = [field.name for field in fields(Score)]
_INSERT = f"REPLACE INTO scores ({', '.join(_NAMES)}) VALUES ({', '.join('?' * len(_NAMES))})"


class Scores:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, scores: Iterable[Score]) -> None:
        """All or none, so that a ranking is never half there."""
        with self._database.transaction():
            for score in scores:
                self._database.execute(_INSERT, *astuple(score))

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
    score = Score(*(row[name] for name in _NAMES))
    return replace(score, shortened=bool(score.shortened), environment_fault=bool(score.environment_fault))
