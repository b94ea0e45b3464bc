"""What a run's training steps measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from etude.store.database import Database, decode, encode


@dataclass(frozen=True, slots=True)
class Step:
    step: int
    values: Mapping[str, float | None]
    """None stands for a value that was not a finite number."""


class Metrics:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, run: str, step: int, values: Mapping[str, float]) -> None:
        finite = {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
        self._database.execute("REPLACE INTO metrics VALUES (?, ?, ?)", run, step, encode(finite))

    def steps(self, run: str) -> list[Step]:
        rows = self._database.rows("SELECT step, measured FROM metrics WHERE run = ? ORDER BY step", run)
        return [Step(step, decode(measured)) for step, measured in rows]
