"""The plain path, for any architecture: `generate` runs the model, and the tokens are picked as on the fast path."""

import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel

from etude.core.sampling import Decoding
from etude.models.sampler.batch import Sample
from etude.models.sampler.pick import extend

_ROWS = 32  # `generate` cannot pause, so this bounds the work that an interruption waits for or loses


@torch.inference_mode()
def sample(
    model: PreTrainedModel, samples: Sequence[Sample], decoding: Decoding, stop_ids: Collection[int]
) -> Iterator[None]:
    """Fill in the samples, pausing after each call of `generate`."""
    by_limit = defaultdict(list)  # a row that ran on past its own limit could leave the model's window
    for one in sorted(samples, key=lambda one: len(one.prompt)):
        by_limit[one.max_tokens, _ignores_padding(model) or len(one.prompt)].append(one)
    rows = 1 if model.config.model_type == "rwkv" else _ROWS  # the library mixes up the states of its rows
    for alike in by_limit.values():
        for start in range(0, len(alike), rows):
            _generate(model, alike[start : start + rows], decoding, stop_ids)
            yield


def _ignores_padding(model: PreTrainedModel) -> bool:
    """A recurrent model, such as RWKV, reads padding into its state whatever the mask says."""
    return (
        "position_ids" in inspect.signature(model.forward).parameters and model.config.model_type != "recurrent_gemma"
    )


def _generate(model: Any, samples: Sequence[Sample], decoding: Decoding, stop_ids: Collection[int]) -> None:
    def force(_ids: Tensor, logits: Tensor) -> Tensor:
        live = [index for index, one in enumerate(samples) if not one.finished]
        extend(logits[live], [[samples[index]] for index in live], decoding, stop_ids)
        picked = torch.tensor([[one.tokens[-1]] for one in samples], device=logits.device)
        return torch.full_like(logits, -torch.inf).scatter_(1, picked, 0.0)

    pad, width = min(stop_ids, default=0), len(samples[-1].prompt)
    ids = [[pad] * (width - len(one.prompt)) + list(one.prompt) for one in samples]
    mask = [[0] * (width - len(one.prompt)) + [1] * len(one.prompt) for one in samples]
    # Replaced, not passed: `generate` would fill the gaps of ours from the checkpoint's, with its penalties.
    usual = model.generation_config
    model.generation_config = GenerationConfig(eos_token_id=list(stop_ids) or None, pad_token_id=pad)
    try:
        model.generate(
            input_ids=torch.tensor(ids, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            max_new_tokens=samples[0].max_tokens,
            logits_processor=LogitsProcessorList([force]),
        )
    finally:
        model.generation_config = usual
