"""Tuning a text encoder for a classifier: each text is drawn towards a prototype of its label, by cosine.

Unlike the logits of a fitted head, cosines keep the shape of the encoder's space, and with it most of what it knew.
"""

import math
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers.util import batch_to_device
from torch import Tensor, nn
from transformers import get_linear_schedule_with_warmup, set_seed

from etude.core.progress import Progress
from etude.files.writing import saving
from etude.models.embedding import Embedder
from etude.models.encoder import Vectors
from etude.models.head import Head
from etude.models.loading import Checkpoint
from etude.models.machine import adapting_threads, gains_from_bfloat16

_BATCH = 32
_EPOCHS = 4
_MOST_STEPS = 4000
_LEARNING_RATE = 1e-4
_SCALE = 20
_SORTED_TOGETHER = 16 * _BATCH
_WARM_STEPS, _TIMED_STEPS = 5, 15


def tune_encoder(
    head: Head,
    texts: Sequence[str],
    vectors: Vectors,
    targets: NDArray[np.bool_],
    seed: int,
    output: Path,
    progress: Progress,
) -> None:
    """`vectors` and `targets` have a row for each text, and `targets` a column for each of the head's labels.

    It stops early on if it cannot end in time.
    """
    set_seed(seed)
    model = Embedder(Checkpoint(head.encoder.model.name, head.encoder.model.revision)).model.train()
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):  # most of the weights, and a word that train lacks must keep its place
            layer.requires_grad_(False)
    wanted = torch.tensor(targets, dtype=torch.float32, device=model.device)
    prototypes = _Prototypes(torch.tensor(vectors, device=model.device), wanted, head.several)
    steps = min(_EPOCHS * math.ceil(len(texts) / _BATCH), _MOST_STEPS)
    tuned = [one for one in model.parameters() if one.requires_grad]
    groups: list[dict[str, Any]] = [{"params": tuned}, {"params": prototypes.parameters(), "lr": 10 * _LEARNING_RATE}]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    loss = nn.BCEWithLogitsLoss() if head.several else nn.CrossEntropyLoss()
    halve = model.device.type == "cpu" and gains_from_bfloat16(vectors.shape[1])

    with progress.bar(f"tune the encoder on {len(texts)} rows", steps) as advance, adapting_threads(model):
        for step, batch in zip(range(steps), _batches(texts, random.Random(seed)), strict=False):
            if step == _WARM_STEPS:
                began = time.monotonic()
            elif step == _WARM_STEPS + _TIMED_STEPS:
                progress.require_time((time.monotonic() - began) / _TIMED_STEPS * (steps - step))
            with torch.autocast("cpu", torch.bfloat16, enabled=halve):
                inputs = batch_to_device(model.preprocess([texts[at] for at in batch]), model.device)
                embedded = model(inputs)["sentence_embedding"]
            loss(prototypes(embedded.float()), wanted[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            advance()
    with saving(output):
        model.save(str(output), create_model_card=False)


class _Prototypes(nn.Module):
    """Each starts as the mean of its label's texts. Of several labels, one applies above a cosine of its own."""

    def __init__(self, vectors: Tensor, targets: Tensor, several: bool) -> None:
        super().__init__()
        self.means = nn.Parameter(nn.functional.normalize(targets.T @ vectors))
        cosines = vectors @ self.means.detach().T
        own, others = ((cosines * rows).sum(0) / rows.sum(0).clamp(min=1) for rows in (targets, 1 - targets))
        self.thresholds = nn.Parameter(several * (own + others) / 2, requires_grad=several)

    def forward(self, vectors: Tensor) -> Tensor:
        return _SCALE * (nn.functional.normalize(vectors) @ nn.functional.normalize(self.means).T - self.thresholds)


def _batches(texts: Sequence[str], dice: random.Random) -> Iterator[list[int]]:
    """Epoch after epoch. Texts of like length go together, which halves the padding."""
    while True:
        order, batches = dice.sample(range(len(texts)), len(texts)), []
        for start in range(0, len(order), _SORTED_TOGETHER):
            some = sorted(order[start : start + _SORTED_TOGETHER], key=lambda at: len(texts[at]))
            batches += [some[at : at + _BATCH] for at in range(0, len(some), _BATCH)]
        yield from dice.sample(batches, len(batches))
