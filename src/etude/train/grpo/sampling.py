"""What a GRPO step trains on: its tasks, their attempts as tokens, and their rewards."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import PreTrainedModel

from etude.core.errors import InputError
from etude.core.hashing import derive_seed
from etude.models.chat import ChatFormat
from etude.models.local import LocalModel, stop_ids
from etude.models.sampler.batch import Sample
from etude.net.event_loops import complete
from etude.rollout.engine import Chain
from etude.train.grpo.episodes import Episode, Episodes, TokenTrace
from etude.train.grpo.rewards import EpisodeResult, GrpoInputs, metrics, rewards, uses
from etude.train.job import OWN_METRIC, TrainerInputs


@dataclass(frozen=True, slots=True)
class Limits:
    longest_row: int
    tokens_at_once: int
    """Those whose activations fit in memory."""
    sampler_gb: float | None


class Sampling:
    """The two functions that TRL calls at each step, in each process."""

    def __init__(self, inputs: TrainerInputs, grpo: GrpoInputs, chat: ChatFormat, limits: Limits) -> None:
        self._inputs, self._grpo, self._chat, self._limits = inputs, grpo, chat, limits
        self._episodes = Episodes(grpo, grpo.environment(), grpo.provider(), chat, inputs.job.work, inputs.report)
        self._results: list[EpisodeResult] = []
        self._rows: list[list[TokenTrace]] = []

    @property
    def has_further_rows(self) -> bool:
        """Whether the next `rollout` gives further sequences of the same attempts. All processes agree on it."""
        return bool(self._rows)

    def rollout(self, _prompts: list[str], trainer: Any) -> dict[str, Any]:
        self._rows = self._rows or self._make_rows(trainer)
        traces = self._rows.pop(0)
        return {
            "prompt_ids": [trace.prompt for trace in traces],
            "completion_ids": [trace.rest for trace in traces],
            "logprobs": [trace.logprobs for trace in traces],
            "env_mask": [list(map(int, trace.sampled)) for trace in traces],
        }

    def _make_rows(self, trainer: Any) -> list[list[TokenTrace]]:
        """Each attempt's first sequence, then each one's second, and so on."""
        done, k, model = trainer.state.global_step, self._grpo.plan.k, self._inputs.model
        chains = self._chains(done, trainer.accelerator.process_index)
        model.eval()
        episodes = complete(self._episodes.make(self._sampler(trainer), done, chains))
        model.train()
        self._results = [
            one for start in range(0, len(episodes), k) for one in self._assess(episodes[start : start + k])
        ]

        # TRL wants k rows for each task. One that is not trained on is two tokens long, and carries no loss.
        blank = TokenTrace([self._chat.end_of_turn], [self._chat.end_of_turn], [False], [0.0])
        trained = (one.use == "trained" for one in self._results)
        traces = [one.traces if used else [] for one, used in zip(episodes, trained, strict=True)]
        most = max(gather_object([max(1, *map(len, traces))]))
        return [[own[at] if at < len(own) else blank for own in traces] for at in range(most)]

    def reward(self, log_metric: Callable[[str, float], None], **_: Any) -> list[float | None]:
        """TRL leaves a None out of its task's mean and spread."""
        for name, value in metrics(gather_object(self._results)).items():
            log_metric(OWN_METRIC + name, value)
        verdicts, k = [one.verdict for one in self._results], self._grpo.plan.k
        return [one for start in range(0, len(verdicts), k) for one in rewards(verdicts[start : start + k])]

    def _chains(self, done: int, rank: int) -> list[Chain]:
        """This process's share of a step. Each pass over the tasks has an order of its own, and k new chains a task."""
        job, tasks, k = self._inputs.job, self._grpo.tasks, self._grpo.plan.k
        first = done * job.schedule.batch_size + rank * job.share
        chains = []
        for epoch, place in (divmod(draw, len(tasks)) for draw in range(first, first + job.share)):
            task = tasks[_shuffled(len(tasks), derive_seed(job.seed, epoch))[place]]
            chains += [Chain(task, epoch * k + number) for number in range(k)]
        return chains

    def _sampler(self, trainer: Any) -> LocalModel:
        live = self._inputs.model.get_base_model()
        if trainer.use_vllm:
            return LocalModel(live, self._chat, sampler=_VllmSampler(live, self._chat, trainer.vllm_generation))
        return LocalModel(live, self._chat, self._limits.sampler_gb)

    def _assess(self, group: Sequence[Episode]) -> list[EpisodeResult]:
        verdicts = [one.attempt.verdict for one in group if one.attempt.verdict]
        fit = [all(len(trace) <= self._limits.longest_row for trace in one.traces) for one in group]
        found = uses(verdicts, fit, self._inputs.job.settings.kl > 0)
        tokens = [sum(sum(trace.sampled) for trace in one.traces) for one in group]
        surprises = [-sum(sum(trace.logprobs) for trace in one.traces) for one in group]
        return [*map(EpisodeResult, verdicts, found, tokens, surprises)]


class _VllmSampler:
    """Hands the turns that `LocalModel` has gathered to TRL's `VLLMGeneration`.

    TRL starts that engine or connects to it, and keeps it in step with the trainer's weights. It takes no seed for a
    sample, so its attempts are not repeatable.
    """

    def __init__(self, model: PreTrainedModel, chat: ChatFormat, generation: Any) -> None:
        self._device, self._stop_ids, self._generation = model.device, stop_ids(model, chat), generation
        self.max_rows = 1024  # vLLM has set its memory aside, and schedules within it
        self.reset()

    def reset(self) -> None:
        self.running: list[Sample] = []

    def step(self, samples: Sequence[Sample]) -> None:
        device, samples = self._device, samples[: self.max_rows]
        self.running = list(samples)
        if any(one.matcher for one in samples):
            raise InputError('sampler = "vllm" cannot hold a reply to strict tools or a format, as the gate will')
        with torch.cuda.device(device.index if device.type == "cuda" else -1):  # each thread has its own current GPU
            _, completions, logprobs, *_ = self._generation.generate([list(one.prompt) for one in samples], None, 1)
        for sample, tokens, likeliest in zip(samples, completions, logprobs, strict=True):
            for token, (logprob, *_) in zip(tokens[: sample.max_tokens], likeliest, strict=False):
                sample.append(token, torch.nan if logprob is None else logprob, self._stop_ids)
            sample.max_tokens = len(sample.tokens)  # vLLM's own window may have ended it sooner


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
