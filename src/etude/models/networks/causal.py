"""Causal models, with or without their output layer. Every prefix that passes share is computed once."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from etude.models.networks.encoders import output, read_logits, span_means
from etude.models.networks.passes import Ids, Output, Pass, common_prefix, shared_prefixes
from etude.models.sampler.transformer import is_llama

_CHUNK = 512


class CausalNetwork:
    """Architectures that the sampler shares prefixes for share them here too. Any other runs a pass at a time."""

    def __init__(self, model: Any, *, share: bool = True) -> None:
        self._model = model
        self._shares = share and is_llama(model)

    @torch.inference_mode()
    def run(self, passes: Sequence[Pass]) -> list[Output]:
        if not self._in_tree(passes):
            return [output(one, self._alone(one)) for one in passes]
        sequences, wanted = [_sequence(one) for one in passes], [_wanted(one) for one in passes]
        states = hidden_states(self._model.get_decoder(), sequences, wanted)
        return [output(one, self._read(one, hidden)) for one, hidden in zip(passes, states, strict=True)]

    def shared(self, passes: Sequence[Pass]) -> int:
        return shared_prefixes(one.ids + one.continuation for one in passes) if self._in_tree(passes) else 0

    def _in_tree(self, passes: Sequence[Pass]) -> bool:
        return self._shares and not any(one.isolated for one in passes)

    def _read(self, one: Pass, hidden: Tensor) -> Tensor:
        """`hidden` holds the states at the wanted positions."""
        if one.labels:  # a few rows of the output layer, which is a quarter of a small model
            layer, rows = self._model.get_output_embeddings(), list(one.labels)
            return torch.nn.functional.linear(
                hidden[0], layer.weight[rows], None if layer.bias is None else layer.bias[rows]
            )
        if one.continuation:
            return read_logits(self._model.get_output_embeddings()(hidden), one)
        if one.spans:
            return span_means(hidden, list(pairwise(accumulate((end - start for start, end in one.spans), initial=0))))
        return hidden[0]

    def _alone(self, one: Pass) -> Tensor:
        ids = torch.tensor([_sequence(one)], device=self._model.device)
        if one.labels or one.continuation:
            count = len(_wanted(one))
            return read_logits(
                self._model(input_ids=ids, use_cache=False, logits_to_keep=count).logits[0, -count:], one
            )
        hidden = self._model(input_ids=ids, use_cache=False, **self._isolation(one)).last_hidden_state[0]
        return self._read(one, hidden[_wanted(one)])

    def _isolation(self, one: Pass) -> dict[str, Tensor]:
        if not one.isolated:
            return {}
        owner = torch.zeros(len(one.ids), dtype=torch.long, device=self._model.device)
        for number, (start, end) in enumerate(one.isolated, 1):
            owner[start:end] = number
        strangers = (owner[:, None] > 0) & (owner > 0) & (owner[:, None] != owner)
        return {
            "attention_mask": additive_mask((~strangers).tril(), self._model.dtype),
            "position_ids": owner.new_tensor([one.positions or range(len(one.ids))]),
        }


def hidden_states(decoder: Any, sequences: Sequence[Ids], wanted: Sequence[Sequence[int]]) -> list[Tensor]:
    """For each sequence, the last layer's states at its wanted positions."""
    tree = _Tree()
    nodes: list[list[int]] = [[] for _ in sequences]
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        path = tree.add(sequences[index])
        nodes[index] = [path[position] for position in wanted[index]]
    kept = torch.tensor(sorted({node for some in nodes for node in some}), device=decoder.device)
    states = tree.run(decoder, kept)
    return [states[torch.searchsorted(kept, kept.new_tensor(some))] for some in nodes]


class _Tree:
    """A prefix tree, whose tokens run depth first, a chunk at a time, under a mask that shows each only its ancestors.

    Between chunks the KV cache keeps just the path to the next token, so it does not grow with the number of sequences.
    """

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._depths: list[int] = []
        self._ends: list[int] = []
        """For each node, the first later one that does not descend from it."""
        self._path: list[int] = []
        self._last: Ids = ()

    def add(self, sequence: Ids) -> Sequence[int]:
        """Returns the sequence's nodes, which hold until the next call. Sequences must come in sorted order."""
        common, first = common_prefix(self._last, sequence), len(self._tokens)
        self._close(common)
        self._tokens += sequence[common:]
        self._depths += range(common, len(sequence))
        self._ends += [0] * (len(sequence) - common)
        self._path += range(first, len(self._tokens))
        self._last = sequence
        return self._path

    def run(self, decoder: Any, wanted: Tensor) -> Tensor:
        self._close(0)
        tokens, depths, ends = wanted.new_tensor([self._tokens, self._depths, self._ends])
        cache, cached, states = DynamicCache(), wanted[:0], []
        for nodes in torch.arange(len(tokens), device=wanted.device).split(_CHUNK):
            keys = torch.cat([cached, nodes])
            visible = (keys <= nodes[:, None]) & (nodes[:, None] < ends[keys])
            output = decoder(
                input_ids=tokens[nodes][None],
                position_ids=depths[nodes][None],
                attention_mask=additive_mask(visible, decoder.dtype),
                cache=cache,
                use_cache=True,
            )
            states.append(output.last_hidden_state[0, torch.isin(nodes, wanted)])
            ancestors = ends[keys] > nodes[-1] + 1
            cached = keys[ancestors]
            _keep(cache, ancestors)
        return torch.cat(states)

    def _close(self, depth: int) -> None:
        for node in self._path[depth:]:
            self._ends[node] = len(self._tokens)
        del self._path[depth:]


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """What `transformers` takes in place of its own causal mask."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]


def _keep(cache: Any, slots: Tensor) -> None:
    if not slots.all():
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys[:, :, slots], layer.values[:, :, slots]


def _sequence(one: Pass) -> Ids:
    return one.ids + one.continuation[:-1]


def _wanted(one: Pass) -> list[int]:
    if one.spans:
        return [position for start, end in one.spans for position in range(start, end)]
    return list(range(len(one.ids) - 1, len(_sequence(one))))
