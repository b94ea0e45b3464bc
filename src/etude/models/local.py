"""A model in this process. Concurrent requests share its sampler's batch, within a memory budget."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from etude.models.machine import adapt_threads, gains_from_bfloat16, memory, release_memory, release_threads
from etude.models.sampler import transformer
from etude.models.sampler.batch import Sample, Sampler, new_sample
from etude.models.sampler.grammar import Grammars
from etude.models.sampler.packing import suits_onednn
from etude.models.sampler.plain import PlainSampler
from etude.models.sampler.shared import SharedSampler
from etude.models.tool_tags import turn_number

_GATHER_SECONDS = 0.02
_LEAST_CAPACITY = 256
_CPU_BUDGET = 2 * 2**30


class LocalModel:
    """Use it with `async with`. Once closed, it holds no weights."""

    def __init__(
        self, model: PreTrainedModel, chat: ChatFormat, memory_gb: float | None = None, sampler: Sampler | None = None
    ) -> None:
        """`model` may be a trainer's, in evaluation mode. Its weights must not change until this is closed."""
        self._chat, self._window = chat, context_window(model)
        self._sampler = sampler or _sampler(model, chat, memory_gb)
        self._grammars = Grammars(chat, stop_ids(model, chat), model.config.get_text_config().vocab_size)
        self._requests: dict[Sample, asyncio.Future[None]] = {}
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "etude-sampler")
        self.capacity = max(2 * self._sampler.max_rows, _LEAST_CAPACITY)  # some wait, to take each row that ends
        release_threads()

    @classmethod
    def load(cls, checkpoint: Checkpoint, memory_gb: float | None = None, *, exact: bool = True) -> Self:
        """Unless `exact`, a CPU that has bfloat16 uses it. That suits collecting, but not measuring what will ship."""
        model, chat, pack = load_model(checkpoint), ChatFormat.load(checkpoint), None
        if transformer.runs(model) and not checkpoint.four_bit and suits_onednn(model.get_output_embeddings()):
            halve = not exact and gains_from_bfloat16(model.config.hidden_size)
            pack = torch.bfloat16 if halve else torch.float32
        local = cls(model, chat, sampler=_sampler(model, chat, memory_gb, pack))
        release_memory()
        return local

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        self.close()

    def stop(self) -> None:
        """End the work in progress. Another event loop may then use it."""
        if self._worker:
            self._worker.cancel()
        self._thread.submit(lambda: None).result()  # a step cannot be interrupted
        self._fail(self._requests, "the model was closed")
        self._requests, self._worker = {}, None

    def close(self) -> None:
        self._thread.shutdown()
        del self._sampler
        release_memory()

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        samples = await self.draw(self._chat.prompt(messages, tools), decoding, seeds, tools)
        return [self.completion(sample, messages, tools) for sample in samples]

    async def draw(
        self, prompt: tuple[int, ...], decoding: Decoding, seeds: Sequence[int], tools: Sequence[ToolSpec] = ()
    ) -> list[Sample]:
        """Like `sample`, from tokens to tokens."""
        window = self._window or len(prompt) + decoding.max_tokens
        if len(prompt) >= window:
            raise WindowError(f"the prompt has {len(prompt)} tokens, and the model's window holds {window}")
        limit = min(decoding.max_tokens, window - len(prompt))
        follow = partial(self._chat.follow, prompt, tools)
        samples = [new_sample(prompt, decoding, seed, limit, follow) for seed in seeds]
        for sample in samples:
            sample.matcher = self._grammars.matcher(decoding, tools, prompt)
        requests = {sample: asyncio.get_running_loop().create_future() for sample in samples}
        self._requests |= requests
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        await asyncio.gather(*requests.values())
        return samples

    def completion(self, sample: Sample, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Completion:
        turn = turn_number(messages, sample.decoding, sample.seed)
        return Completion(
            self._chat.reply(sample.tokens[:-1] if sample.stopped else sample.tokens, tools, turn, sample.prompt),
            cut_off=not sample.stopped,
            prompt_tokens=len(sample.prompt),
            completion_tokens=len(sample.tokens),
            token_ids=tuple(sample.tokens),
            logprobs=tuple(sample.logprobs),
            confidence=math.exp(sum(sample.logprobs)),
        )

    async def _work(self) -> None:
        while self._requests:
            await self._gather()
            samples = [sample for sample, done in self._requests.items() if not done.done()]
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._step, samples)
            except Exception as error:
                self._recover(samples, error)
            for sample, done in list(self._requests.items()):
                if sample.finished and not done.done():
                    done.set_result(None)
                if done.done():
                    del self._requests[sample]

    async def _gather(self) -> None:
        """An idle sampler waits for as long as requests keep arriving."""
        waiting, idle = 0, not any(sample in self._requests for sample in self._sampler.running)
        while idle and waiting < len(self._requests) < self.capacity:
            waiting = len(self._requests)
            await asyncio.sleep(_GATHER_SECONDS)

    def _step(self, samples: Sequence[Sample]) -> None:
        """All work on the model happens here, on the sampler's thread."""
        if samples:
            adapt_threads()
            self._sampler.step(samples)

    def _recover(self, samples: Sequence[Sample], error: Exception) -> None:
        """Try again with half the rows if memory ran out. Otherwise the batch fails, or all if none was formed."""
        batch = [sample for sample in self._sampler.running if sample in samples and not sample.finished]
        if out_of_memory(error) and len(batch) > 1:
            self._sampler.max_rows = len(batch) // 2
            for sample in batch:
                sample.restart()
        else:
            self._fail(batch or [one for one in samples if not one.finished], f"sampling failed: {error!r}")
        try:
            self._sampler.reset()
        except Exception:  # as on a GPU that has failed for good
            self._fail(samples, f"sampling failed: {error!r}")

    def _fail(self, samples: Iterable[Sample], reason: str) -> None:
        for sample in samples:
            if not self._requests[sample].done():
                self._requests[sample].set_exception(AttemptError(reason))


def stop_ids(model: PreTrainedModel, chat: ChatFormat) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {*chat.stop_ids, *([ends] if isinstance(ends, int) else ends or ())}


def _sampler(
    model: PreTrainedModel, chat: ChatFormat, memory_gb: float | None, pack: torch.dtype | None = None
) -> Sampler:
    budget = int(memory_gb * 2**30) if memory_gb else _default_budget(model.device)
    if transformer.runs(model):
        return SharedSampler(model, stop_ids(model, chat), budget, pack)
    return PlainSampler(model, stop_ids(model, chat), budget)


def _default_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return min(_CPU_BUDGET, memory()[0] // 2)
