"""One try at training an adapter, as each process runs it. It reports what happens, and writes only files."""

import gc
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from peft import get_peft_model
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerControl, TrainerState, set_seed

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError, gist
from etude.files.writing import saving, write_text
from etude.models.loading import Checkpoint, load_model, load_tokenizer, out_of_memory
from etude.models.machine import adapting_threads, release_memory
from etude.train.memory import lora
from etude.train.settings import Schedule, TrainSettings
from etude.train.shortcuts import take_shortcuts

OWN_METRIC = "etude/"

_LATEST = "latest"
_TRL_METRICS = {
    "loss": "loss",
    "learning_rate": "learning_rate",
    "grad_norm": "grad_norm",
    "kl": "kl",
    "mean_token_accuracy": "token_accuracy",
    "rewards/accuracies": "pair_accuracy",
    "rewards/margins": "pair_margin",
}


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    metrics: Mapping[str, float]


Report = Callable[[Step | Attempt], None]
"""Returns once the process that holds the run has dealt with it."""


class OutOfMemory(EtudeError):
    """The job may fit with fewer rows at once."""


@dataclass(frozen=True, slots=True)
class Pass:
    """How many rows go through the model at once, at most, and whether their activations are recomputed."""

    rows: int
    recompute: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """It can be pickled, to be sent to other processes."""

    checkpoint: Checkpoint
    settings: TrainSettings
    schedule: Schedule
    seed: int
    make_trainer: Callable[["TrainerInputs"], Trainer]
    output: Path
    work: Path

    @property
    def share(self) -> int:
        """Each process's part of a step's batch."""
        return self.schedule.batch_size // self.settings.processes

    def run(self, each: Pass, report: Report) -> list[Step]:
        """Go on from the last checkpoint, and save the adapter. Returns every step, those before a resume included."""
        try:
            return self._train(each, report)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
        finally:
            gc.collect()  # the trainer and the model refer to each other
            release_memory()
        raise OutOfMemory  # outside the handler, whose traceback would keep the model alive

    def _train(self, each: Pass, report: Report) -> list[Step]:
        model = self._with_adapter()
        trainer: Any = self.make_trainer(TrainerInputs(self, each, model, load_tokenizer(self.checkpoint), report))
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Steps(report))
        take_shortcuts(model)
        # Otherwise PEFT asks the hub at every checkpoint whether the vocabulary has grown.
        model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)
        release_memory()
        train_on(trainer, self.work, self.settings.checkpoint_seconds)
        if trainer.is_world_process_zero():
            with saving(self.output):
                model.save_pretrained(self.output, selected_adapters=["default"])
            (self.output / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
        return [_step(entry["step"], entry) for entry in trainer.state.log_history if "loss" in entry]

    def _with_adapter(self) -> Any:
        model = load_model(self.checkpoint, trainable=True)
        if self.checkpoint.adapter:
            return model
        set_seed(self.seed)
        return get_peft_model(model, lora(self.settings, model), revision=self.checkpoint.revision)


@dataclass(frozen=True, slots=True)
class TrainerInputs:
    """What a method's trainer is built from."""

    job: Job
    each: Pass
    model: Any
    tokenizer: Any
    report: Report

    def config(self, kind: type, **own: Any) -> Any:
        usual = {
            "output_dir": str(self.job.work),
            "learning_rate": self.job.schedule.learning_rate,
            "max_steps": self.job.schedule.steps,
            "per_device_train_batch_size": self.each.rows,
            "gradient_accumulation_steps": self.job.share // self.each.rows,
            "activation_checkpointing": self.each.recompute,
            "seed": self.job.seed,
            "use_cpu": self.model.device.type == "cpu",
            "bf16": self.model.dtype == torch.bfloat16,
            "ddp_find_unused_parameters": False,
            "pad_to_multiple_of": None,
            "dataloader_pin_memory": False,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",
            "disable_tqdm": True,
            "report_to": "none",
        }
        config = kind(**usual | own)
        config._n_gpu = min(config.n_gpu, 1)  # or a process that sees several would use DataParallel, which TRL refuses
        return config


def saved_step(work: Path) -> int:
    """The step of the last checkpoint that was saved whole, or 0."""
    return int((work / _LATEST).read_text()) if (work / _LATEST).exists() else 0


def train_on(trainer: Any, work: Path, seconds: float, on_step: Callable[[], None] = lambda: None) -> None:
    """Train from the last checkpoint in `work`, if there is one, and save another after every so many seconds.

    A killed run thus loses seconds, and never resumes from half a save.
    """
    done, checkpoints = saved_step(work), _Checkpoints(work, seconds, on_step)
    trainer.add_callback(checkpoints)
    try:
        with saving(work), adapting_threads(trainer.model):
            trainer.train(resume_from_checkpoint=str(_folder(work, done)) if done else None)
    except Exception as error:
        if not done or checkpoints.began or isinstance(error, EtudeError) or out_of_memory(error):
            raise
        raise EtudeError(
            f"cannot resume from {_folder(work, done)}: {gist(error)}. To train from the start, delete {work}"
        ) from error


def _folder(work: Path, step: int) -> Path:
    return work / f"checkpoint-{step}"


class _Checkpoints(TrainerCallback):
    """With several processes, the first one's clock decides, and a checkpoint counts once all have written theirs."""

    def __init__(self, work: Path, seconds: float, on_step: Callable[[], None]) -> None:
        self._work, self._seconds, self._on_step = work, seconds, on_step
        self._saved = time.monotonic()
        self.began = False

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.began = True

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._on_step()
        due = gather_object([time.monotonic() - self._saved >= self._seconds])[0]
        control.should_save = due and not control.should_training_stop  # a resumed trainer always takes a step

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            earlier = saved_step(self._work)
            write_text(self._work / _LATEST, str(state.global_step))
            shutil.rmtree(_folder(self._work, earlier), ignore_errors=True)
        self._saved = time.monotonic()


class _Steps(TrainerCallback):
    def __init__(self, report: Report) -> None:
        self._report = report

    def on_log(self, args: Any, state: TrainerState, control: Any, **event: Any) -> None:
        if "loss" in (logs := event["logs"]) and state.is_world_process_zero:
            self._report(_step(state.global_step, logs))
            if not math.isfinite(logs["loss"]):
                raise EtudeError("training diverged: the loss is not a number. Lower [train] learning_rate")


def _step(number: int, logs: Mapping[str, float | None]) -> Step:
    names = _TRL_METRICS | {name: name.removeprefix(OWN_METRIC) for name in logs if name.startswith(OWN_METRIC)}
    return Step(number, {ours: value for name, ours in names.items() if (value := logs.get(name)) is not None})
