"""What `--set`, `--env-arg`, `--eval` and `--smoke` make of one launch's settings and tasks."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from etude.core.errors import InputError
from etude.core.settings import explain
from etude.core.tasks import Task
from etude.envs.loading import validate_tasks
from etude.project.config import TABLES, Config
from etude.project.context import ProjectContext
from etude.tasks.deal import copies_among, grouped
from etude.tasks.loading import load_tasks

_FROM_MEMORY = "follows from train.batch_size and the free memory"
_GATE = "is fixed, since the gate takes one attempt a task"
# Names that other trainers take, or that a run shows, for values that Etude works out.
_DERIVED = {
    "lora_alpha": "is twice train.lora_rank",
    "max_steps": "is train.steps",
    "gradient_accumulation_steps": _FROM_MEMORY,
    "per_device_train_batch_size": _FROM_MEMORY,
    "num_generations": "is collect.k",
    "max_completion_length": "is collect.max_tokens",
    "output_dir": "is the candidate's folder under .etude",
    "revision": "is read from the model when the run starts",
    "adapter": "is that of the current policy",
    "policy": "is the current policy",
    "grader": "is a digest of the environment",
    "seed": "comes from --seed",
    "alpha": "is 5% divided by the number of tests that the baseline has faced",
    "gate.k": _GATE,
    "gate.retries": _GATE,
    "splits": "is settled, since each group's split is stored when it is first seen",
}
# No result on two dev tasks can pass the gate, so a smoke run never promotes.
_SMOKE_MINUTES = 2
_SMOKE_TASKS = {"train": 4, "dev": 2, "test": 2}
_SMOKE_TOKENS = 128


def assignments(texts: Iterable[str], flag: str) -> dict[str, Any]:
    """A value is read as in `etude.toml`, and is text if it cannot be."""
    values: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise InputError(f"{flag} takes KEY=VALUE, not {text!r}")
        if key in values:
            raise InputError(f"{flag} sets {key} twice")
        values[key] = _read(value)
    return values


def changed(config: Config, settings: Mapping[str, Any], env_args: Mapping[str, Any]) -> Config:
    """A setting is `table.key`, or a key that only one table has. Deeper keys follow after more dots."""
    document = config.model_dump(exclude_unset=True)
    wanted = [(_locate(key), value) for key, value in settings.items()]
    wanted += [(("env", *key.split(".")), value) for key, value in env_args.items()]
    seen = set()
    for path, value in wanted:
        if path in seen:
            raise InputError(f"{'.'.join(path)} is set twice")
        seen.add(path)
        _put(document, path, value)
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        raise InputError(f"--set {explain(error)}") from error


def with_eval(context: ProjectContext, tasks: Sequence[Task], file: Path) -> list[Task]:
    """The file's tasks take the place of the test split. Train gives up their groups and their near copies."""
    held = load_tasks(
        context.config.tasks.model_copy(update={"path": str(file.expanduser().absolute())}), context.folder
    )
    validate_tasks(context.environment, held)
    groups = {task.group for task in held}
    for alike in copies_among(both := [*tasks, *held]):
        if alike[-1] >= len(tasks):
            groups.update(both[number].group for number in alike)
    own = [task for task in tasks if task.split != "test"]
    kept = [task for task in own if task.split == "dev" or task.group not in groups]
    if len(kept) < len(own):
        left_out = len(own) - len(kept)
        context.progress.warn(f"{left_out} train tasks share a group or a prompt with {file.name}, and are left out.")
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
        "train.minutes": min(config.train.minutes, _SMOKE_MINUTES),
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


def _read(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        document = tomllib.loads(f"value = {text}")
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
    return document["value"] if len(document) == 1 else text


def _known() -> Iterator[tuple[str, str]]:
    """A launch trains weights, so nothing in `[skill]` bears on it."""
    return ((name, key) for name, table in TABLES.items() if name != "skill" for key in table.model_fields)


def _locate(name: str) -> tuple[str, ...]:
    given = name.strip().split(".")
    words, known = [word.lower().replace("-", "_") for word in given], list(_known())
    if words[0] == "env" and len(words) > 1:
        return ("env", *given[1:])
    depth = 2 if len(words) > 1 and words[0] in Config.model_fields else 1
    matches = [path for path in known if list(path[-depth:]) == words[:depth]]
    key = words[depth - 1]
    if (not matches or key == "splits") and (why := _DERIVED.get(".".join(words)) or _DERIVED.get(key)):
        raise InputError(f"{name} cannot be set: it {why}")
    if not matches:
        close = difflib.get_close_matches(key, [known_key for _, known_key in known], 1)
        meant = [path for path in known if [path[1]] == close]
        meant = [path for path in meant if path[0] == words[0]] or meant
        advice = f"Did you mean {' or '.join(map('.'.join, meant))}?" if meant else ""
        raise InputError(f"there is no setting {name}. {advice or 'Options of the environment go to --env-arg'}")
    if len(matches) > 1:
        raise InputError(f"{name} is in several tables. Write {' or '.join(map('.'.join, matches))}")
    return (*matches[0], *given[depth:])


def _put(table: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(table := table.setdefault(key, {}), dict):
            raise InputError(f"{'.'.join(path)} cannot be set: {key} is not a table")
    if value is None:
        table.pop(path[-1], None)
    else:
        table[path[-1]] = value
