"""A step's attempts with their tokens: made as any others are, and kept on disk until a checkpoint covers them."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.attempts import Attempt, Finish, Transcript
from etude.core.conversations import added_to
from etude.core.environment import Agent, Environment, Opening
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding, Model
from etude.core.skill import Skill
from etude.files.writing import write_text
from etude.models.chat import ChatFormat
from etude.models.local import LocalModel
from etude.models.provider import ModelProvider
from etude.models.wrappers import SkilledModel
from etude.rollout.agents import open_harness
from etude.rollout.engine import Chain, Rollout
from etude.train.grpo.rewards import GrpoInputs, Save
from etude.train.job import saved_step


@dataclass(slots=True)
class TokenTrace:
    """The tokens of a conversation, as they were sampled.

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
    traces: list[TokenTrace]


_EPISODE = TypeAdapter(Episode)


@dataclass(frozen=True, slots=True)
class Episodes:
    grpo: GrpoInputs
    environment: Environment
    provider: ModelProvider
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

        grpo, traces = self.grpo, dict[int, list[TokenTrace]]()

        def keep(attempt: Attempt) -> None:
            file = self._file(done, attempt.task_id, attempt.chain)
            made[file] = Episode(attempt, traces.pop(id(attempt.transcript), []))
            if attempt.outcome != "error":
                lasting = replace(attempt, transcript=replace(attempt.transcript, folder=None))
                write_text(file, json.dumps(_EPISODE.dump_python(replace(made[file], attempt=lasting))))
            self.save(attempt)

        owed = [chain for chain, file in zip(chains, files, strict=True) if file not in made]
        policy = f"{grpo.policy.id}+{done}" if done else grpo.policy.id
        at_once = min(len(owed), self.provider.at_once(model.capacity))
        async with model, open_harness(self.provider, grpo.policy, grpo.plan) as around:
            agent = _RecordingAgent(model, self.chat, grpo.skill, around, traces)
            await Rollout(grpo.run, policy, grpo.plan, self.environment, agent).run_all(owed, at_once, keep)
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
    skill: Skill | None
    around: Callable[[Model], Agent]
    traces: dict[int, list[TokenTrace]]
    """By the identity of the transcript, since equal text can come from different tokens."""

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        recorder = _Recorder(self.model, self.chat)
        agent = self.around(SkilledModel(recorder, self.skill) if self.skill else recorder)
        transcript = await agent.act(opening, folder, seed)
        self.traces[id(transcript)] = [trace for _, trace in recorder.conversations]
        return transcript


class _Recorder:
    """The model, as the agent of one attempt sees it."""

    capacity = 1

    def __init__(self, model: LocalModel, chat: ChatFormat) -> None:
        self._model, self._chat = model, chat
        self.conversations: list[tuple[Transcript, TokenTrace]] = []

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        earlier, prompt = self._continued(messages, tools)
        [sample] = await self._model.draw(prompt, decoding, seeds, tools)
        completion = self._model.completion(sample, messages, tools)
        # Meanwhile another call may have gone on from there.
        at = next((at for at, one in enumerate(self.conversations) if one is earlier), len(self.conversations))
        trace = earlier[1] if earlier and at < len(self.conversations) else TokenTrace(list(prompt))
        trace.extend(prompt[len(trace) :])
        written = len(sample.tokens) - sample.ended_early
        trace.extend(sample.tokens[:written], sample.logprobs[:written])
        finish: Finish = "length" if completion.cut_off or sample.ended_early else "stop"
        self.conversations[at : at + 1] = [
            (Transcript(tuple(messages), (completion.message,), tuple(tools), finish), trace)
        ]
        return [completion]

    def _continued(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec]
    ) -> tuple[tuple[Transcript, TokenTrace] | None, tuple[int, ...]]:
        """The conversation that a request goes on with, if any, and its tokens.

        After a user's turn a template may rewrite what came before, so only tools' results are appended unseen.
        """
        for one in reversed(self.conversations):
            said, trace = one
            if (added := added_to(said, messages, tools)) and all(message.role == "tool" for message in added):
                return one, (*trace.prompt, *trace.rest, *self._chat.after_turn(said.turns[-1], added, tools))
        prompt = self._chat.prompt(messages, tools)
        begun = (one for one in self.conversations if list(prompt[: len(one[1])]) == one[1].prompt + one[1].rest)
        return next((one for one in begun if len(prompt) > len(one[1])), None), prompt
