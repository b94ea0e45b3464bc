"""Networks that run in padded batches: sequence classifiers, bare encoders, and encoder-decoder models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from etude.core.errors import InputError
from etude.models.networks.passes import Ids, Output, Pass, Span

_BATCH_TOKENS = 2048
_MOST_PADDING = 1.25


class _Batched(ABC):
    """Runs each distinct pass once, among others of like length."""

    _batch_size: int

    @torch.inference_mode()
    def run(self, passes: Sequence[Pass]) -> list[Output]:
        results: dict[Pass, Tensor] = {}
        for batch in _batches(sorted(dict.fromkeys(passes), key=len), self._batch_size):
            results |= zip(batch, self._run(batch), strict=True)
        return [output(one, results[one]) for one in passes]

    def shared(self, passes: Sequence[Pass]) -> int:
        return sum(map(len, passes)) - sum(map(len, set(passes)))

    @abstractmethod
    def _run(self, batch: Sequence[Pass]) -> list[Tensor]: ...


class EncoderNetwork(_Batched):
    def __init__(self, model: Any, batch_size: int) -> None:
        self._model = model
        pad: int | None = getattr(model.config.get_text_config(), "pad_token_id", None)
        # A causal classifier finds a row's end by its padding token, so without one it can take no padding.
        self._pad, self._batch_size = (0, 1) if pad is None else (pad, batch_size)

    def run(self, passes: Sequence[Pass]) -> list[Output]:
        if any(one.isolated for one in passes):
            raise InputError("only a causal model can hide options from each other; choose another model or readout")
        return super().run(passes)

    def _run(self, batch: Sequence[Pass]) -> list[Tensor]:
        ids, mask = _padded([one.ids for one in batch], self._pad, self._model.device)
        inputs = {"input_ids": ids, "attention_mask": mask}
        if any(one.segments for one in batch):
            inputs["token_type_ids"], _ = _padded([one.segments or (0,) * len(one) for one in batch], 0, ids.device)
        result = self._model(**inputs)
        if "logits" in result:
            return list(result.logits)
        rows = zip(batch, result.last_hidden_state, strict=True)
        return [span_means(row, one.spans) if one.spans else row[: len(one)].float().mean(0) for one, row in rows]


class Seq2SeqNetwork(_Batched):
    """Spans are read from the encoder, and all else from the decoder."""

    def __init__(self, model: Any, batch_size: int) -> None:
        self._model = model
        self._batch_size = batch_size
        start = getattr(model.config, "decoder_start_token_id", None)
        self._start = model.config.get_text_config(decoder=True).bos_token_id if start is None else start

    def _run(self, batch: Sequence[Pass]) -> list[Tensor]:
        inputs = list(dict.fromkeys(one.ids for one in batch))
        ids, mask = _padded(inputs, 0, self._model.device)
        states = self._model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        rows = [inputs.index(one.ids) for one in batch]
        if batch[0].spans:
            return [span_means(states[row], one.spans) for one, row in zip(batch, rows, strict=True)]
        return self._decode(batch, *_pooled(states[rows], mask[rows], batch[0].pool))

    def _decode(self, batch: Sequence[Pass], states: Tensor, mask: Tensor) -> list[Tensor]:
        prompts = [one.decoder or (self._start,) for one in batch]
        written = [prompt + one.continuation[:-1] for prompt, one in zip(prompts, batch, strict=True)]
        result = self._model(
            encoder_outputs=BaseModelOutput(states),
            attention_mask=mask,
            decoder_input_ids=_padded(written, 0, states.device)[0],
            use_cache=False,
        )
        if "logits" not in result:
            return [row[len(prompt) - 1] for prompt, row in zip(prompts, result.last_hidden_state, strict=True)]
        rows = zip(batch, prompts, result.logits, strict=True)
        return [read_logits(logits[len(prompt) - 1 :], one) for one, prompt, logits in rows]


def output(one: Pass, values: Tensor) -> Output:
    return Output(values.cpu().double().numpy(), len(one))


def span_means(states: Tensor, spans: Sequence[Span]) -> Tensor:
    return torch.stack([states[start:end].float().mean(0) for start, end in spans])


def read_logits(logits: Tensor, one: Pass) -> Tensor:
    """`logits` has a row for the token after the prompt, and one more for each further token of a continuation."""
    if one.labels:
        return logits[0, list(one.labels)]
    rows = logits[: len(one.continuation)].float().log_softmax(-1)
    return rows[range(len(rows)), list(one.continuation)]


def _padded(rows: Sequence[Ids], pad: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows padded on the right, and the mask of their own tokens."""
    width = max(map(len, rows))
    ids = torch.tensor([row + (pad,) * (width - len(row)) for row in rows], device=device)
    lengths = torch.tensor([len(row) for row in rows], device=device)
    return ids, (torch.arange(width, device=device) < lengths[:, None]).long()


def _batches(shortest_first: Sequence[Pass], batch_size: int) -> Iterator[list[Pass]]:
    batch: list[Pass] = []
    for one in shortest_first:
        full = len(batch) == batch_size or (len(batch) + 1) * len(one) > _BATCH_TOKENS
        if batch and (full or len(one) > _MOST_PADDING * len(batch[0]) + 8):
            yield batch
            batch = []
        batch.append(one)
    if batch:
        yield batch


def _pooled(states: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    if size == 1:
        return states, mask
    sums = torch.stack([run.sum(1) for run in (states * mask[..., None]).split(size, dim=1)], dim=1)
    counts = torch.stack([run.sum(1) for run in mask.split(size, dim=1)], dim=1)
    return sums / counts.clamp(min=1)[..., None], (counts > 0).long()
