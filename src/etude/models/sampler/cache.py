"""Keys and values: those of the running batch, attention over them, and those of recent prompts."""

import math
import mmap
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel

Visible = NDArray[np.bool_]
"""Tokens by slots: what each new token of a row attends to. The new tokens take the last slots."""

_USUAL_ROWS = 128
_SLOT_STEP = 32  # oneDNN compiles a kernel for each shape that it meets
_READ_COST = 6  # reading a slot takes about as long as multiplying it with this many tokens
_CALL_COST = 2048  # and a call as long as this many such multiplications
_MOST_SCORES = 2**22
_LEAST_SHARED = 128


def token_bytes(model: PreTrainedModel, dtype: torch.dtype | None = None) -> int:
    """The size of one token's keys and values."""
    return 2 * sum(heads * size for heads, size in _shapes(model)) * (dtype or model.dtype).itemsize


class KVCache:
    """A row of slots for each prompt in the batch. It grows with the need, up to about `budget` slots in all."""

    def __init__(self, model: PreTrainedModel, dtype: torch.dtype, budget: int) -> None:
        self._budget = budget
        # Each layer's keys, then its values: rows, heads, slots, head size.
        shapes = [(0, heads, 0, size) for heads, size in _shapes(model) for _ in range(2)]
        self._tensors = [torch.empty(shape, dtype=dtype, device=model.device) for shape in shapes]
        self._queries_per_key = model.config.num_attention_heads // shapes[0][1]

    def reserve(self, rows: int, slots: int) -> None:
        """Make room for so many rows and slots. What lies within them is kept."""
        had_rows, heads, had_slots, size = self._tensors[0].shape
        if rows <= had_rows and slots <= had_slots:
            return
        kept = np.s_[: min(rows, had_rows), :, : min(slots, had_slots)]
        slots = _round_up(max(slots, min(slots * 3 // 2, self._budget // rows)))
        rows = max(rows, min(max(4 * rows, _USUAL_ROWS), self._budget // slots))
        for index, old in enumerate(self._tensors):
            if old.is_cpu and index % 2 == 0:  # a CPU multiplies with keys much faster when they lie this way
                new = _zeros((rows, heads, size, slots), old).mT
            else:
                new = _zeros((rows, heads, slots, size), old)
            new[kept] = old[kept]
            self._tensors[index] = new

    def read(self, row: int, start: int, end: int) -> Tensor:
        """A copy of some slots: slots, keys or values of a layer, heads, head size."""
        return torch.stack([tensor[row, :, start:end] for tensor in self._tensors]).permute(2, 0, 1, 3)

    def write(self, row: int, states: Tensor) -> None:
        """Put what `read` gave into a row's first slots."""
        for tensor, state in zip(self._tensors, states.permute(1, 2, 0, 3), strict=True):
            tensor[row, :, : len(states)] = state

    def move(self, source: int, target: int, slots: int) -> None:
        for tensor in self._tensors:
            tensor[target, :, :slots] = tensor[source, :, :slots]

    def attention(self, visible: Sequence[Visible], shared: int) -> "Attention":
        """For a forward pass in which each of the first rows has new tokens. All begin with `shared` equal slots."""
        worth_it = self._tensors[0].is_cpu and shared >= _LEAST_SHARED
        return Attention(self._tensors, visible, self._queries_per_key, shared - shared % _SLOT_STEP if worth_it else 0)


@dataclass(frozen=True, slots=True)
class _Block:
    """Neighbouring rows that attend in one call, padded to one shape."""

    window: tuple[slice, slice, slice]
    """Its rows, heads and slots."""
    mask: Tensor
    """Additive: rows, 1, tokens times the query heads of a key head, slots."""


class Attention:
    """Stores the new tokens' keys and values, and attends. It reads a row's keys once for all the row's tokens."""

    def __init__(
        self, tensors: Sequence[Tensor], visible: Sequence[Visible], queries_per_key: int, shared: int
    ) -> None:
        self._tensors, self._shared = tensors, shared
        self._blocks: list[_Block] = []
        device, heads = tensors[0].device, tensors[0].shape[1]
        counts = np.array([len(one) for one in visible])
        starts = counts.cumsum() - counts
        # Each query's index among the tokens' heads. Those that share a key head lie together, like more tokens.
        query_heads = np.arange(heads * queries_per_key).reshape(heads, 1, queries_per_key)
        order = []
        for rows, tokens, slots in _blocks(visible):
            mask = np.full((len(counts[rows]), 1, tokens, slots), -np.inf, dtype=np.float32)
            for padded, one in zip(mask[:, 0], visible[rows], strict=True):
                np.copyto(padded[: len(one), : one.shape[1]], 0, where=one)
                padded[len(one) :] = padded[len(one) - 1]  # padding repeats a row's last token
            lanes = starts[rows, None] + np.minimum(np.arange(tokens), counts[rows, None] - 1)
            order.append((lanes[:, None, :, None] * query_heads.size + query_heads).ravel())
            additive = torch.from_numpy(mask).to(tensors[0]).repeat_interleave(queries_per_key, dim=2)
            self._blocks.append(_Block(np.s_[rows, :, :slots], additive))
        self._sizes = [len(one) for one in order]
        as_tensor = partial(torch.as_tensor, device=device)
        self._order = as_tensor(np.concatenate(order))
        self._back = as_tensor(np.unique(np.concatenate(order), return_index=True)[1])
        self._rows = as_tensor(np.arange(len(visible)).repeat(counts))
        self._slots = as_tensor(np.concatenate([np.arange(one.shape[1] - len(one), one.shape[1]) for one in visible]))

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """The inputs are shaped tokens, heads, head size."""
        keys, values = self._tensors[2 * layer : 2 * layer + 2]
        keys[self._rows, :, self._slots] = key.to(keys.dtype)
        values[self._rows, :, self._slots] = value.to(keys.dtype)
        heads, size = key.shape[1:]
        queries = query.reshape(-1, size).index_select(0, self._order).to(keys.dtype).split_with_sizes(self._sizes)
        mixed = []
        for own, block in zip(queries, self._blocks, strict=True):
            rows = own.view(len(block.mask), heads, -1, size)
            attend = partial(_attend_after, self._shared) if self._shared and len(rows) > 1 else _attend
            mixed.append(attend(rows, keys[block.window], values[block.window], block.mask, scale).reshape(-1, size))
        return torch.cat(mixed).index_select(0, self._back).view(len(query), -1)


class PrefixCache:
    """The keys and values of recent prompts, as a tree of tokens. The least recently used leaves make room."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._nodes: OrderedDict[tuple[int, int], int] = OrderedDict()
        """From a parent's place in `_states` and a token, to its own place. A parent is newer than its children."""
        self._states = torch.empty(0)

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the leading tokens it holds."""
        return len(self._path(tokens))

    def restore(self, tokens: Sequence[int], cache: KVCache, row: int) -> None:
        """Copy the known tokens into a row."""
        if path := self._path(tokens):
            cache.write(row, self._states[[self._nodes[node] for node in path]])

    def store(self, tokens: Sequence[int], cache: KVCache, row: int) -> None:
        """Keep the tokens that a row starts with."""
        tokens = tokens[: self._capacity]
        path = self._path(tokens)
        self._refresh(path)
        if (known := len(path)) == len(tokens):
            return
        states = cache.read(row, known, len(tokens))
        if not self._nodes:
            self._states = _zeros((self._capacity, *states.shape[1:]), states)
        for token in tokens[known:]:
            place = len(self._nodes) if len(self._nodes) < self._capacity else self._nodes.popitem(last=False)[1]
            path.append((self._nodes[path[-1]] if path else -1, token))
            self._nodes[path[-1]] = place
        self._states[[self._nodes[node] for node in path[known:]]] = states
        self._refresh(path)

    def _path(self, tokens: Sequence[int]) -> list[tuple[int, int]]:
        path, parent = [], -1
        for token in tokens:
            if (parent, token) not in self._nodes:
                break
            path.append((parent, token))
            parent = self._nodes[parent, token]
        return path

    def _refresh(self, path: Sequence[tuple[int, int]]) -> None:
        for node in reversed(path):
            self._nodes.move_to_end(node)


def _shapes(model: PreTrainedModel) -> Iterator[tuple[int, int]]:
    """Each layer's key-value heads, and the size of a head."""
    for layer in model.config.get_text_config().per_layer_config:
        heads = getattr(layer, "num_attention_heads", 1)
        size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
        yield getattr(layer, "num_key_value_heads", None) or heads, size


def _zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """On a CPU its memory comes straight from the system: a page costs nothing until it is written, and goes back."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def _round_up(slots: int) -> int:
    return -(-slots // _SLOT_STEP) * _SLOT_STEP


def _blocks(visible: Sequence[Visible]) -> Iterator[tuple[slice, int, int]]:
    """Runs of rows, with their most tokens and slots. A run ends where more padding would cost more than a call."""
    start = tokens = slots = cost = 0
    for row, one in enumerate(visible):
        new, seen = len(one), _round_up(one.shape[1])
        own = (new + _READ_COST) * seen
        padded = (row - start + 1) * (max(tokens, new) + _READ_COST) * max(slots, seen)
        if padded > cost + own + _CALL_COST:
            yield slice(start, row), tokens, slots
            start, tokens, slots, padded = row, 0, 0, own
        tokens, slots, cost = max(tokens, new), max(slots, seen), padded
    yield slice(start, len(visible)), tokens, slots


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """On a CPU two plain products are faster than the fused kernel, but they hold all scores at once."""
    if not keys.is_cpu:
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    if mask.numel() * keys.shape[1] > _MOST_SCORES:
        return scaled_dot_product_attention(queries, keys.contiguous(), values, mask, scale=scale)
    scores = queries @ keys.mT
    return torch.add(mask, scores, alpha=scale, out=scores).softmax(dim=-1) @ values


def _attend_after(shared: int, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The same, where the first slots are equal in all rows, as those of a long system text are. It reads them once."""
    if mask.numel() * keys.shape[1] > _MOST_SCORES:
        return _attend(queries, keys, values, mask, scale)

    def with_first_row(left: Tensor, right: Tensor) -> Tensor:
        return torch.unflatten(left.transpose(0, 1).flatten(1, 2) @ right, 1, (len(left), -1)).transpose(0, 1)

    scores = torch.cat([with_first_row(queries, keys[0, :, :shared].mT), queries @ keys[:, :, shared:].mT], dim=-1)
    weights = torch.add(mask, scores, alpha=scale, out=scores).softmax(dim=-1)
    own: Tensor = weights[..., shared:] @ values[:, :, shared:]
    return own + with_first_row(weights[..., :shared], values[0, :, :shared])
