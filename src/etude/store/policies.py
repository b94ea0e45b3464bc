"""Policies, and the stack of promotions that says which one is current."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter

from etude.core.policy import Policy, Training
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


@reading_records()
def _stored(row: sqlite3.Row) -> StoredPolicy:
    training = _TRAINING.validate_json(row["training"]) if row["training"] else None
    return StoredPolicy(Policy(**decode(row["content"])), training, row["created"])
