"""Training one LoRA adapter with GRPO. Etude's turn loop makes the attempts; the advantages and the loss are TRL's."""

import logging
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, get_args

from accelerate.utils import gather_object
from datasets import Dataset
from huggingface_hub import hf_hub_download
from torch import Tensor
from transformers import Trainer
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import split_tensor_dict

from etude.core.hashing import derive_seed
from etude.core.policy import NothingToLearn, Training
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, context_window, reading
from etude.models.local import stop_ids
from etude.models.provider import ModelProvider
from etude.train.fit import passes, see_through
from etude.train.grpo.rewards import GrpoInputs, Save, Use
from etude.train.grpo.sampling import Limits, Sampling
from etude.train.job import Job, TrainerInputs
from etude.train.memory import DeviceMemory, Footprint
from etude.train.settings import TrainSettings
from etude.train.shortcuts import share_prefixes

Batch = dict[str, Any]

# An error has no reward on purpose, and is reported where it is saved.
logging.getLogger(GRPOTrainer.__module__).addFilter(lambda record: "returned None" not in record.getMessage())

_TOO_LONG = "{} attempts were longer than [train] max_length, and were left out."
_NO_DIFFERENCE = "On every task all attempts got the same reward, so GRPO had no better one to move toward."


def fit(
    checkpoint: Checkpoint,
    grpo: GrpoInputs,
    settings: TrainSettings,
    save: Save,
    output: Path,
    work: Path,
    provider: ModelProvider,
) -> Training:
    """Train the checkpoint's adapter further, or a new one, and save it in `output`."""
    footprint, plan = Footprint.of(checkpoint, settings), grpo.plan
    schedule = settings.schedule(footprint.parameters, len(grpo.tasks))
    tokens = DeviceMemory.of(checkpoint, settings.processes).tokens_at_once(footprint)
    make_trainer = partial(_make_trainer, grpo, Limits(footprint.longest_row, tokens, provider.model.memory_gb))
    job = Job(checkpoint, settings, schedule, derive_seed(plan.seed, "train"), make_trainer, output, work)
    label = f"train grpo on {len(grpo.tasks)} tasks"
    steps = see_through(job, passes(plan.k, plan.k), label, provider.progress, save)

    counts = {use: round(sum(step.metrics[f"attempts/{use}"] for step in steps)) for use in get_args(Use)}
    if not (trained := counts.pop("trained")):
        raise NothingToLearn(_TOO_LONG.format(counts["too_long"]) if counts["too_long"] else _NO_DIFFERENCE)
    if counts["too_long"]:
        provider.progress.warn(_TOO_LONG.format(counts["too_long"]))
    skipped = {use: count for use, count in counts.items() if count}
    losses = [step.metrics["loss"] for step in steps]
    return Training("grpo", grpo.policy.id, {"collected": trained}, skipped, verified=True, losses=losses)


def _make_trainer(grpo: GrpoInputs, limits: Limits, inputs: TrainerInputs) -> Trainer:
    job, plan, chat = inputs.job, grpo.plan, ChatFormat.load(inputs.job.checkpoint)
    longest = limits.longest_row + plan.decoding.max_tokens
    config = inputs.config(
        GRPOConfig,
        per_device_train_batch_size=plan.k,
        gradient_accumulation_steps=job.share,
        num_generations=plan.k,
        temperature=plan.decoding.temperature,
        max_completion_length=plan.decoding.max_tokens,
        beta=job.settings.kl,
        loss_type="dapo",
        disable_dropout=True,
        **vllm_options(job, inputs.model, longest, stop_ids(inputs.model, chat)),
    )
    if config.use_vllm and config.vllm_mode == "colocate":
        inputs.model.get_base_model().name_or_path = _pinned_folder(job.checkpoint)
    sampling = Sampling(inputs, grpo, chat, limits)
    # Only the number of rows counts: which tasks a step takes follows from its number, so a resume finds the same.
    rows = Dataset.from_dict({"prompt": [""] * job.schedule.steps * job.schedule.batch_size})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        return _TaskByTaskTrainer(inputs, limits, sampling, args=config, train_dataset=rows)


def vllm_options(job: Job, model: Any, tokens: int, stops: Collection[int]) -> dict[str, Any]:
    """For `GRPOConfig`. Top-k and top-p stay off: they would bias TRL's correction for the gap between the engines."""
    if job.settings.sampler != "vllm":
        return {}
    return {
        "use_vllm": True,
        "vllm_mode": "server" if job.settings.vllm_url else "colocate",
        "vllm_server_base_url": job.settings.vllm_url,
        "vllm_max_model_length": min(tokens, context_window(model) or tokens),
        "trust_remote_code": job.checkpoint.trust_remote_code,
        "generation_kwargs": {"stop_token_ids": sorted(stops)},
    }


def _pinned_folder(checkpoint: Checkpoint) -> str:
    """TRL starts vLLM on the model's name and gives it no revision, so a hub id would mean the newest."""
    if checkpoint.revision is None:
        return checkpoint.location
    with reading(checkpoint.location):
        # The weights and the tokenizer are there already, since the trainer has loaded them.
        return str(Path(hf_hub_download(checkpoint.location, "config.json", revision=checkpoint.revision)).parent)


class _TaskByTaskTrainer(GRPOTrainer):
    """TRL shuffles a step's rows into passes of one size. Here a pass holds attempts of one task, as many as fit.

    They share their prompt, and their lengths are known only once they are sampled. The gradient is the same, since
    TRL divides every pass's loss by the tokens of the whole step.

    TRL knows one row for each attempt. So it scores the step once for each sequence that an attempt has: the same
    rewards give all of an attempt's rows the same advantage.
    """

    def __init__(self, inputs: TrainerInputs, limits: Limits, sampling: Sampling, **options: Any) -> None:
        super().__init__(
            inputs.model, sampling.reward, processing_class=inputs.tokenizer, rollout_func=sampling.rollout, **options
        )
        self._inputs, self._limits, self._sampling = inputs, limits, sampling
        self._k: int = options["args"].num_generations
        self._prompt_is_shared = share_prefixes(inputs.model)
        self._waiting: list[tuple[Batch, ...]] = []

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not self._waiting:
            model.train()
            layers = [self._generate_and_score_completions(inputs)]
            while self._sampling.has_further_rows:
                layers.append(self._generate_and_score_completions(inputs))
            tokens: Batch = {"num_items_in_batch": sum(layer["num_items_in_batch"] for layer in layers)}
            tasks = (split_tensor_dict(layer | tokens, self._inputs.job.share) for layer in layers)
            self._waiting = list(zip(*tasks, strict=True))
        first, *further = self._waiting.pop(0)
        with_loss = [rows for rows in further if any(gather_object([bool(rows["tool_mask"].any())]))]
        return sum(self._train_on(model, rows, num_items_in_batch) for rows in (first, *with_loss))

    def _train_on(self, model: Any, task: Batch, num_items_in_batch: Any) -> Any:
        step: Callable[..., Tensor] = super().training_step
        rows = min(gather_object([self._rows_that_fit(task)]))  # every process must make as many passes
        if not rows and not self._inputs.model.is_activation_checkpointing:
            self._inputs.model.activation_checkpointing_enable()
        passes = split_tensor_dict(task, self._k // max(rows, 1))
        return sum(step(model, _unpadded(one), num_items_in_batch) for one in passes)

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        return generation_batch

    def _rows_that_fit(self, task: Batch) -> int:
        prompt, rest = _widths(task)
        sizes = (rows for rows in range(self._inputs.each.rows, 0, -1) if self._k % rows == 0)
        prompts = task["prompt_ids"][task["prompt_mask"].sum(dim=1) > 1]  # without the rows that only fill a place
        shared = self._prompt_is_shared and bool((prompts == prompts[:1]).all())
        common, own = (prompt, rest) if shared else (0, prompt + rest)
        return next((rows for rows in sizes if common + rows * own <= self._limits.tokens_at_once), 0)


def _widths(batch: Batch) -> tuple[int, int]:
    return int(batch["prompt_mask"].sum(dim=1).max()), int(batch["completion_mask"].sum(dim=1).max())


def _unpadded(batch: Batch) -> Batch:
    """Without the padding that the step's longest prompt and completion gave every row."""
    prompt, rest = _widths(batch)

    def trimmed(name: str, rows: Tensor) -> Tensor:
        return rows[:, -prompt:] if name.startswith("prompt") else rows[:, :rest]

    return {name: trimmed(name, value) if value.ndim > 1 else value for name, value in batch.items()}
