"""Policies, the gate's tests of them, and the stack of promotions that says which one is current."""

import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from etude.core.policy import Policy, Training
from etude.core.statistics import Decision
from etude.store.database import NOW, Database, decode, encode, reading_records

_TRAINING = TypeAdapter(Training)
_NEWEST = "FROM promotions WHERE model = ? AND rolled_back IS NULL ORDER BY id DESC LIMIT 1"


@dataclass(frozen=True, slots=True)
class StoredPolicy:
    policy: Policy
    training: Training | None
    created: str


@dataclass(frozen=True, slots=True)
class Promotion:
    policy: str
    proven: bool
    created: str
    rolled_back: str | None


class Policies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, policy: Policy, training: Training | None = None) -> None:
        sql = "INSERT INTO policies (id, content, training) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._database.execute(sql, policy.id, encode(policy), training and encode(training))

    def all(self) -> list[StoredPolicy]:
        """Oldest first."""
        return [_stored(row) for row in self._database.rows("SELECT * FROM policies ORDER BY rowid")]

    def ancestry(self, policy: str) -> Iterator[StoredPolicy]:
        """The policy, the one that it was built on, and so on."""
        stored = {one.policy.id: one for one in self.all()}
        step = stored.pop(policy, None)
        while step:
            yield step
            step = stored.pop(step.training.parent, None) if step.training else None

    def promoted(self, model: str) -> Policy | None:
        """The newest promotion for a base model that was not rolled back."""
        row = self._database.execute(f"SELECT * FROM policies WHERE id = (SELECT policy {_NEWEST})", model)
        return _stored(row).policy if row else None

    def promotions(self, model: str) -> list[Promotion]:
        """Oldest first."""
        rows = self._database.rows("SELECT * FROM promotions WHERE model = ? ORDER BY id", model)
        return [Promotion(row["policy"], row["gate"] is not None, row["created"], row["rolled_back"]) for row in rows]

    def models(self) -> list[str]:
        """The base models that have had a promotion."""
        return [row[0] for row in self._database.rows("SELECT DISTINCT model FROM promotions")]

    def promote(self, model: str, policy: Policy, gate: int | None) -> None:
        self._database.execute("INSERT INTO promotions (model, policy, gate) VALUES (?, ?, ?)", model, policy.id, gate)

    def roll_back(self, model: str) -> bool:
        """Undo the newest promotion. False if there is none."""
        sql = f"UPDATE promotions SET rolled_back = {NOW} WHERE id = (SELECT id {_NEWEST}) RETURNING id"
        return self._database.execute(sql, model) is not None


@dataclass(frozen=True, slots=True)
class Trial:
    """Two policies and their runs on one dev set."""

    baseline: str
    candidate: str
    dev_set: str
    baseline_run: str
    candidate_run: str


class Gates:
    """Every test that the gate has made, so that none is forgotten or counted twice."""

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
        return tests[-1]["id"] if tests and tests[-1]["decision"] in ("better", "within the bound") else None

    def newest(self, most: int) -> list[tuple[str, Any]]:
        """Each test's time and result, newest first."""
        rows = self._database.rows("SELECT created, result FROM gates ORDER BY id DESC LIMIT ?", most)
        return [(created, decode(result)) for created, result in rows]

    def results(self, candidate: str) -> list[Any]:
        """Oldest first."""
        rows = self._database.rows("SELECT result FROM gates WHERE candidate = ? ORDER BY id", candidate)
        return [decode(row["result"]) for row in rows]


@reading_records()
def _stored(row: sqlite3.Row) -> StoredPolicy:
    training = _TRAINING.validate_json(row["training"]) if row["training"] else None
    return StoredPolicy(Policy(**decode(row["content"])), training, row["created"])
