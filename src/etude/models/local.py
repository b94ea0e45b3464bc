"""A model in this process. Concurrent requests are gathered into batches that fit a memory budget."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from transformers import PreTrainedModel

from etude.core.errors import AttemptError
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.models.chat import ChatFormat
from etude.models.faults import WindowError
from etude.models.loading import Checkpoint, context_window, load_model, out_of_memory
from etude.models.sampler import plain, shared
from etude.models.sampler.batch import Sample, new_sample
from etude.models.sampler.packing import pack_linear_layers
from etude.models.sampler.shared import kv_shape

_GATHER_SECONDS = 0.02
_DEFAULT_BUDGET = 2 * 2**30
_LOGIT_COPIES = 3


@dataclass(frozen=True, slots=True)
class _Request:
    sample: Sample
    decoding: Decoding
    done: asyncio.Future[None]


class LocalModel:
    """Samples from `model`, which may be a trainer's live model in evaluation mode. Use it with `async with`."""

    def __init__(self, model: PreTrainedModel, chat: ChatFormat, memory_gb: float | None = None) -> None:
        self._model, self._chat = model, chat
        self._path = shared if shared.serves(model) else plain
        self._stop_ids = stop_ids(model, chat)
        self._budget = int(memory_gb * 2**30) if memory_gb else _default_budget(model.device)
        self._max_rows = 1024 if model.device.type == "cuda" else 256
        self._queue: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "etude-sampler")

    @classmethod
    def load(cls, checkpoint: Checkpoint, memory_gb: float | None = None) -> Self:
        model = load_model(checkpoint)
        if shared.serves(model) and not checkpoint.four_bit:
            pack_linear_layers(model)
        return cls(model, ChatFormat.load(checkpoint), memory_gb)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._worker:
            self._worker.cancel()
        self._thread.shutdown()

    @property
    def capacity(self) -> int:
        return 2 * self._max_rows  # the next batch fills while this one runs

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        samples = await self.draw(self._chat.prompt(messages, tools), decoding, seeds, tools)
        return [self.completion(sample, tools, len(messages)) for sample in samples]

    async def draw(
        self, prompt: tuple[int, ...], decoding: Decoding, seeds: Sequence[int], tools: Sequence[ToolSpec] = ()
    ) -> list[Sample]:
        """Like `sample`, from tokens to tokens."""
        window = context_window(self._model) or len(prompt) + decoding.max_tokens
        if len(prompt) >= window:
            raise WindowError(f"the prompt has {len(prompt)} tokens, and the model's window holds {window}")
        limit = min(decoding.max_tokens, window - len(prompt))
        loop = asyncio.get_running_loop()
        samples = [
            new_sample(prompt, seed, limit, decoding, partial(self._chat.follow, prompt, tools)) for seed in seeds
        ]
        requests = [_Request(sample, decoding, loop.create_future()) for sample in samples]
        self._queue += requests
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        await asyncio.gather(*(request.done for request in requests))
        return [request.sample for request in requests]

    def completion(self, sample: Sample, tools: Sequence[ToolSpec], turn: int) -> Completion:
        return Completion(
            self._chat.reply(sample.tokens[:-1] if sample.stopped else sample.tokens, tools, turn, sample.prompt),
            cut_off=not sample.stopped,
            prompt_tokens=len(sample.prompt),
            completion_tokens=len(sample.tokens),
            token_ids=tuple(sample.tokens),
            logprobs=tuple(sample.logprobs),
        )

    async def _work(self) -> None:
        while self._queue:
            waiting = 0
            while waiting < len(self._queue) < self.capacity:  # for as long as requests keep arriving
                waiting = len(self._queue)
                await asyncio.sleep(_GATHER_SECONDS)
            if batch := self._take_batch():
                try:
                    await self._run(batch)
                except Exception as error:
                    self._recover([request for request in batch if not request.done.done()], error)

    def _take_batch(self) -> list[_Request]:
        """The oldest requests with one decoding that fit the budget, and always at least one."""
        self._queue = [request for request in self._queue if not request.done.done()]
        batch: list[_Request] = []
        by_prompt: defaultdict[tuple[int, ...], list[Sample]] = defaultdict(list)
        slots = 0
        for request in self._queue:
            if request.decoding != self._queue[0].decoding:
                continue
            siblings = by_prompt[request.sample.prompt]
            siblings.append(request.sample)
            rows = len(batch) + 1
            if self._path is shared:
                slots = max(slots, shared.slots_needed(siblings))
                size = self._bytes(len(by_prompt) * slots, rows)
            else:
                slots = max(slots, len(request.sample.prompt) + request.sample.max_tokens)
                size = self._bytes(rows * slots, rows)
            if batch and (rows > self._max_rows or size > self._budget):
                break
            batch.append(request)
        taken = {request.sample for request in batch}
        self._queue = [request for request in self._queue if request.sample not in taken]
        return batch

    def _bytes(self, slots: int, rows: int) -> int:
        """The size of a batch's KV cache and logits."""
        layers, heads, size = kv_shape(self._model)
        cache = slots * 2 * layers * heads * size * self._model.dtype.itemsize
        vocabulary: int = self._model.config.get_text_config().vocab_size
        return cache + rows * vocabulary * 4 * _LOGIT_COPIES

    def _steps(self, samples: Sequence[Sample], decoding: Decoding) -> Iterator[None]:
        steps: Iterator[None] = self._path.sample(self._model, samples, decoding, self._stop_ids)
        return steps

    async def _run(self, batch: list[_Request]) -> None:
        steps = self._steps([one.sample for one in batch], batch[0].decoding)
        while batch := [request for request in batch if not request.done.done()]:
            await asyncio.get_running_loop().run_in_executor(self._thread, next, steps, None)
            for request in batch:
                if request.sample.finished and not request.done.done():
                    request.done.set_result(None)

    def _recover(self, unfinished: list[_Request], error: Exception) -> None:
        if out_of_memory(error) and len(unfinished) > 1:
            self._max_rows = len(unfinished) // 2
            for request in unfinished:
                request.sample.restart()
            self._queue[:0] = unfinished
            return
        for request in unfinished:
            request.done.set_exception(AttemptError(f"sampling failed: {error!r}"))


def stop_ids(model: PreTrainedModel, chat: ChatFormat) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {*chat.stop_ids, *([ends] if isinstance(ends, int) else ends or ())}


def _default_budget(device: torch.device) -> int:
    if device.type != "cuda":
        return _DEFAULT_BUDGET
    free, _total = torch.cuda.mem_get_info(device)
    return free // 2
