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
from etude.files.atomic import write_text
from etude.models.chat import ChatFormat
from etude.models.local import LocalModel
from etude.models.wrappers import SkilledModel
from etude.rollout.chains import Chain, Rollout
from etude.rollout.chat import ChatAgent
from etude.train.checkpoints import saved_step
from etude.train.grpo.practice import Practice, Save
from etude.train.grpo.tape import Recorder, Tape


@dataclass(frozen=True, slots=True)
class Episode:
    attempt: Attempt
    tape: Tape


_EPISODE = TypeAdapter(Episode)


@dataclass(frozen=True, slots=True)
class Episodes:
    practice: Practice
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

        practice, agent = self.practice, _RecordingAgent(model, self.chat, self.practice)

        def keep(attempt: Attempt) -> None:
            file = self._file(done, attempt.task_id, attempt.chain)
            made[file] = Episode(attempt, agent.tapes.pop(id(attempt.transcript), Tape()))
            if attempt.outcome != "error":
                lasting = replace(attempt, transcript=replace(attempt.transcript, folder=None))
                write_text(file, json.dumps(_EPISODE.dump_python(replace(made[file], attempt=lasting))))
            self.save(attempt)

        owed = [chain for chain, file in zip(chains, files, strict=True) if file not in made]
        policy = f"{practice.policy}+{done}" if done else practice.policy
        async with model:
            rollout = Rollout(practice.run, policy, practice.plan, self.environment, agent)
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
    practice: Practice
    tapes: dict[int, Tape] = field(default_factory=dict)
    """By the identity of the transcript, since equal text can come from different tokens."""

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        recorder, plan, skill = Recorder(self.model, self.chat), self.practice.plan, self.practice.skill
        model = SkilledModel(recorder, skill) if skill else recorder
        transcript = await ChatAgent(model, plan.decoding, plan.max_turns).act(opening, folder, seed)
        self.tapes[id(transcript)] = recorder.tape
        return transcript
