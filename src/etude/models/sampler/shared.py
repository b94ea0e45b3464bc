"""The fast path: nothing in a batch is computed twice.

The prefix common to all prompts runs once, and each prompt once. Samples of a prompt share a row for as long as they
agree, and a row leaves the batch when its samples finish.

A KV cache in which the samples of a prompt share everything that they have in common.

Each prompt owns one row of slots. Its own tokens come first, then the tokens of all its samples in the order in which
they were drawn. A mask says which slots a token may see, so a sample forks without any copy, and one attention call
reads a prompt's keys once for all its samples.

The model sees a flat list of tokens with their positions, so no padding passes through its linear layers.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from etude.core.sampling import Decoding
from etude.models.sampler.batch import Sample
from etude.models.sampler.pick import extend

_ATTENTION = "etude_pool"
_CLEAR_AHEAD = 16
# Plain causal attention through the attention interface, and logits that are the output layer's, unscaled.
_ARCHITECTURES = {"llama", "mistral", "qwen2", "qwen3"}
_FIXED_ROPE = {"default", "linear", "llama3", "yarn"}  # the others change with the longest sequence in the batch
_PREFILL_TOKENS = 512
_COMPACT_BELOW = 0.75


def kv_shapes(model: PreTrainedModel) -> list[tuple[int, int]]:
    """Each layer's key-value heads, and the size of a head."""
    shapes = []
    for layer in model.config.get_text_config().per_layer_config:
        heads = getattr(layer, "num_attention_heads", 1)
        size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
        shapes.append((getattr(layer, "num_key_value_heads", None) or heads, size))
    return shapes


@dataclass(frozen=True, slots=True)
class _Step:
    """Where the tokens of one forward pass go. A token's lane is its rank among its owner's tokens in this pass."""

    layers: Sequence[Tensor]
    window: slice
    owners: Tensor
    """Counted from the start of `window`."""
    lanes: Tensor
    slots: Tensor
    mask: Tensor
    """Additive: owners, 1, lanes times the query heads of a key head, slots."""


class Pool:
    def __init__(self, model: PreTrainedModel, owners: int, slots: int) -> None:
        self._model = model
        layers, (heads, size) = model.config.num_hidden_layers, kv_shapes(model)[0]
        self._group = model.config.num_attention_heads // heads
        # Room for the worst case. On a CPU, memory that is never touched costs nothing.
        shape = (2, owners, heads, slots, size)
        self._layers = [torch.empty(shape, dtype=model.dtype, device=model.device) for _ in range(layers)]
        self._cleared = 0

    def forward(self, tokens: Tensor, positions: Tensor, owners: Tensor, slots: Tensor, visible: Tensor) -> Tensor:
        """Store the tokens in their owners' slots, and return their last hidden states.

        `owners` must not fall. `visible[i]` marks the slots that token i attends to, its own included.
        """
        self._clear(visible.shape[1])
        config = self._model.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            output = self._model.get_decoder()(
                input_ids=tokens[None],
                position_ids=positions[None],
                use_cache=False,
                step=self._step(owners, slots, visible),
            )
        finally:
            config._attn_implementation = usual
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def spread(self, slots: int) -> None:
        """Give every owner the first owner's leading slots."""
        for layer in self._layers:
            layer[:, 1:, :, :slots] = layer[:, :1, :, :slots]

    def keep(self, owners: Sequence[int]) -> None:
        """Drop all other owners, and number these from zero."""
        for layer in self._layers:
            layer[:, : len(owners), :, : self._cleared] = layer[:, list(owners), :, : self._cleared]

    def _clear(self, slots: int) -> None:
        """A masked slot is still multiplied, by zero, so it must not hold NaN."""
        if slots > self._cleared:
            for layer in self._layers:
                layer[:, :, :, self._cleared : slots + _CLEAR_AHEAD] = 0
            self._cleared = slots + _CLEAR_AHEAD

    def _step(self, owners: Tensor, slots: Tensor, visible: Tensor) -> _Step:
        first, last = int(owners[0]), int(owners[-1])
        lanes = torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)
        owners = owners - first
        mask = self._layers[0].new_zeros(last - first + 1, int(lanes.max()) + 1, visible.shape[1])
        mask[owners, lanes] = mask.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
        mask = mask.repeat_interleave(self._group, dim=1)[:, None]
        return _Step(self._layers, slice(first, last + 1), owners, lanes, slots, mask)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, step: _Step, **_: Any
) -> tuple[Tensor, None]:
    """Attention over the pool. The inputs are shaped 1, heads, tokens, head size."""
    owners, _one, rows, seen = step.mask.shape
    heads, tokens, size = key.shape[1:]
    group = query.shape[1] // heads
    keys, values = step.layers[module.layer_idx][:, step.window, :, :seen]
    keys[step.owners, :, step.slots] = key[0].transpose(0, 1)
    values[step.owners, :, step.slots] = value[0].transpose(0, 1)

    # The query heads that share a key head become extra rows, so that no key is repeated.
    queries = query.new_zeros(owners, heads, rows // group, group, size)
    queries[step.owners, :, step.lanes] = query[0].transpose(0, 1).reshape(tokens, heads, group, size)
    mixed = scaled_dot_product_attention(queries.flatten(2, 3), keys, values, step.mask, scale=scaling)
    return mixed.unflatten(2, (-1, group))[step.owners, :, step.lanes].reshape(1, tokens, -1, size), None


AttentionInterface.register(_ATTENTION, _attend)


def serves(model: PreTrainedModel) -> bool:
    config = model.config
    return (
        config.model_type in _ARCHITECTURES
        and type(model.get_decoder()).__module__.startswith("transformers.models.")
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters.get("rope_type", "default") in _FIXED_ROPE
    )


def slots_needed(samples: Sequence[Sample]) -> int:
    """For samples of one prompt, if none agree and all run to their limit."""
    return len(samples[0].prompt) + sum(one.max_tokens for one in samples)


@dataclass(frozen=True, slots=True)
class _Row:
    """Samples that agree so far, and the row of the step before that they continue."""

    owner: int
    parent: int
    samples: list[Sample]


@torch.inference_mode()
def sample(
    model: PreTrainedModel, samples: Sequence[Sample], decoding: Decoding, stop_ids: Collection[int]
) -> Iterator[None]:
    """Fill in the samples, pausing after each forward pass so that the caller can take the finished ones, or stop."""
    by_prompt = defaultdict(list)
    for one in sorted(samples, key=lambda one: len(one.prompt)):  # neighbours of like length pad each other least
        by_prompt[one.prompt].append(one)
    batch = _Batch(model, list(by_prompt), max(map(slots_needed, by_prompt.values())))
    rows = [_Row(owner, owner, group) for owner, group in enumerate(by_prompt.values())]

    states = []
    for state in batch.prefill():
        states.append(state)
        yield
    hidden = torch.cat(states)
    while True:
        extend(model.get_output_embeddings()(hidden), [row.samples for row in rows], decoding, stop_ids)
        yield
        if not (rows := _fork(rows)):
            return
        hidden = batch.advance(rows)


def _fork(rows: Sequence[_Row]) -> list[_Row]:
    forks = []
    for parent, row in enumerate(rows):
        by_token = defaultdict(list)
        for one in row.samples:
            if not one.finished:
                by_token[one.tokens[-1]].append(one)
        forks += [_Row(row.owner, parent, agreeing) for agreeing in by_token.values()]
    return forks


class _Batch:
    """Hands out the pool's slots, and remembers which of them each row sees."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[tuple[int, ...]], slots: int) -> None:
        self._device = model.device
        self._prompts = prompts
        self._used = [len(prompt) for prompt in prompts]
        self._places = {owner: owner for owner in range(len(prompts))}
        self._pool = Pool(model, len(prompts), slots)
        self._visible = self._up_to(self._tensor(self._used) - 1)

    def prefill(self) -> Iterator[Tensor]:
        """Run the prompts, a chunk at a time. Together, the chunks yield each prompt's last hidden state, in order."""
        columns = zip(*(prompt[:-1] for prompt in self._prompts), strict=False)
        common = sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, columns))
        yield from self._run([(0, position) for position in range(common)])
        self._pool.spread(common)
        yield from self._run([(owner, at) for owner, end in enumerate(self._used) for at in range(common, end)])

    def advance(self, rows: Sequence[_Row]) -> Tensor:
        """Run each row's newest token, and return the hidden states."""
        self._compact(sorted({row.owner for row in rows}))
        columns = []
        for row in rows:
            one = row.samples[0]
            position = len(one.prompt) + len(one.tokens) - 1
            columns.append((one.tokens[-1], position, self._places[row.owner], self._used[row.owner], row.parent))
            self._used[row.owner] += 1
        tokens, positions, owners, slots, parents = self._tensor(columns).T.contiguous()
        growth = max(self._used[row.owner] for row in rows) - self._visible.shape[1]
        self._visible = torch.nn.functional.pad(self._visible[parents], (0, growth))
        self._visible.scatter_(1, slots[:, None], True)
        return self._pool.forward(tokens, positions, owners, slots, self._visible)

    def _run(self, places: Sequence[tuple[int, int]]) -> Iterator[Tensor]:
        for start in range(0, len(places), _PREFILL_TOKENS):
            chunk = places[start : start + _PREFILL_TOKENS]
            columns = [(self._prompts[owner][at], at, owner, at == self._used[owner] - 1) for owner, at in chunk]
            tokens, positions, owners, last = self._tensor(columns).T.contiguous()
            yield self._pool.forward(tokens, positions, owners, positions, self._up_to(positions))[last.bool()]

    def _compact(self, owners: Sequence[int]) -> None:
        if len(owners) < _COMPACT_BELOW * len(self._places):
            self._pool.keep([self._places[owner] for owner in owners])
            self._places = {owner: place for place, owner in enumerate(owners)}

    def _up_to(self, positions: Tensor) -> Tensor:
        return torch.arange(int(positions.max()) + 1, device=self._device) <= positions[:, None]

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)
