"""A step's attempts with their tokens: made by the one turn loop, and kept on disk until a checkpoint covers them."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.attempts import Attempt, Transcript
from etude.core.environment import Environment, Opening
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding
from etude.files.writing import write_text
from etude.models.chat import ChatFormat
from etude.models.local import LocalModel
from etude.models.wrappers import SkilledModel
from etude.rollout.agents import ChatAgent
from etude.rollout.engine import Chain, Rollout
from etude.train.grpo.rewards import GrpoInputs, Save
from etude.train.job import saved_step


@dataclass(slots=True)
class TokenTrace:
    """The tokens of an attempt, as they were sampled.

    Text does not survive a round trip: a model can spell a word in other tokens than the tokenizer would, and a tool
    call is parsed and written anew. So each turn's prompt is the last prompt, the very tokens that followed it, and the
    tools' results. One sequence then holds every turn, each after exactly what the model saw.
    """

    prompt: list[int] = field(default_factory=list)
    """That of the first turn."""
    rest: list[int] = field(default_factory=list)
    sampled: list[bool] = field(default_factory=list)
    """For each token of `rest`, whether the model wrote it. Only those carry loss."""
    logprobs: list[float] = field(default_factory=list)
    """Zero where it did not."""

    def __len__(self) -> int:
        return len(self.prompt) + len(self.rest)

    def extend(self, tokens: Sequence[int], logprobs: Sequence[float] | None = None) -> None:
        self.rest += tokens
        self.sampled += [logprobs is not None] * len(tokens)
        self.logprobs += logprobs or [0.0] * len(tokens)


@dataclass(frozen=True, slots=True)
class Episode:
    attempt: Attempt
    trace: TokenTrace


_EPISODE = TypeAdapter(Episode)


@dataclass(frozen=True, slots=True)
class Episodes:
    grpo: GrpoInputs
    environment: Environment
    chat: ChatFormat
    work: Path
    save: Save

    async def make(self, model: LocalModel, done: int, chains: Sequence[Chain]) -> list[Episode]:
        """One for each chain, from the model as it is after `done` steps.

        Steps since the last checkpoint are trained again after a resume, from the attempts that they had made.
        """
        self._forget_covered()
        made: dict[Path, Episode] = {}
        files = [self._file(done, chain.task.id, chain.number) for chain in chains]
        for file in filter(Path.exists, files):
            made[file] = _EPISODE.validate_python(json.loads(file.read_bytes()))
            self.save(made[file].attempt)

        grpo, agent = self.grpo, _RecordingAgent(model, self.chat, self.grpo)

        def keep(attempt: Attempt) -> None:
            file = self._file(done, attempt.task_id, attempt.chain)
            made[file] = Episode(attempt, agent.traces.pop(id(attempt.transcript), TokenTrace()))
            if attempt.outcome != "error":
                lasting = replace(attempt, transcript=replace(attempt.transcript, folder=None))
                write_text(file, json.dumps(_EPISODE.dump_python(replace(made[file], attempt=lasting))))
            self.save(attempt)

        owed = [chain for chain, file in zip(chains, files, strict=True) if file not in made]
        policy = f"{grpo.policy}+{done}" if done else grpo.policy
        async with model:
            rollout = Rollout(grpo.run, policy, grpo.plan, self.environment, agent)
            await rollout.run_all(owed, min(len(owed), model.capacity), keep)
        return [made[file] for file in files]

    def _file(self, done: int, task_id: str | None, chain: int) -> Path:
        return self.work / "episodes" / str(done) / f"{digest(task_id, chain)}.json"

    def _forget_covered(self) -> None:
        for folder in self.work.glob("episodes/*"):
            if int(folder.name) < saved_step(self.work):
                shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True, slots=True)
class _RecordingAgent:
    model: LocalModel
    chat: ChatFormat
    grpo: GrpoInputs
    traces: dict[int, TokenTrace] = field(default_factory=dict)
    """By the identity of the transcript, since equal text can come from different tokens."""

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        recorder, plan, skill = _Recorder(self.model, self.chat), self.grpo.plan, self.grpo.skill
        model = SkilledModel(recorder, skill) if skill else recorder
        transcript = await ChatAgent(model, plan.decoding, plan.max_turns).act(opening, folder, seed)
        self.traces[id(transcript)] = recorder.trace
        return transcript


class _Recorder:
    """The model, as the turn loop of one attempt sees it."""

    capacity = 1

    def __init__(self, model: LocalModel, chat: ChatFormat) -> None:
        self._model, self._chat = model, chat
        self.trace = TokenTrace()

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        trace = self.trace
        if trace.prompt:
            last = max(index for index, message in enumerate(messages) if message.role == "assistant")
            trace.extend(self._chat.after_turn(messages[last], messages[last + 1 :], tools))
        else:
            trace.prompt += self._chat.prompt(messages, tools)
        [sample] = await self._model.draw((*trace.prompt, *trace.rest), decoding, seeds)
        trace.extend(sample.tokens, sample.logprobs)
        return [self._model.completion(sample, tools, len(messages))]
