"""Saving training state by the clock, so that a killed run loses seconds, and never resumes from half a save."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState

from etude.core.errors import EtudeError
from etude.files.atomic import write_text
from etude.models.reading import gist, out_of_memory
from etude.models.saving import saving

_LATEST = "latest"


def saved_step(work: Path) -> int:
    """The step of the last checkpoint that was saved whole, or 0."""
    return int((work / _LATEST).read_text()) if (work / _LATEST).exists() else 0


def train_on(trainer: Trainer, work: Path, seconds: float, on_step: Callable[[], None] = lambda: None) -> None:
    """Train from the last checkpoint in `work`, if there is one, and save another after every so many seconds."""
    done, checkpoints = saved_step(work), _Checkpoints(work, seconds, on_step)
    trainer.add_callback(checkpoints)
    try:
        with saving(work):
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
