"""The learner that changes weights: it has an adapter trained once, on rows picked from attempts or in practice."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.attempts import Attempt
from etude.core.policy import Candidate, NothingToLearn, Policy, Training, TrainSplit
from etude.data.pairs import make_pairs
from etude.data.targets import unverified_targets, verified_targets
from etude.files.cache import Stage
from etude.models.loading import import_bitsandbytes
from etude.models.provider import ModelProvider
from etude.train.grpo.rewards import GrpoInputs, Save
from etude.train.settings import TrainSettings

Row = tuple[Attempt, ...]
"""The target; or the chosen attempt, then the rejected one."""

_VERSION = 1
_TRAINING = TypeAdapter(Training)


@dataclass(frozen=True, slots=True)
class WeightLearner:
    settings: TrainSettings
    provider: ModelProvider

    @property
    def identity(self) -> object:
        return self.settings.identity() | {"four_bit": self.provider.model.four_bit} | self.provider.model.chat_identity

    def propose(self, current: Policy, train: TrainSplit) -> Sequence[Candidate]:
        """With SFT or DPO."""
        parent, rows = self.provider.trainable(current), self._rows(train)

        def produce(artifacts: Path, work: Path) -> Training:
            from etude.train.fit import fit

            checkpoint, progress = self.provider.checkpoint(parent), self.provider.progress
            fitted = fit(checkpoint, rows, self.settings, train.seed, artifacts, work, progress)
            (artifacts / "rows.jsonl").write_text("".join(map(_provenance, fitted.rows)), encoding="utf-8")
            origins, verified = Counter(row[0].origin for row in fitted.rows), not self.settings.unverified
            return Training(self.settings.method, parent.id, origins, fitted.skipped, verified, fitted.losses)

        source = [tuple(_as_first_stored(side, train.original(side)) for side in row) for row in rows]
        return [self._once(parent, source, train.seed, produce)]

    def train_grpo(self, parent: Policy, grpo: GrpoInputs, save: Save) -> Candidate:
        """With GRPO, on attempts that it makes itself and hands to `save`."""

        def produce(artifacts: Path, work: Path) -> Training:
            import_bitsandbytes()
            from etude.train.grpo.trainer import fit

            training = fit(self.provider.checkpoint(parent), grpo, self.settings, save, artifacts, work, self.provider)
            (artifacts / "run.txt").write_text(f"{grpo.run}\n", encoding="utf-8")
            return training

        return self._once(parent, grpo.run, grpo.plan.seed, produce)

    def _once(self, parent: Policy, source: object, seed: int, train: Callable[[Path, Path], Training]) -> Candidate:
        producer = f"{_VERSION}, " + ", ".join(f"{name} {version(name)}" for name in ("transformers", "peft", "trl"))

        def produce(artifacts: Path, work: Path) -> None:
            (artifacts / "training.json").write_bytes(_TRAINING.dump_json(train(artifacts, work), indent=2))

        def load(artifacts: Path) -> Candidate:
            training = _TRAINING.validate_json((artifacts / "training.json").read_bytes())
            return Candidate(replace(parent, adapter=self.provider.adapters.add(artifacts)), training)

        stage = Stage("train", producer, (parent, source), (self.identity, seed))
        return self.provider.cache.run(stage, produce, load).value

    def _rows(self, train: TrainSplit) -> Sequence[Row]:
        attempts, per_task = train.attempts, self.settings.rows_per_task
        if self.settings.method == "dpo":
            if pairs := make_pairs(attempts, train.scores, train.rejected, per_task):
                return [(pair.chosen, pair.rejected) for pair in pairs]
            raise NothingToLearn("No task has both a pass and a fail on one prompt, so there is no pair to train on.")
        if targets := (unverified_targets if self.settings.unverified else verified_targets)(attempts, per_task):
            return [(target,) for target in targets]
        raise NothingToLearn("No attempt passed, so there is no verified reply to train on.")


def _as_first_stored(attempt: Attempt, original: Attempt) -> Attempt:
    """Its text in the place of its original, so that the same rows are not trained on again in another run."""
    shown = attempt.transcript
    transcript = replace(original.transcript, prompt=shown.prompt, turns=shown.turns, tools=shown.tools)
    return replace(original, transcript=transcript)


def _provenance(row: Row) -> str:
    return json.dumps({"task_id": row[0].task_id, "origin": row[0].origin, "attempts": [one.id for one in row]}) + "\n"
