"""From logits to tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from etude.core.errors import AttemptError
from etude.core.sampling import Decoding
from etude.models.sampler.batch import Sample

Picks = list[tuple[int, float]]
"""Tokens with their log-probabilities."""

_USUAL_NUCLEUS = 512  # sorting a whole vocabulary costs as much as a small model's forward pass
_BLOCK = 64


def constrain(logits: Tensor, samples: Sequence[Sample]) -> Tensor:
    """Rule out, in place, what the constraint of each row's sample does not allow next."""
    for row, sample in enumerate(samples):
        if sample.matcher and (forbidden := sample.matcher.forbidden(sample.tokens)) is not None:
            logits[row].masked_fill_(forbidden[: logits.shape[1]].to(logits.device), -torch.inf)
    return logits


def pick(logits: Tensor, draws: Sequence[Sequence[float]], decoding: Decoding) -> list[Picks]:
    """A token for each of `draws[i]`, from `logits[i]`, which may be overwritten."""
    logits = logits.float()
    if decoding.temperature:
        logits /= decoding.temperature
    logprobs = torch.log_softmax(logits, dim=-1, out=logits)
    if logprobs[:, 0].isnan().any():
        raise AttemptError("the model's output is not a number; its weights or adapter are damaged")
    width = max(map(len, draws))
    if decoding.temperature:
        padded = [[*row, *[1.0] * (width - len(row))] for row in draws]
        tokens = _draw(logprobs, torch.tensor(padded, device=logits.device), decoding)
    else:
        tokens = _top(logprobs, 1)[1].expand(-1, width)
    rows = zip(draws, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True)
    return [list(zip(ids, chances, strict=True))[: len(row)] for row, ids, chances in rows]


def _draw(logprobs: Tensor, draws: Tensor, decoding: Decoding) -> Tensor:
    if decoding.top_k is None and decoding.top_p == 1:
        return _invert(logprobs.exp(), draws)
    weights, tokens = _likeliest(logprobs, decoding)
    if decoding.top_p < 1:
        weights = weights * (weights.cumsum(dim=-1) - weights < decoding.top_p)
    return tokens.gather(1, _invert(weights, draws))


def _likeliest(logprobs: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """The probabilities, falling, and the ids of enough tokens to apply top-p to. Top-k comes first, as in vLLM."""
    top, tokens = _top(logprobs, min(decoding.top_k or _USUAL_NUCLEUS, logprobs.shape[-1]))
    if decoding.top_k:
        return top.softmax(dim=-1), tokens
    if top.exp().sum(dim=-1).min() < decoding.top_p:
        top, tokens = logprobs.sort(descending=True)
    return top.exp(), tokens


def _top(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, which is slow on a CPU, over only the k blocks whose maxima are highest."""
    rows, size = values.shape
    if size % _BLOCK or size < 4 * k * _BLOCK:
        return values.topk(k)
    blocks = values.view(rows, -1, _BLOCK).amax(dim=-1).topk(k).indices
    places = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=values.device)).flatten(1)
    top, among = values.gather(1, places).topk(k)
    return top, places.gather(1, among)


def _invert(weights: Tensor, draws: Tensor) -> Tensor:
    """The index at which each draw falls in its row's cumulative distribution. Overwrites `weights`."""
    cumulative = weights.cumsum_(dim=-1)
    return torch.searchsorted(cumulative, draws * cumulative[:, -1:]).clamp_(max=weights.shape[-1] - 1)
