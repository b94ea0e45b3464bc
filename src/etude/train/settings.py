"""The `[train]` table, and the defaults that depend on the model's size and the number of rows."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from etude.core.settings import Settings

ALGORITHMS = ("sft", "dpo", "grpo")

# Up to so many parameters: learning rate, that of GRPO, batch size. Small models need larger steps to move at all.
_BY_SIZE = [(5e8, 5e-4, 3e-4, 4), (3e9, 2e-4, 5e-5, 8), (math.inf, 1e-4, 1e-5, 16)]
_WANTED_STEPS = {"sft": 30, "dpo": 30, "grpo": 25}
_MOST_EPOCHS = 3
_FIRST_KEYS = """
    method rows_per_task unverified learning_rate batch_size epochs steps lora_rank beta kl sampler vllm_url processes
    max_length
"""


@dataclass(frozen=True, slots=True)
class Schedule:
    learning_rate: float
    batch_size: int
    """Rows a step, over all processes. For GRPO it counts tasks, each with its k attempts."""
    epochs: int
    steps: int


class TrainSettings(Settings):
    method: Literal["auto", "head", "constrained", "examples", "references", "skill", "sft", "dpo", "grpo"] = "sft"
    """The method of `improve`, or `"auto"` for the race. Unless it is `"dpo"` or `"grpo"`, `train` uses SFT."""
    methods: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The methods that `"auto"` races. By default, all."""
    minutes: float = Field(default=20, gt=0)
    """The most time that a race takes."""
    encoder: str | None = Field(default=None, min_length=1)
    """The sentence-transformers model for a head or examples. By default a MiniLM that suits the language."""
    rounds: int = Field(default=1, ge=1, le=100)
    """Rounds of collecting and training. With several, a fifth of train is held back to choose among them."""
    repair: Literal["teacher", "reference", "none"] = "reference"
    """Who solves the tasks that the model cannot: `"reference"`, `"teacher"` or `"none"`."""
    rows_per_task: int = Field(default=1, ge=1)
    """The replies or pairs that SFT or DPO takes from each task."""
    unverified: bool = False
    """Have SFT train on samples whatever their verdict, as a control."""
    learning_rate: float | None = Field(default=None, gt=0)
    """By default it follows the model's size. It falls linearly to zero."""
    batch_size: int | None = Field(default=None, ge=1, le=65_536)
    """Rows in a step, or tasks for GRPO. By default 4, 8 or 16, by the model's size."""
    epochs: int | None = Field(default=None, ge=1, le=1000)
    """By default 1 to 3, as many as give 30 steps (25 for GRPO)."""
    steps: int | None = Field(default=None, ge=1, le=1_000_000)
    """The number of steps, in place of `epochs`."""
    lora_rank: int = Field(default=16, ge=1, le=4096)
    """The rank of a new adapter. Its alpha is twice that."""
    beta: float = Field(default=0.1, gt=0)
    """How strongly DPO holds the model to the policy that it started from."""
    kl: float = Field(default=0, ge=0)
    """The weight of GRPO's KL penalty toward that policy."""
    sampler: Literal["etude", "vllm"] = "etude"
    """`"vllm"` has GRPO sample with vLLM."""
    vllm_url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    """A vLLM server for that, in place of an engine in the process."""
    processes: int = Field(default=1, ge=1, le=64)
    """Training processes, one for each GPU."""
    max_length: int = Field(default=4096, ge=2)
    """The most tokens in a row. A longer row is left out and counted."""
    checkpoint_seconds: float = Field(default=20, ge=0)
    """The least time between checkpoints."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.unverified and self.method != "sft":
            raise ValueError('unverified training needs method = "sft", since the others learn from verdicts')
        if self.steps and self.epochs:
            raise ValueError("set steps or epochs, not both")
        if self.batch_size and self.batch_size % self.processes:
            raise ValueError(f"batch_size is shared among the processes, so make it a multiple of {self.processes}")
        if self.vllm_url and (self.sampler != "vllm" or self.processes > 1):
            raise ValueError('vllm_url needs sampler = "vllm" and processes = 1')
        return self

    @property
    def takes_repairs(self) -> bool:
        """They feed SFT only, and would spoil the unverified control."""
        return self.repair != "none" and self.method == "sft" and not self.unverified

    @property
    def needs_one_pass(self) -> bool:
        """Whether a task's first pass is all that training can use of it."""
        return self.method == "sft" and self.rows_per_task == 1 and not self.unverified

    def identity(self) -> dict[str, object]:
        """The settings that decide which adapter comes out of given rows."""
        return self.hashed(_FIRST_KEYS, but="rounds repair checkpoint_seconds methods minutes encoder")

    def schedule(self, parameters: int, rows: int) -> Schedule:
        """Few rows are passed over up to three times, so that there are steps enough to learn from."""
        _, rate, grpo_rate, batch = next(row for row in _BY_SIZE if parameters <= row[0])
        rate = self.learning_rate or (grpo_rate if self.method == "grpo" else rate)
        batch = self.batch_size or math.ceil(batch / self.processes) * self.processes
        per_epoch = math.ceil(rows / batch)
        epochs = self.epochs or min(_MOST_EPOCHS, math.ceil(_WANTED_STEPS[self.method] / per_epoch))
        steps = self.steps or epochs * per_epoch
        return Schedule(rate, batch, math.ceil(steps / per_epoch), steps)
