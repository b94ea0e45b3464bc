"""The `[collect]` and `[ray]` tables, with the plan and the workers that a run makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from etude.core.attempts import Attempt
from etude.core.sampling import Decoding
from etude.core.settings import Settings

_HEAD = "node:__internal_head__"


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
    """Independent first attempts at each task."""
    retries: int = Field(default=0, ge=0, le=100)
    """Further tries after a fail, each with the grader's feedback."""
    temperature: float = Field(default=0.8, ge=0, le=10)
    """For sampling. A checkpoint's own generation settings are ignored."""
    top_k: int | None = Field(default=None, ge=1)
    """Sample only among this many likeliest tokens."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Sample only among the likeliest tokens that make up this probability."""
    max_tokens: int = Field(default=512, ge=1)
    """The longest reply. One that is cut off fails."""
    max_turns: int = Field(default=8, ge=1)
    """The most turns of an attempt with tools."""

    def plan(self, seed: int) -> Plan:
        # Greedy decoding ignores top-k and top-p, so changing them must not start another run.
        limits = (self.top_k, self.top_p) if self.temperature else (None, 1.0)
        return Plan(Decoding(self.temperature, self.max_tokens, *limits), self.k, self.retries, self.max_turns, seed)


@dataclass(frozen=True, slots=True)
class Shape:
    workers: int
    cpus: float
    gpus: float


class RaySettings(Settings):
    workers: int | None = Field(default=None, ge=1, le=4096)
    """By default, as many as fit the nodes."""
    cpus: float | None = Field(default=None, gt=0)
    """For each worker. By default 1, or all of the smallest node's if it runs weights on CPUs."""
    gpus: float | None = Field(default=None, ge=0)
    """For each worker. By default 1, if it runs weights and the cluster has GPUs."""
    driver_gpus: int = Field(default=1, ge=0)
    """The GPUs that a launched job trains on, if the cluster has any."""

    def place_driver(self, nodes: Mapping[str, Mapping[str, float]]) -> tuple[str, int, bool]:
        """A job's node, the GPUs that it takes there to train on, and whether any are left for workers."""
        granted = {node: min(self.driver_gpus, int(resources.get("GPU", 0))) for node, resources in nodes.items()}
        node = max(nodes, key=lambda node: (granted[node], _HEAD in nodes[node]))
        gpus = granted[node]
        return node, gpus, not gpus or gpus < sum(resources.get("GPU", 0) for resources in nodes.values())

    def shape(self, nodes: Sequence[Mapping[str, float]], device: str | None) -> Shape:
        """As many workers as fit the nodes' resources. `device` is None for a model that a server runs.

        Weights get a GPU each or, without GPUs, a node each: one large batch is faster than several copies.
        """
        has_gpus = device in ("auto", "cuda") and any(node.get("GPU") for node in nodes)
        gpus = float(has_gpus or device == "cuda") if self.gpus is None else self.gpus
        smallest = min((node["CPU"] for node in nodes if node.get("CPU")), default=1)
        cpus = self.cpus or (smallest if device and not gpus else 1)
        needs = {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}
        fit = sum(min(int(node.get(name, 0) / amount) for name, amount in needs.items()) for node in nodes)
        return Shape(self.workers or max(fit, 1), cpus, gpus)
