"""Every test that the gate has made, so that none is forgotten or counted twice."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from etude.core.paired import Decision
from etude.store.database import Database, decode, encode


@dataclass(frozen=True, slots=True)
class Trial:
    """Two policies and their runs on one dev set."""

    baseline: str
    candidate: str
    dev_set: str
    baseline_run: str
    candidate_run: str


class Gates:
    def __init__(self, database: Database) -> None:
        self._database = database

    def against(self, baselines: Collection[str]) -> list[tuple[Trial, int]]:
        """Each with its number, oldest first."""
        sql = (
            "SELECT baseline, candidate, dev_set, baseline_run, candidate_run, number FROM gates "
            "WHERE baseline IN (SELECT value FROM json_each(?)) ORDER BY id"
        )
        return [(Trial(*trial), number) for *trial, number in self._database.rows(sql, encode(list(baselines)))]

    def number(self, trial: Trial, metric: str) -> int | None:
        """The number that the trial was recorded under, if it was, with this metric."""
        sql = (
            "SELECT number FROM gates WHERE baseline_run = ? AND candidate_run = ? "
            "AND coalesce(json_extract(result, '$.metric'), 'pass') = ?"
        )
        known: int | None = self._database.value(sql, trial.baseline_run, trial.candidate_run, metric)
        return known

    def record(self, trial: Trial, number: int, decision: Decision, result: object) -> None:
        """Recording a trial again updates it: its errors may have been made good since."""
        self._database.execute(
            "INSERT INTO gates (baseline, candidate, dev_set, baseline_run, candidate_run, number, decision, result) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO "
            "UPDATE SET (number, decision, result) = (excluded.number, excluded.decision, excluded.result)",
            *(trial.baseline, trial.candidate, trial.dev_set, trial.baseline_run, trial.candidate_run),
            *(number, decision, encode(result)),
        )

    def proof(self, baselines: Collection[str], candidate: str) -> int | None:
        """The id of the candidate's newest test against any of the baselines, if it won that test."""
        rows = self._database.rows("SELECT * FROM gates WHERE candidate = ? ORDER BY id", candidate)
        tests = [row for row in rows if row["baseline"] in baselines]
        return tests[-1]["id"] if tests and tests[-1]["decision"] == "better" else None

    def newest(self, most: int) -> list[tuple[str, Any]]:
        """Each test's time and result, newest first."""
        rows = self._database.rows("SELECT created, result FROM gates ORDER BY id DESC LIMIT ?", most)
        return [(created, decode(result)) for created, result in rows]

    def results(self, candidate: str) -> list[Any]:
        """Oldest first."""
        rows = self._database.rows("SELECT result FROM gates WHERE candidate = ? ORDER BY id", candidate)
        return [decode(row["result"]) for row in rows]
