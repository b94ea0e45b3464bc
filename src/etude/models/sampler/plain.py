"""The sampler for any architecture: `generate` runs the model, and `pick` chooses the tokens."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel

from etude.models.sampler.batch import Sample
from etude.models.sampler.cache import token_bytes
from etude.models.sampler.pick import constrain, pick

_ROWS = 32  # `generate` cannot pause, so this bounds the work that an interruption waits for or loses


class PlainSampler:
    """A step finishes the oldest sample, and those that can share a call of `generate` with it."""

    def __init__(self, model: PreTrainedModel, stop_ids: Collection[int], budget: int) -> None:
        self._model: Any = model
        self._stop_ids, self._budget = stop_ids, budget
        kind = model.config.model_type
        # A recurrent model reads padding into its state, whatever the mask says.
        self._pads = "position_ids" in inspect.signature(model.forward).parameters and kind != "recurrent_gemma"
        self.max_rows = 1 if kind == "rwkv" else _ROWS  # the library mixes up the states of RWKV's rows
        self.running: list[Sample] = []

    @torch.inference_mode()
    def step(self, samples: Sequence[Sample]) -> None:
        self.running = self._batch(samples)
        self._generate(self.running)

    def reset(self) -> None:
        self.running = []

    def _batch(self, samples: Sequence[Sample]) -> list[Sample]:
        first = samples[0]
        alike = [
            one
            for one in samples
            # A row that ran on past its own limit could leave the model's window.
            if (one.decoding, one.max_tokens) == (first.decoding, first.max_tokens)
            and (self._pads or len(one.prompt) == len(first.prompt))
        ]
        batch = sorted(alike, key=lambda one: abs(len(one.prompt) - len(first.prompt)))[: self.max_rows]
        slots = self._budget // token_bytes(self._model)
        while len(batch) > 1 and len(batch) * max(len(one.prompt) + one.max_tokens for one in batch) > slots:
            batch.pop()
        return batch

    def _generate(self, samples: Sequence[Sample]) -> None:
        def force(_ids: Tensor, logits: Tensor) -> Tensor:
            live = {row: one for row, one in enumerate(samples) if not one.finished}
            allowed = constrain(logits[list(live)], list(live.values()))
            picks = pick(allowed, [[one.draw()] for one in live.values()], samples[0].decoding)
            for one, [(token, logprob)] in zip(live.values(), picks, strict=True):
                one.append(token, logprob, self._stop_ids)
            picked = torch.tensor([[one.tokens[-1]] for one in samples], device=logits.device)
            return torch.full_like(logits, -torch.inf).scatter_(1, picked, 0.0)

        model, pad, width = self._model, min(self._stop_ids), max(len(one.prompt) for one in samples)
        ids = [[pad] * (width - len(one.prompt)) + list(one.prompt) for one in samples]
        mask = [[0] * (width - len(one.prompt)) + [1] * len(one.prompt) for one in samples]
        # Replaced, not passed: `generate` would fill the gaps of ours from the checkpoint's, with its penalties.
        usual = model.generation_config
        model.generation_config = GenerationConfig(eos_token_id=list(self._stop_ids), pad_token_id=pad)
        try:
            model.generate(
                input_ids=torch.tensor(ids, device=model.device),
                attention_mask=torch.tensor(mask, device=model.device),
                max_new_tokens=samples[0].max_tokens,
                logits_processor=LogitsProcessorList([force]),
            )
        finally:
            model.generation_config = usual
