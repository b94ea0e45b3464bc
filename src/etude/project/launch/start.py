"""From a request to a detached run: validate, take the snapshot, show the work, ask, start."""

import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.project.check import unfit_for_training
from etude.project.cluster import UNLISTED_FILES, on_ray
from etude.project.launch.control import detach
from etude.project.launch.outlook import Spread, Work, constant, spreads, trial, work_ahead
from etude.project.launch.overrides import changed
from etude.project.launch.record import Launch, LaunchFolder
from etude.project.launch.tasks import miniature, smoke_tasks, with_eval
from etude.project.parts import Parts
from etude.project.snapshot import Snapshot, SnapshotParts

_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True, slots=True)
class Request:
    name: str | None
    settings: Mapping[str, Any]
    env_args: Mapping[str, Any]
    eval_file: Path | None
    ray: str | None
    smoke: bool
    check: bool
    seed: int


@dataclass(frozen=True, slots=True)
class Launched:
    run: str
    name: str | None
    policy: str
    snapshot: Path
    rewards: Mapping[str, Spread]
    """Over the two trial attempts."""
    work: Work


def launch(project: Parts, request: Request, confirm: Callable[[Launched], bool] | None) -> Launched | None:
    """None if `confirm` declines. A launch that does not start leaves no snapshot behind."""
    if request.name is not None and not _NAME.fullmatch(request.name):
        raise InputError(f"a name is 1 to 64 letters, digits, dots, dashes and underscores, not {request.name[:80]!r}")
    config = changed(project.config, request.settings, request.env_args)
    with closing(Parts(project.folder, project.progress, miniature(config) if request.smoke else config)) as parts:
        policy = parts.lineage.current()
        _check_settings(parts, policy)
        if request.eval_file:
            parts.tasks = with_eval(parts, parts.tasks, request.eval_file)
        if request.smoke:
            parts.tasks = smoke_tasks(parts.tasks)
        snapshot, bundle = Snapshot.of(parts)
    order = Launch(request.name, policy.id, snapshot.digest, request.seed, request.check, request.smoke, request.ray)
    _require_new(project, order)

    folder = LaunchFolder(project.folder, order.id)
    try:
        if not folder.snapshot.exists():
            snapshot.save(folder.snapshot, bundle)
        launched = _validate(project, folder, order, policy)
        if confirm and not confirm(launched):
            return None
        folder.write(order)
        detach(project.store, folder)
        return launched
    finally:
        if not folder.order.exists():
            shutil.rmtree(folder.path, ignore_errors=True)


def _check_settings(parts: Parts, policy: Policy) -> None:
    settings = parts.config.train
    parts.engines.trainable(policy)
    if settings.takes_repairs and settings.repair == "teacher":
        parts.engines.required_teacher("to repair tasks")


def _require_new(project: Parts, order: Launch) -> None:
    """One that was stopped, or failed, may be launched again, which resumes it."""
    runs = project.store.runs
    if (other := runs.named(order.name) if order.name else None) and other.id != order.id:
        raise InputError(f"run {other.id} is named {other.name} already, and has other settings. Choose another name")
    if (same := runs.get(order.id)) and same.status in ("running", "done"):
        raise InputError(
            f"this was launched before, as run {same.id}, which is {same.status}. See `etude runs show {same.id}`, "
            "or give another --seed"
        )


def _validate(project: Parts, folder: LaunchFolder, order: Launch, policy: Policy) -> Launched:
    """On the snapshot, since that is what will run."""
    snapshot = Snapshot.load(folder.snapshot)
    with closing(SnapshotParts(snapshot, folder.mirror, project.folder, project.progress)) as parts:
        try:
            _ = parts.environment
        except InputError as error:
            raise InputError(f"the snapshot does not work: {error} {UNLISTED_FILES}") from None
        unfit = unfit_for_training(parts) if order.check else set()
        if not (train := [task for task in parts.learnable if task.id not in unfit]):
            raise InputError("no train task is fit to learn from; see `etude check`")
        if order.check and not order.ray:
            from etude.train.readiness import check_ready

            check_ready(parts.engines, policy, parts.config.train)
        gate = parts.gate()
        if not order.smoke:
            gate.announce(parts.engines.trainable(policy))
        with on_ray(parts, order.ray):
            tried = trial(parts, policy, train, order.seed)
        rewards = spreads(tried)
        if flat := constant(rewards):
            parts.progress.warn(
                f"Constant over both trial attempts: {', '.join(flat)}. A reward that never varies teaches nothing; "
                "`etude collect` and `etude stats` show whether it varies over more."
            )
        return Launched(
            order.id, order.name, policy.id, folder.snapshot, rewards, work_ahead(parts, train, tried, order.seed)
        )
