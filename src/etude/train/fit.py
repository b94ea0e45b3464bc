"""Training one LoRA adapter with SFT or DPO within the machine's memory, and finding out beforehand whether it fits.

TRL's trainers are fed token ids from Etude's chat format, so that the loss falls on the model's turns only.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
from datasets import Dataset
from transformers import Trainer
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer
from trl.trainer.utils import pad

from etude.core.attempts import Attempt
from etude.core.conversations import counterparts
from etude.core.errors import EtudeError, InputError
from etude.core.hashing import derive_seed
from etude.core.policy import NothingToLearn, Policy
from etude.core.progress import Progress
from etude.models.chat import ChatFormat, Tokens
from etude.models.loading import Checkpoint
from etude.models.networks.passes import common_prefix
from etude.models.provider import ModelProvider
from etude.train.job import Job, OutOfMemory, Pass, Step, TrainerInputs, saved_step
from etude.train.memory import GB, DeviceMemory, Footprint
from etude.train.processes import run_together
from etude.train.settings import TrainSettings
from etude.train.shortcuts import NO_LOSS, multiply_in_bfloat16, share_prefixes

_Example = tuple[Tokens, ...]
"""The target; or the chosen sequence, then the rejected one."""

_ADVICE = {
    "too_long": "are longer than [train] max_length or the model's window",
    "rewritten": "have several turns, whose history the chat template rewrites; SFT can use such attempts, DPO cannot",
    "unmatched": "differ only in conversations that the other attempt did not have",
}
_MOST_PACKED_TOKENS = 2048  # beyond, attention across the rows costs more than their padding
_SHORT_ROW = 256
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


@dataclass(frozen=True, slots=True)
class Fitted:
    rows: Sequence[tuple[Attempt, ...]]
    skipped: dict[str, int]
    losses: list[float]


def fit(
    checkpoint: Checkpoint,
    rows: Sequence[tuple[Attempt, ...]],
    settings: TrainSettings,
    seed: int,
    output: Path,
    work: Path,
    progress: Progress,
) -> Fitted:
    """Train the checkpoint's adapter further, or a new one, with SFT or DPO, and save it in `output`."""
    footprint = Footprint.of(checkpoint, settings)
    used, examples, skipped = _tokenize(rows, ChatFormat.load(checkpoint), footprint.longest_row)
    reasons = [f"{count} of {len(rows)} training rows {_ADVICE[reason]}." for reason, count in skipped.items()]
    if not examples:
        raise NothingToLearn(" ".join(reasons))
    for reason in reasons:
        progress.warn(f"{reason} They are left out.")

    schedule = settings.schedule(footprint.parameters, len(examples))
    job = Job(checkpoint, settings, schedule, derive_seed(seed, "train"), partial(_trainer, examples), output, work)
    tries = passes(job.share, _rows_at_once(examples, footprint, DeviceMemory.of(checkpoint, settings.processes)))
    steps = see_through(job, tries, f"train {settings.method} on {len(used)} rows", progress)
    return Fitted(used, skipped, [step.metrics["loss"] for step in steps])


def _rows_at_once(examples: Sequence[_Example], footprint: Footprint, room: DeviceMemory) -> int:
    """What all begin with, such as a list of labels, counts once where they are packed."""
    sequences, sides = [sequence.ids for example in examples for sequence in example], max(map(len, examples))
    longest = max(map(len, sequences))
    padded = room.tokens_at_once(footprint) // (sides * longest)
    if room.device != "cpu" or not footprint.shares_prefixes:
        return padded
    shared = common_prefix(min(sequences), max(sequences))
    tokens = min(room.tokens_at_once(footprint, shared), _MOST_PACKED_TOKENS - shared)
    return max(padded, tokens // (sides * max(longest - shared, 1)))


def passes(rows: int, most: int) -> list[Pass]:
    """Ways to get through `rows` in equal passes: from `most` at once down to the least memory there is."""
    return [*(Pass(size) for size in range(min(rows, most), 0, -1) if rows % size == 0), Pass(1, recompute=True)]


def see_through(
    job: Job, tries: Sequence[Pass], label: str, progress: Progress, save: Callable[[Attempt], None] | None = None
) -> list[Step]:
    """Run the job in the first way that does not run out of memory. `save` takes the attempts that it makes."""
    run = run_together if job.settings.processes > 1 else Job.run

    def report(advance: Callable[[], None], event: Step | Attempt) -> None:
        if isinstance(event, Step):
            progress.metrics(event.number, event.metrics)
            advance()
        elif save:
            save(event)

    for each in tries:
        try:
            with progress.bar(label, job.schedule.steps, saved_step(job.work)) as advance:
                return run(job, each, partial(report, advance))
        except OutOfMemory:
            progress.warn(f"Out of memory with {each.rows} rows at once.")
    raise EtudeError(
        "out of memory in training, even a row at a time. "
        "Lower [train] max_length, set [model] four_bit = true, or use a smaller model"
    )


def check_ready(provider: ModelProvider, policy: Policy, settings: TrainSettings, *, later: bool = False) -> None:
    """Say what training takes, and raise if it cannot start. `later` counts on memory that is in use being freed.

    The gate loads the same weights without a trainer's state, so memory for training is enough for the gate too.
    """
    if settings.method == "grpo" and settings.sampler == "vllm" and not find_spec("vllm"):
        raise InputError("[train] sampler = \"vllm\" needs vLLM: pip install 'trl[vllm]'")
    checkpoint = provider.checkpoint(provider.trainable(policy))
    ChatFormat.load(checkpoint)
    footprint, room = Footprint.of(checkpoint, settings), DeviceMemory.of(checkpoint, settings.processes)
    least, most = (footprint.least(rows) for rows in (min(_SHORT_ROW, footprint.longest_row), footprint.longest_row))
    each = " for each process" if settings.processes > 1 else ""
    provider.progress.note(
        f"Training needs about {_gb(least)}{each} at the least, and {_gb(most)} for a row of {footprint.longest_row} "
        f"tokens; the gate needs {_gb(footprint.weights)} for the weights. Free on {room.device}: {_gb(room.free)}."
    )
    shortage = f"training needs about {_gb(least)}{each}, and {room.device} has {_gb(room.free)} free"
    if least > room.total:
        raise InputError(f"{shortage}, of {_gb(room.total)} in all. {_smaller(footprint, least, room.total)}")
    if least > room.free and not later:
        raise InputError(f"{shortage}. {_free_it(policy, settings, room)}. {_smaller(footprint, least, room.free)}")
    if most > (room.total if later else room.free):
        provider.progress.warn(
            "The longest rows may not fit. If training runs out of memory, lower [train] max_length."
        )


def _tokenize(
    rows: Sequence[tuple[Attempt, ...]], chat: ChatFormat, limit: int
) -> tuple[list[tuple[Attempt, ...]], list[_Example], Counter[str]]:
    """A row that does not fit is left out and counted. Cutting it would train on half a reply."""
    used = []
    examples: list[_Example] = []
    skipped: Counter[str] = Counter()
    for row in rows:
        said = [attempt.transcript for attempt in row]
        parts = [[*map(chat.training_tokens, part)] for part in (counterparts(*said) if len(row) > 1 else [said])]
        if any(len(sequence.ids) > limit for sides in parts for side in sides for sequence in side):
            skipped["too_long"] += 1
        elif len(row) > 1 and any(len(side) > 1 for sides in parts for side in sides):
            skipped["rewritten"] += 1
        elif own := [example for sides in parts for example in zip(*sides, strict=True)]:
            used.append(row)
            examples += own
        else:
            skipped["unmatched"] += 1
    return used, examples, skipped


def _trainer(examples: Sequence[_Example], inputs: TrainerInputs) -> Trainer:
    trainer = (_dpo_trainer if inputs.job.settings.method == "dpo" else _sft_trainer)(examples, inputs)
    multiply_in_bfloat16(inputs.model)
    share_prefixes(inputs.model, _MOST_PACKED_TOKENS)
    return trainer


def _sft_trainer(examples: Sequence[_Example], inputs: TrainerInputs) -> Trainer:
    rows = [
        {"input_ids": one.ids, "labels": [id if loss else NO_LOSS for id, loss in zip(one.ids, one.loss, strict=True)]}
        for (one,) in examples
    ]
    config = inputs.config(SFTConfig, max_length=None, dataset_kwargs={"skip_prepare_dataset": True})
    return SFTTrainer(inputs.model, config, train_dataset=Dataset.from_list(rows), processing_class=inputs.tokenizer)


def _dpo_trainer(examples: Sequence[_Example], inputs: TrainerInputs) -> Trainer:
    """With an SFT term, without which DPO tends to make the chosen reply less likely too."""
    rows = [{"ids": [one.ids for one in pair], "loss": [one.loss for one in pair]} for pair in examples]
    config = inputs.config(
        DPOConfig,
        loss_type=["sigmoid", "sft"],
        beta=inputs.job.settings.beta,
        max_length=None,
        remove_unused_columns=False,
    )
    return _TokenizedDPOTrainer(
        inputs.model,
        args=config,
        data_collator=_collate_pairs,
        train_dataset=Dataset.from_list(rows),
        processing_class=inputs.tokenizer,
    )


class _TokenizedDPOTrainer(DPOTrainer):
    """TRL's own preparation would put loss on everything after the prompt, tool results included."""

    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        return dataset


def _collate_pairs(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """The layout that TRL expects: all chosen sequences, then all rejected ones, padded on the right."""
    ids = [torch.tensor(row["ids"][side]) for side in (0, 1) for row in rows]
    loss = [torch.tensor(row["loss"][side], dtype=torch.long) for side in (0, 1) for row in rows]
    attended = [torch.ones_like(sequence) for sequence in ids]
    return {"input_ids": pad(ids), "attention_mask": pad(attended), "completion_mask": pad(loss)}


def _free_it(policy: Policy, settings: TrainSettings, room: DeviceMemory) -> str:
    if not (room.gpus and policy.base_url and urlsplit(policy.base_url).hostname in _THIS_MACHINE):
        return "End what else is using it"
    holds = f"The server at {policy.base_url} seems to hold {'the only GPU' if room.gpus == 1 else 'it'}"
    if settings.method == "grpo":
        return f"{holds}. GRPO samples for itself, so stop the server"
    return f"{holds}. Run this command with --collect-only, stop the server, and run it again without that flag"


def _smaller(footprint: Footprint, least: int, limit: int) -> str:
    """Four bits are suggested only where they would do."""
    quantized = least - footprint.weights + footprint.four_bit_weights
    if quantized <= limit:
        return f"With [model] four_bit = true it would take {_gb(quantized)}"
    return "A smaller model would take less; --no-check tries this one anyway"


def _gb(size: int) -> str:
    return f"{size / GB:.1f} GB"
