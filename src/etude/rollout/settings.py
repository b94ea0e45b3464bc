"""The `[collect]` table, and the plan that a run makes from it."""

from dataclasses import dataclass

from pydantic import Field

from etude.core.attempts import Attempt
from etude.core.sampling import Decoding
from etude.core.settings import Settings


@dataclass(frozen=True, slots=True)
class Plan:
    """How a run makes its attempts."""

    decoding: Decoding
    k: int
    retries: int
    max_turns: int
    seed: int

    def ends_chain(self, attempt: Attempt) -> bool:
        return not attempt.can_be_retried or attempt.retry == self.retries


class CollectSettings(Settings):
    k: int = Field(default=8, ge=1, le=10_000)
    retries: int = Field(default=0, ge=0, le=100)
    temperature: float = Field(default=0.8, ge=0, le=10)
    top_k: int | None = Field(default=None, ge=1)
    top_p: float = Field(default=1.0, gt=0, le=1)
    max_tokens: int = Field(default=512, ge=1)
    max_turns: int = Field(default=8, ge=1)

    def plan(self, seed: int) -> Plan:
        # Greedy decoding ignores top-k and top-p, so changing them must not start another run.
        limits = (self.top_k, self.top_p) if self.temperature else (None, 1.0)
        return Plan(Decoding(self.temperature, self.max_tokens, *limits), self.k, self.retries, self.max_turns, seed)
