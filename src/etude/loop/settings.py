"""The `[gate]` table."""

from typing import Annotated, Literal

from pydantic import Field

from etude.core.settings import Settings
from etude.rollout.settings import CollectSettings, Plan

Metric = Literal["pass", "score"]


class GateSettings(Settings):
    temperature: float = Field(default=0.0, ge=0, le=10)
    metric: Metric = "pass"
    guards: tuple[Annotated[str, Field(min_length=1)], ...] = ()

    def plan(self, collect: CollectSettings, seed: int = 0) -> Plan:
        """One attempt a task and no retries, within the limits of collection."""
        return collect.model_copy(update={"k": 1, "retries": 0, "temperature": self.temperature}).plan(seed)
