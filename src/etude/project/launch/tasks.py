"""What `--eval` and `--smoke` make of a launch's tasks and settings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from etude.core.tasks import Task
from etude.envs.loading import validate_tasks
from etude.ingest.splits.families import copies_among, grouped
from etude.ingest.tasks import load_tasks
from etude.project.config import Config
from etude.project.launch.overrides import changed
from etude.project.parts import Parts

# No result on two dev tasks can pass the gate, so a smoke run never promotes.
_SMOKE_TASKS = {"train": 4, "dev": 2, "test": 2}
_SMOKE_TOKENS = 128


def with_eval(parts: Parts, tasks: Sequence[Task], file: Path) -> list[Task]:
    """The file's tasks take the place of the test split. Train gives up their groups and their near copies."""
    held = load_tasks(parts.config.tasks.model_copy(update={"path": str(file.expanduser().absolute())}), parts.folder)
    validate_tasks(parts.environment, held)
    groups = {task.group for task in held}
    for alike in copies_among(both := [*tasks, *held]):
        if alike[-1] >= len(tasks):
            groups.update(both[number].group for number in alike)
    own = [task for task in tasks if task.split != "test"]
    kept = [task for task in own if task.split == "dev" or task.group not in groups]
    if len(kept) < len(own):
        left_out = len(own) - len(kept)
        parts.progress.warn(f"{left_out} train tasks share a group or a prompt with {file.name}, and are left out.")
    held = grouped(held)
    if {task.id for task in held} & {task.id for task in kept}:
        held = [replace(task, id=f"{file.name}:{task.id}") for task in held]
    return kept + [replace(task, split="test") for task in held]


def miniature(config: Config) -> Config:
    collect = config.collect
    settings = {
        "collect.k": min(collect.k, 2),
        "collect.retries": min(collect.retries, 1),
        "collect.max_tokens": min(collect.max_tokens, _SMOKE_TOKENS),
        "train.rounds": 1,
        "train.epochs": 1,
        "train.steps": None,
        "train.processes": 1,
        "train.sampler": "etude",
        "train.vllm_url": None,
        "model.device": "cpu",
        "ray.workers": 1,
        "ray.gpus": 0,
        "ray.driver_gpus": 0,
    }
    return changed(config, settings | ({"teacher.device": "cpu"} if config.teacher else {}), {})


def smoke_tasks(tasks: Sequence[Task]) -> list[Task]:
    splits = (few([task for task in tasks if task.split == name], count) for name, count in _SMOKE_TASKS.items())
    return list(chain.from_iterable(splits))


def few(tasks: Sequence[Task], count: int) -> list[Task]:
    """From as many groups as can be."""
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        groups.setdefault(task.group, []).append(task)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups.values()))), count))
