"""Wiring `eval`: on a split, or on a file of its own."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from etude.core.errors import EtudeError, InputError
from etude.core.settings import override
from etude.ingest.splits.deal import Deal
from etude.ingest.splits.families import grouped
from etude.loop.evaluation import Evaluation, evaluate
from etude.project.cluster import on_ray
from etude.project.guards import settings_for
from etude.project.parts import Parts


def evaluate_split(
    parts: Parts, policy: str, split: str, k: int, ray: str | None, seed: int, **tags: str
) -> Evaluation:
    settings = override(parts.config.collect, k=k, retries=0)
    tasks, plan = parts.split(split), parts.config.gate.plan(settings, seed) if k == 1 else settings.plan(seed)
    with on_ray(parts, ray):
        return evaluate(parts.collector, parts.lineage.find(policy), tasks, plan, **tags)


def evaluate_file(project: Parts, policy: str, file: Path, k: int, ray: str | None, seed: int) -> Evaluation:
    """On every row, whatever split it names. Nothing is dealt, and the project's own task file may be absent."""
    own = []
    with suppress(InputError):
        own = project.read_tasks
    tasks = settings_for(str(file.expanduser().absolute()), project.config.tasks, own)
    with closing(Parts(project.folder, project.progress, project.config.model_copy(update={"tasks": tasks}))) as parts:
        parts.reward = project.reward
        parts.deal, parts.guards = Deal([replace(task, split=None) for task in grouped(parts.read_tasks)], ()), []
        return evaluate_split(parts, policy, "all", k, ray, seed, file=file.name)


def check_floor(floor: float | None) -> None:
    if floor is not None and not 0 <= floor <= 1:
        raise InputError(f"a rate to fail under runs from 0 to 1, as in 0.9, not {floor:g}")


def held_to(evaluation: Evaluation, floor: float | None) -> Evaluation:
    """The floor is for the observed pass@1. The allowance is for the rounding of a mean."""
    if floor is None:
        return evaluation
    rate = evaluation.pass_at[1]
    met = rate.value >= floor - 1e-9
    if met and rate.left_out > rate.n:
        raise EtudeError(
            f"{rate.left_out} of {evaluation.tasks} tasks met an error, so the rest cannot show that the floor is met. "
            f"See `etude runs show {evaluation.run} --outcome error`, mend the cause, and run this again"
        )
    return replace(evaluation, fail_under=floor, met=met)
