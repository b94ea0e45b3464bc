"""Wiring `improve`."""

from etude.core.errors import InputError
from etude.core.tasks import Task
from etude.loop.collection import Collection
from etude.loop.improve import Improvement, improve
from etude.loop.practice import PracticeRounds
from etude.loop.repair import checked_source
from etude.loop.rounds import Rounds
from etude.loop.solutions import Source
from etude.project.check import unfit_for_training
from etude.project.parts import Parts
from etude.project.repairs import repairer
from etude.project.spending import announcing_training
from etude.project.train import environment_maker
from etude.project.trainable import Trainable
from etude.train.learner import WeightLearner
from etude.train.settings import TrainSettings


def improve_project(parts: Parts, settings: TrainSettings, check: bool, seed: int) -> Improvement:
    with announcing_training(parts, settings, seed):
        rounds, train = _prepare(parts, settings, check, seed, later=False)
        return improve(parts.lineage, rounds, parts.gate(), train, parts.split("test", required=False), seed)


def collect_for_improve(parts: Parts, settings: TrainSettings, check: bool, seed: int) -> Collection:
    if settings.method == "grpo":
        raise InputError("GRPO makes its attempts while it trains, so there is nothing to collect first")
    rounds, train = _prepare(parts, settings, check, seed, later=True)
    return rounds.collect_first(parts.lineage.current(), train, seed)


def to_learn_from(parts: Parts, settings: TrainSettings, check: bool) -> tuple[list[Task], Source | None]:
    """The sound train tasks, and where solutions to the unsolved ones come from."""
    train = parts.learnable
    source = checked_source(settings.repair) if settings.takes_repairs else None
    if source == "teacher":
        parts.engines.required_teacher("to repair tasks")
    elif settings.repair == "teacher":
        parts.progress.warn("Repairs feed verified SFT only, so the teacher is not asked.")
    if check:
        unfit = unfit_for_training(parts)
        train = [task for task in train if task.id not in unfit]
    return train, source


def _prepare(parts: Parts, settings: TrainSettings, check: bool, seed: int, later: bool) -> tuple[Rounds, list[Task]]:
    gate, (train, source) = parts.gate(), to_learn_from(parts, settings, check)
    if check:
        from etude.train.readiness import check_ready

        check_ready(parts.engines, parts.lineage.current(), settings, later=later)
    learner, collect = WeightLearner(settings, parts.engines), parts.config.collect
    usual = (parts.collector, learner, collect, gate.plan, settings.rounds, repairer(parts, seed), source)
    if settings.method == "grpo":
        return PracticeRounds(*usual, environment=environment_maker(parts, settings)), train
    return Rounds(*usual, served=() if settings.unverified else Trainable(parts).rated()), train
