"""Wiring `--ray`: what is sent to the workers, and how they rebuild the project from it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.decide.registry import Registry
from etude.envs.loading import validate_tasks
from etude.files.bundle import Bundle, files_under, mirrored
from etude.files.skills import read_skill
from etude.models.settings import ModelSettings
from etude.project.context import Parts
from etude.project.snapshot import Snapshot, SnapshotParts
from etude.rollout.engine import LocalCrew
from etude.rollout.ray.connection import connected, live_nodes

if TYPE_CHECKING:
    from etude.rollout.ray.engine import Kit

UNLISTED_FILES = "Only the files that the environment's `files` method lists are copied"


@contextmanager
def on_ray(parts: Parts, address: str | None) -> Iterator[None]:
    """Within the block, the project's attempts are made on the cluster at `address`, if there is one."""
    if address is None:
        yield
        return
    local = parts.collector
    with connected(address):
        from etude.rollout.ray.engine import RayCrew

        with closing(RayCrew(_Outfitter(parts).equip, parts.progress, parts.engines.budget)) as crew:
            parts.collector = replace(local, crew=crew)
            try:
                yield
            finally:
                parts.collector = local


def model_files(parts: Parts, policies: Iterable[Policy]) -> tuple[Bundle, dict[str, Path]]:
    """What the policies and the judge are made of, and where named folders are. A node downloads from the hub."""
    engines, files, models = parts.engines, _judge_files(parts), {}
    for name in {table.skill for table in (engines.model, engines.teacher) if table and table.skill}:
        models[name] = engines.place(name)
        files += [models[name] / file for file in read_skill(models[name]).files]
    for policy in policies:
        if policy.skill:
            files += files_under(engines.skills.folder(policy.skill))
        if policy.command:
            files += engines.command(policy).files()
        if policy.base_url or policy.command:
            continue
        checkpoint = engines.checkpoint(policy)
        if checkpoint.adapter:
            files += files_under(checkpoint.adapter)
        if (folder := Path(checkpoint.location)).is_absolute():
            models[policy.model] = folder
            files += [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
    return Bundle.of(files), models


def mirrored_models(mirror: Path, models: Mapping[str, Path]) -> dict[str, Path]:
    return {name: Path(os.path.normpath(mirrored(mirror, folder))) for name, folder in models.items()}


def _judge_files(parts: Parts) -> list[Path]:
    settings = parts.config.judge
    if not parts.environment.judged or settings.base_url:
        return []
    paths = [parts.engines.place(settings.name)]
    if settings.registry:
        entries = Registry.load(registry := parts.engines.place(settings.registry)).entries
        paths += [registry, *(parts.folder / entry.model for entry in entries.values())]
    return [file for path in paths for file in ([path] if path.is_file() else files_under(path))]


def _table(parts: Parts, policy: Policy) -> ModelSettings:
    teacher = parts.config.teacher
    return teacher if teacher and teacher.name == policy.model != parts.config.model.name else parts.config.model


class _Outfitter:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @cached_property
    def _taken(self) -> tuple[Snapshot, Bundle]:
        return Snapshot.of(self._parts)

    def equip(self, policy: Policy) -> "Kit":
        from etude.rollout.ray.engine import Kit

        parts, (snapshot, bundle) = self._parts, self._taken
        model, elsewhere = _table(parts, policy), policy.base_url or policy.command or parts.engines.on_vllm(policy)
        shape = parts.config.ray.shape(list(live_nodes().values()), None if elsewhere else model.device)
        settings = dict(snapshot.settings)
        if elsewhere:  # `concurrency` is what the server can take, so the workers share it
            shape = replace(shape, workers=min(shape.workers, model.concurrency))
            share = {"concurrency": model.concurrency // shape.workers}
            settings |= {table: settings[table] | share for table in ("model", "teacher") if table in settings}
        files, models = model_files(parts, [policy])
        rebuild = _Rebuild(replace(snapshot, settings=settings, tasks=snapshot.tasks[:1]), parts.folder, models)
        bundle = bundle | files | Bundle.of((), folders=[parts.folder])
        return Kit(shape, bundle, rebuild, {task.id: task for task in snapshot.tasks})


@dataclass(frozen=True)
class _Rebuild:
    snapshot: Snapshot
    """With one task, on which to find out whether the node can grade at all."""
    folder: Path
    models: Mapping[str, Path]

    @contextmanager
    def __call__(self, mirror: Path, progress: Progress) -> Iterator[LocalCrew]:
        folder, models = mirrored(mirror, self.folder), mirrored_models(mirror, self.models)
        with closing(SnapshotParts(self.snapshot, mirror, folder, progress, models)) as parts:
            os.chdir(parts.spec.root)  # the process is the worker's own
            try:
                validate_tasks(parts.environment, parts.tasks)
            except InputError as error:
                raise InputError(f"{str(error).rstrip('.')}. {UNLISTED_FILES}") from None
            yield LocalCrew(parts.environment, parts.engines)
