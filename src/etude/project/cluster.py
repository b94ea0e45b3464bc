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
from etude.project.context import ProjectContext
from etude.project.snapshot import Snapshot, SnapshotContext
from etude.rollout.engine import LocalEngine
from etude.rollout.ray.connection import connected, live_nodes

if TYPE_CHECKING:
    from etude.rollout.ray.engine import WorkerSpec

UNLISTED_FILES = "Only the files that the environment's `files` method lists are copied"


@contextmanager
def on_ray(context: ProjectContext, address: str | None) -> Iterator[None]:
    """Within the block, the project's attempts are made on the cluster at `address`, if there is one."""
    if address is None:
        yield
        return
    local = context.collector
    with connected(address):
        from etude.rollout.ray.engine import RayEngine

        with closing(RayEngine(_SpecBuilder(context).build, context.progress, context.provider.budget)) as engine:
            context.collector = replace(local, engine=engine)
            try:
                yield
            finally:
                context.collector = local


def model_files(context: ProjectContext, policies: Iterable[Policy]) -> tuple[Bundle, dict[str, Path]]:
    """What the policies and the judge are made of, and where named folders are. A node downloads from the hub."""
    provider, files, models = context.provider, _judge_files(context), {}
    files += provider.program.files if provider.program else ()
    for name in {table.skill for table in provider.tables if table.skill}:
        models[name] = provider.place(name)
        files += [models[name] / file for file in read_skill(models[name]).files]
    for policy in [*policies, *([provider.policy(provider.user)] if provider.user else ())]:
        if policy.skill:
            files += files_under(provider.skills.folder(policy.skill))
        files += [file for one in policy.learned for file in files_under(provider.learned.verified(one))]
        if policy.command:
            files += provider.command(policy).files()
        if policy.base_url or policy.command or policy.head:
            continue
        checkpoint = provider.checkpoint(policy)
        if checkpoint.adapter:
            files += files_under(checkpoint.adapter)
        if (folder := Path(checkpoint.location)).is_absolute():
            models[policy.model] = folder
            files += [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
    return Bundle.of(files), models


def mirrored_models(mirror: Path, models: Mapping[str, Path]) -> dict[str, Path]:
    return {name: Path(os.path.normpath(mirrored(mirror, folder))) for name, folder in models.items()}


def _judge_files(context: ProjectContext) -> list[Path]:
    settings = context.config.judge
    if not context.environment.judged or settings.base_url:
        return []
    paths = [context.provider.place(settings.name)]
    if settings.registry:
        entries = Registry.load(registry := context.provider.place(settings.registry)).entries
        paths += [registry, *(context.folder / entry.model for entry in entries.values())]
    return [file for path in paths for file in ([path] if path.is_file() else files_under(path))]


def _table(context: ProjectContext, policy: Policy) -> ModelSettings:
    teacher = context.config.teacher
    return teacher if teacher and teacher.name == policy.model != context.config.model.name else context.config.model


class _SpecBuilder:
    def __init__(self, context: ProjectContext) -> None:
        self._context = context

    @cached_property
    def _taken(self) -> tuple[Snapshot, Bundle]:
        return Snapshot.of(self._context)

    def build(self, policy: Policy) -> "WorkerSpec":
        from etude.rollout.ray.engine import WorkerSpec

        context, (snapshot, bundle) = self._context, self._taken
        model = _table(context, policy)
        elsewhere = policy.base_url or policy.command or context.provider.on_vllm(policy)
        shape = context.config.ray.shape(list(live_nodes().values()), None if elsewhere else model.device)
        settings = dict(snapshot.settings)
        if elsewhere:  # `concurrency` is what the server can take, so the workers share it
            shape = replace(shape, workers=min(shape.workers, model.concurrency))
            share = {"concurrency": model.concurrency // shape.workers}
            settings |= {table: settings[table] | share for table in ("model", "teacher") if table in settings}
        files, models = model_files(context, [policy])
        rebuild = _Rebuild(replace(snapshot, settings=settings, tasks=snapshot.tasks[:1]), context.folder, models)
        bundle = bundle | files | Bundle.of((), folders=[context.folder])
        return WorkerSpec(shape, bundle, rebuild, {task.id: task for task in snapshot.tasks})


@dataclass(frozen=True)
class _Rebuild:
    snapshot: Snapshot
    """With one task, on which to find out whether the node can grade at all."""
    folder: Path
    models: Mapping[str, Path]

    @contextmanager
    def __call__(self, mirror: Path, progress: Progress) -> Iterator[LocalEngine]:
        folder, models = mirrored(mirror, self.folder), mirrored_models(mirror, self.models)
        with closing(SnapshotContext(self.snapshot, mirror, folder, progress, models)) as context:
            os.chdir(context.spec.root)  # the process is the worker's own
            try:
                validate_tasks(context.environment, context.tasks)
            except InputError as error:
                raise InputError(f"{str(error).rstrip('.')}. {UNLISTED_FILES}") from None
            yield LocalEngine(context.environment, context.provider)
