"""The fast sampler: a batch that samples join and leave at every step, and in which nothing is computed twice.

The samples of a prompt form a group, which owns one row of the KV cache. The prompt comes first, and then the tokens
of all its samples in the order in which they were drawn. A mask says which of them a token may see, so samples share
their tokens for as long as they agree, and part without any copy. Prefixes of earlier prompts come from a cache.

A step with few rows costs little more with a few more tokens. So then it also runs a guess at how each sample goes on,
and keeps as much of it as the sample would have drawn anyway.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from etude.models.networks.passes import common_prefix
from etude.models.sampler.batch import Sample
from etude.models.sampler.cache import KVCache, PrefixCache, Visible, token_bytes
from etude.models.sampler.pick import Picks, constrain, pick
from etude.models.sampler.transformer import Transformer

_PROMPT_TOKENS = 512  # a step runs so many of one prompt at most, and takes on no further prompt once it has so many
_GROUP_SAMPLES = 32  # each has a bit in `_Group._readers`
_GUESS_UP_TO_ROWS = 12
_MATCH_LENGTHS = (16, 8, 4, 2)
_PREFIX_SHARE = 4  # the prefix cache has one such part of the budget
_LOGIT_BYTES = 3 * 4  # picking holds up to three copies in float32


@dataclass(frozen=True, slots=True)
class _Feed:
    """Consecutive tokens that a step runs, for samples that agree so far."""

    group: "_Group"
    samples: list[Sample]
    tokens: Sequence[int]
    position: int
    scored: int
    """How many of the last tokens need logits. Beyond the first of these, the tokens are a guess."""


class _Group:
    """Samples of one prompt that started together. The first `known` tokens need not run."""

    def __init__(self, samples: list[Sample], known: int) -> None:
        self.prompt, self.slots = samples[0].prompt, _slots_needed(samples)
        self.branches = [samples]
        """The unfinished samples. Those in one branch agree so far."""
        self.used = known
        """How many slots of its row are filled."""
        self._bits = {sample: 1 << index for index, sample in enumerate(samples)}
        self._readers = np.zeros(self.slots, dtype=np.int64)
        """For each slot, the samples that attend to it."""
        self._readers[: len(self.prompt)] = -1

    @property
    def unread(self) -> int:
        """How many tokens of the prompt have yet to run."""
        return max(0, len(self.prompt) - self.used)

    def fork(self, wanted: Collection[Sample]) -> None:
        """Part the samples whose last tokens differ, and drop those that are not wanted."""
        forks = defaultdict(list)
        for index, branch in enumerate(self.branches):
            for sample in branch:
                if sample in wanted:
                    forks[index, *sample.tokens[-1:]].append(sample)
        self.branches = list(forks.values())

    def feeds(self, guess: bool) -> list[_Feed]:
        """What to run next: more of the prompt, or else the newest token of each branch."""
        if self.unread:
            chunk = self.prompt[self.used : self.used + _PROMPT_TOKENS]
            return [_Feed(self, self.branches[0], chunk, self.used, scored=int(len(chunk) == self.unread))]
        feeds = []
        for branch in self.branches:
            sample, alone = branch[0], len(self.branches) == len(branch) == 1 and not branch[0].matcher
            tokens = [sample.tokens[-1], *(_guess(sample) if guess and alone else ())]
            feeds.append(_Feed(self, branch, tokens, len(self.prompt) + len(sample.tokens) - 1, scored=len(tokens)))
        return feeds

    def place(self, feeds: Sequence[_Feed]) -> Visible:
        """Give the feeds' tokens the next slots."""
        readers = np.array([sum(map(self._bits.__getitem__, feed.samples)) for feed in feeds for _ in feed.tokens])
        slots = np.arange(self.used, self.used + len(readers))
        self._readers[slots] = readers
        self.used += len(readers)
        visible: Visible = (self._readers[: self.used] & readers[:, None]) != 0
        return visible & (np.arange(self.used) <= slots[:, None])


class SharedSampler:
    """The model's weights must not change while it is in use. For `pack`, see `Transformer`."""

    def __init__(
        self, model: PreTrainedModel, stop_ids: Collection[int], budget: int, pack: torch.dtype | None = None
    ) -> None:
        self._model, self._stop_ids = model, stop_ids
        self._transformer = Transformer(model, pack)
        size = token_bytes(model, self._transformer.dtype)
        self._slots_per_logits = model.config.vocab_size * _LOGIT_BYTES / size
        self._prefix_slots = budget // size // _PREFIX_SHARE
        self._slots = budget // size - self._prefix_slots
        self.max_rows = 1024 if model.device.type == "cuda" else 128
        self.reset()

    def reset(self) -> None:
        self._cache = KVCache(self._model, self._transformer.dtype, self._slots)
        self._prefixes = PrefixCache(self._prefix_slots)
        self._groups: list[_Group] = []
        self.running: list[Sample] = []

    @torch.inference_mode()
    def step(self, samples: Sequence[Sample]) -> None:
        self._retire(set(samples))
        self._admit(samples)
        reading = [row for row, group in enumerate(self._groups) if group.unread]
        feeds, visible = [], []
        for group in self._groups:
            own = group.feeds(guess=len(self.running) <= _GUESS_UP_TO_ROWS)
            feeds += own
            visible.append(group.place(own))
        self._reserve()
        logits = self._forward(feeds, visible)
        for feed, picks in zip(feeds, _pick(feeds, logits), strict=True):
            self._extend(feed, picks)
        for row in reading:
            self._prefixes.store(self._groups[row].prompt[: self._groups[row].used], self._cache, row)

    def _retire(self, wanted: Collection[Sample]) -> None:
        """The last row moves into the place of each that has ended, so that the rows stay together."""
        for group in self._groups:
            group.fork(wanted)
        for row in reversed(range(len(self._groups))):
            if not self._groups[row].branches:
                last = self._groups.pop()
                if row < len(self._groups):
                    self._cache.move(len(self._groups), row, last.used)
                    self._groups[row] = last
        self.running = [sample for group in self._groups for branch in group.branches for sample in branch]

    def _admit(self, samples: Sequence[Sample]) -> None:
        """Start the oldest waiting samples, as long as they fit. One alone always does."""
        running, waiting = set(self.running), defaultdict(list)
        for sample in samples:
            if sample not in running:
                waiting[sample.prompt, sample.decoding].append(sample)
        reading = [group for group in self._groups if group.unread]
        for (prompt, _), siblings in waiting.items():
            del siblings[_GROUP_SAMPLES:]
            while len(siblings) > 1 and not self._fits(siblings, [], 0):
                siblings.pop()
            if self._groups and not self._fits(siblings, self._groups, len(self.running)):
                return
            if sum(group.unread for group in reading) >= _PROMPT_TOKENS:
                return
            known = self._prefixes.known(prompt[:-1])  # the last token must run, for its logits
            if any(group.used <= known and group.prompt[: known + 1] == prompt[: known + 1] for group in reading):
                continue  # after this step more of it is known
            self.running += siblings
            self._groups.append(_Group(siblings, known))
            reading.append(self._groups[-1])
            self._reserve()
            self._prefixes.restore(prompt[:-1], self._cache, len(self._groups) - 1)

    def _fits(self, siblings: Sequence[Sample], beside: Sequence[_Group], rows: int) -> bool:
        rows += len(siblings)
        slots = (len(beside) + 1) * max([_slots_needed(siblings), *(group.slots for group in beside)])
        return rows <= self.max_rows and slots + rows * self._slots_per_logits <= self._slots

    def _reserve(self) -> None:
        self._cache.reserve(len(self._groups), max(group.used + group.unread for group in self._groups))

    def _forward(self, feeds: Sequence[_Feed], visible: Sequence[Visible]) -> Tensor:
        """The logits of the scored tokens."""
        tokens: list[int] = []
        positions: list[int] = []
        scored: list[int] = []
        for feed in feeds:
            tokens += feed.tokens
            positions += range(feed.position, feed.position + len(feed.tokens))
            scored += range(len(tokens) - feed.scored, len(tokens))
        as_tensor = partial(torch.tensor, dtype=torch.long, device=self._model.device)
        prompts = [group.prompt for group in self._groups]
        filled = (one.shape[1] - len(one) for one in visible)
        attention = self._cache.attention(visible, min(common_prefix(min(prompts), max(prompts)), *filled))
        return self._transformer.logits(as_tensor(tokens), as_tensor(positions), as_tensor(scored), attention)

    def _extend(self, feed: _Feed, picks: Sequence[Picks]) -> None:
        """Give each sample its next token, and those after it for as long as the guess proves right."""
        first = feed.samples[0]
        for ahead, picked in enumerate(picks):
            if ahead and (first.finished or first.tokens[-1] != feed.tokens[ahead]):
                feed.group.used -= len(picks) - ahead
                return
            for sample, (token, logprob) in zip(feed.samples, picked, strict=True):
                sample.append(token, logprob, self._stop_ids)


def _pick(feeds: Sequence[_Feed], logits: Tensor) -> list[list[Picks]]:
    """For each feed, what its samples draw from each of its rows of logits."""
    draws = [[one.draw(ahead) for one in feed.samples] for feed in feeds for ahead in range(feed.scored)]
    firsts = [feed.samples[0] for feed in feeds for _ in range(feed.scored)]
    logits, decodings = constrain(logits, firsts), [one.decoding for one in firsts]
    picks: dict[int, Picks] = {}
    for decoding in set(decodings):
        rows = [row for row, own in enumerate(decodings) if own == decoding]
        own_logits = logits if len(rows) == len(logits) else logits[rows]
        picks.update(zip(rows, pick(own_logits, [draws[row] for row in rows], decoding), strict=True))
    in_order = (picks[row] for row in range(len(picks)))
    return [list(islice(in_order, feed.scored)) for feed in feeds]


def _slots_needed(samples: Sequence[Sample]) -> int:
    """For samples of one prompt, if none agree and all run to their limit."""
    return len(samples[0].prompt) + sum(one.max_tokens for one in samples)


def _guess(sample: Sample) -> list[int]:
    """What followed when the sample's last tokens occurred before. A guess is half as long as that match."""
    text = "".join(map(chr, (*sample.prompt, *sample.tokens)))  # for the speed of `rfind`
    for length in _MATCH_LENGTHS:
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            following = text[start + length :] * length  # a short loop goes round again
            return list(map(ord, following[: min(length // 2, sample.max_tokens - len(sample.tokens) - 1)]))
    return []
