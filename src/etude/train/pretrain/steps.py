"""The training itself, on Hugging Face's trainer: until the steps or the minutes are spent, and resumable."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from etude.core.errors import EtudeError
from etude.core.hashing import derive_seed
from etude.core.progress import Progress
from etude.models.loading import out_of_memory
from etude.models.machine import has_bfloat16
from etude.train.job import saved_step, train_on
from etude.train.pretrain.settings import PretrainSettings, nearest_size

_TOKENS_PER_PARAMETER = 20
_MOST_PASSES = 4
_TOKENS_AT_ONCE = 4096
_WARM_UP = 0.05
_COOL_DOWN = 0.4


def train(
    model: Any, stream: NDArray[np.uint32], settings: PretrainSettings, work: Path, progress: Progress
) -> tuple[int, int]:
    """Returns the steps taken and the tokens seen."""
    size, windows = nearest_size(model.config.hidden_size), _Windows(stream, model.config.max_position_embeddings)
    batch = min(settings.batch_size or size.batch_size, len(windows))
    enough = min(_TOKENS_PER_PARAMETER * model.num_parameters(), _MOST_PASSES * len(stream))
    steps = settings.steps or -(-enough // (batch * windows.length))
    at_once = max(
        n for n in range(1, batch + 1) if batch % n == 0 and (n == 1 or n * windows.length <= _TOKENS_AT_ONCE)
    )
    arguments = TrainingArguments(
        output_dir=str(work),
        max_steps=steps,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=batch // at_once,
        seed=derive_seed(settings.seed, "pretrain"),
        bf16=_mixed_precision(),
        use_cpu=not (torch.cuda.is_available() or torch.backends.mps.is_available()),
        dataloader_pin_memory=False,
        logging_strategy="no",
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    optimizer = _optimizer(model.to(arguments.device), settings.learning_rate or size.learning_rate)
    budget = _Budget(steps, 60 * (settings.minutes or float("inf")))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, budget)
    trainer = Trainer(model, arguments, train_dataset=windows, optimizers=(optimizer, schedule), callbacks=[budget])
    trainer.remove_callback(PrinterCallback)
    if done := saved_step(work):
        progress.note(f"Resuming at step {done}.")
    # A run that the clock may end has no known number of steps.
    label, parts = ("pretrain, percent", 100) if settings.minutes else ("pretrain", steps)
    try:
        with _bar(progress, label, parts, done / steps, lambda: budget.share(trainer.state.global_step)) as advance:
            train_on(trainer, work, settings.checkpoint_seconds, advance)
    except (RuntimeError, MemoryError) as error:
        if out_of_memory(error):
            raise EtudeError("out of memory in training. Lower --context, or use a smaller --size") from error
        raise
    return trainer.state.global_step, trainer.state.global_step * batch * windows.length


@contextmanager
def _bar(
    progress: Progress, label: str, parts: int, done: float, share: Callable[[], float]
) -> Iterator[Callable[[], None]]:
    shown = round(done * parts)
    with progress.bar(label, parts, shown) as advance:

        def catch_up() -> None:
            nonlocal shown
            while shown < min(parts, round(share() * parts)):
                shown += 1
                advance()

        yield catch_up


def _mixed_precision() -> bool:
    """Whether the hardware has bfloat16. Products are then taken in it, while weights stay in float32."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return has_bfloat16()


def _optimizer(model: Any, rate: float) -> torch.optim.Optimizer:
    matrices, scales = ([one for one in model.parameters() if (one.dim() > 1) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": scales, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.95), fused=True)


class _Windows(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """The stream in equal pieces, with no padding. The last overlaps the one before, so that no token is lost."""

    def __init__(self, stream: NDArray[np.uint32], context: int) -> None:
        self._stream, self.length = stream, min(context, len(stream))

    def __len__(self) -> int:
        return -(-len(self._stream) // self.length)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        start = min(index * self.length, len(self._stream) - self.length)
        ids = torch.tensor(self._stream[start : start + self.length].astype(np.int64))
        return {"input_ids": ids, "labels": ids}


class _Budget(TrainerCallback):
    """The learning rate's factor, which reaches zero as the steps or the seconds run out, whichever is first.

    PyTorch saves a schedule's attributes with each checkpoint, so the seconds spent survive a resume.
    """

    def __init__(self, steps: int, seconds: float) -> None:
        self._steps, self._seconds = steps, seconds
        self._spent = self._began = 0.0

    def share(self, steps: float) -> float:
        return max(steps / self._steps, self._spent / self._seconds)

    def __call__(self, step: int) -> float:
        share = self.share(step + 0.5)
        return max(0, min(1, share / _WARM_UP, (1 - share) / _COOL_DOWN))

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._began = time.monotonic()

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._spent += time.monotonic() - self._began
        control.should_training_stop |= self._spent >= self._seconds
