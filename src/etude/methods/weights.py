"""SFT and DPO, and what GRPO shares with them: a LoRA adapter that is trained once for given rows and settings."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.policy import Candidate, NothingToLearn, Policy, Training, TrainSplit
from etude.core.settings import override
from etude.core.tasks import Task
from etude.data.pairs import make_pairs
from etude.data.targets import unverified_targets, verified_targets
from etude.files.cache import Stage
from etude.methods.method import CollectThenLearn, Options, held_back_steps, learn
from etude.models.artifacts import CHAT_SETTINGS
from etude.models.provider import ModelProvider
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.train.settings import ALGORITHMS, TrainSettings

Row = tuple[Attempt, ...]
"""The target; or the chosen attempt, then the rejected one."""

_VERSION = 1
_HELD_BACK = 0.2
_TRAINING = TypeAdapter(Training)


def without_weights(context: ProjectContext) -> str | None:
    model = context.config.model
    return "[model] has no weights to train" if (model.base_url or model.command) and not model.weights else None


class SftOrDpo(CollectThenLearn):
    stops_without_candidate = trains_weights = True

    def __init__(self, context: ProjectContext, options: Options) -> None:
        self.settings = settings = train_settings(context, options)
        self.held_back_share = held_back_share(settings)
        self.until_pass = settings.needs_one_pass
        of_use = settings.takes_repairs and not (context.provider.agent and settings.repair == "reference")
        repair = settings.repair if of_use else "none"
        super().__init__(context, WeightLearner(settings, context.provider), settings.rounds, repair, options)

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        return without_weights(context)

    @cached_property
    def served(self) -> Sequence[Attempt]:
        return () if self.settings.unverified else super().served

    def baseline(self, current: Policy) -> Policy:
        """An adapter runs in process, so what it is measured against must too."""
        return self.context.provider.trainable(current)

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        prepare_training(self.context, self.settings, current, check, later)

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterator[Step]:
        yield from super().estimate(number, policy, train, held_back, seed)
        yield from held_back_steps(self.context, self.baseline(policy), held_back, 1)

    def propose(
        self, policy: Policy, train: TrainSplit, held_back: Sequence[Task], collection: str
    ) -> tuple[Candidate, None]:
        collector, k = self.context.collector, self.context.config.collect.k
        spare = collector.beyond_pass(collection, policy, k) if self.until_pass else None
        [candidate] = learn(collector, self.learner, policy, train, spare)
        return candidate, None


def train_settings(context: ProjectContext, options: Options) -> TrainSettings:
    chosen = {"rounds": options.rounds, "repair": options.repair, "unverified": options.unverified}
    own = context.config.train.method
    if (method := options.method or (own if own in ALGORITHMS else "sft")) not in ALGORITHMS:
        raise InputError(f"weights are trained with {', '.join(ALGORITHMS)}, not {method!r}")
    return override(context.config.train, method=method, **chosen)


def held_back_share(settings: TrainSettings) -> float:
    """A single round leaves nothing to choose among."""
    return _HELD_BACK if settings.rounds > 1 else 0


def prepare_training(
    context: ProjectContext, settings: TrainSettings, current: Policy, check: bool, later: bool
) -> None:
    if settings.repair == "teacher" and not settings.takes_repairs:
        context.progress.warn("Repairs feed verified SFT only, so the teacher is not asked.")
    if check:
        from etude.train.fit import check_ready

        check_ready(context.provider, current, settings, later=later)


@dataclass(frozen=True, slots=True)
class WeightLearner:
    settings: TrainSettings
    provider: ModelProvider

    @property
    def identity(self) -> object:
        provider = self.provider
        chat = provider.chat_identity(provider.trainable(provider.policy(provider.model)))
        return self.settings.identity() | {"four_bit": provider.model.four_bit} | chat

    def propose(self, current: Policy, train: TrainSplit) -> Sequence[Candidate]:
        parent, rows = self.provider.trainable(current), self._rows(train)

        def produce(artifacts: Path, work: Path) -> Training:
            from etude.train.fit import fit

            checkpoint, progress = self.provider.checkpoint(parent), self.provider.progress
            fitted = fit(checkpoint, rows, self.settings, train.seed, artifacts, work, progress)
            (artifacts / "rows.jsonl").write_text("".join(map(_provenance, fitted.rows)), encoding="utf-8")
            origins, verified = Counter(row[0].origin for row in fitted.rows), not self.settings.unverified
            return Training(self.settings.method, parent.id, origins, fitted.skipped, verified, fitted.losses)

        source = [tuple(_as_first_stored(side, train.original(side)) for side in row) for row in rows]
        return [self.train_once(parent, source, train.seed, produce)]

    def train_once(
        self, parent: Policy, source: object, seed: int, train: Callable[[Path, Path], Training]
    ) -> Candidate:
        """`train` is given a folder for the adapter, and one for work that outlives a crash."""
        producer = f"{_VERSION}, " + ", ".join(f"{name} {version(name)}" for name in ("transformers", "peft", "trl"))

        def produce(artifacts: Path, work: Path) -> None:
            (artifacts / "training.json").write_bytes(_TRAINING.dump_json(train(artifacts, work), indent=2))
            (artifacts / CHAT_SETTINGS).write_text(json.dumps(self.provider.table(parent).chat_identity))

        def load(artifacts: Path) -> Candidate:
            training = _TRAINING.validate_json((artifacts / "training.json").read_bytes())
            return Candidate(replace(parent, adapter=self.provider.adapters.add(artifacts)), training)

        stage = Stage("train", producer, (parent, source), (self.identity, seed))
        return self.provider.cache.run(stage, produce, load).value

    def _rows(self, train: TrainSplit) -> Sequence[Row]:
        attempts, per_task = train.attempts, self.settings.rows_per_task
        if self.provider.agent:  # a bare answer is no reply to any request of the agent's
            attempts = [one for one in attempts if one.origin != "repair" or one.transcript.conversations]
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
    said = {name: getattr(shown, name) for name in ("prompt", "turns", "tools", "conversations")}
    return replace(original, transcript=replace(original.transcript, **said))


def _provenance(row: Row) -> str:
    return json.dumps({"task_id": row[0].task_id, "origin": row[0].origin, "attempts": [one.id for one in row]}) + "\n"
