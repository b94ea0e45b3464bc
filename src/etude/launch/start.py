"""From a request to a detached run: take the snapshot, run the preflight on it, ask, start."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError, InputError
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.evaluate.gate import Gate
from etude.improve.loop import Scope, expected_steps, fit_to_learn_from, search_for
from etude.improve.search import Search
from etude.launch.control import detach
from etude.launch.overrides import changed, few, miniature, smoke_tasks, with_eval
from etude.launch.record import Launch, LaunchFolder
from etude.methods.method import Options
from etude.models.spending import Estimate
from etude.project.cluster import UNLISTED_FILES, on_ray
from etude.project.context import ProjectContext
from etude.project.snapshot import Snapshot, SnapshotContext

_TRIAL = "trial"

_PASS = "pass"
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
class Spread:
    low: float
    high: float
    attempts: int
    """How many of the two have this part."""


@dataclass(frozen=True, slots=True)
class Work:
    """What is still owed, if each round gives a candidate."""

    stages: Mapping[str, int]
    """Chains, by what they are for."""
    attempts: int
    most_attempts: int
    """With every retry, and every repair by the teacher."""
    prompt_tokens: int | None
    """At the trial's mean. None where the server gives no counts."""
    completion_tokens: int | None
    most_completion_tokens: int
    """If `most_attempts` all run into the limits."""
    model_calls: int
    """One for each attempt, and one more where a judge grades it."""
    seconds: float | None
    """For those calls, without training. None where no run so far gives the pace."""
    cost: float | None
    """In US dollars, of the models whose list price is known."""


@dataclass(frozen=True, slots=True)
class Launched:
    run: str
    name: str | None
    policy: str
    snapshot: Path
    rewards: Mapping[str, Spread]
    """Over the two trial attempts."""
    work: Work


def launch(project: ProjectContext, request: Request, confirm: Callable[[Launched], bool] | None) -> Launched | None:
    """None if `confirm` declines. A launch that does not start leaves no snapshot behind."""
    if request.name is not None and not _NAME.fullmatch(request.name):
        raise InputError(f"a name is 1 to 64 letters, digits, dots, dashes and underscores, not {request.name[:80]!r}")
    config = changed(project.config, request.settings, request.env_args)
    config = miniature(config) if request.smoke else config
    with closing(ProjectContext(project.folder, project.progress, config)) as context:
        policy = context.lineage.current()
        search_for(context, Options()).baseline(policy)
        if request.eval_file:
            context.tasks = with_eval(context, context.tasks, request.eval_file)
        if request.smoke:
            context.tasks = smoke_tasks(context.tasks)
        snapshot, bundle = Snapshot.of(context)
    record = Launch(request.name, policy.id, snapshot.digest, request.seed, request.check, request.smoke, request.ray)
    _require_new(project, record)

    folder = LaunchFolder(project.folder, record.id)
    try:
        if not folder.snapshot.exists():
            snapshot.save(folder.snapshot, bundle)
        launched = _preflight(project, folder, record, policy)
        if confirm and not confirm(launched):
            return None
        folder.write(record)
        detach(project.store, folder)
        return launched
    finally:
        if not folder.record.exists():
            shutil.rmtree(folder.path, ignore_errors=True)


def _require_new(project: ProjectContext, record: Launch) -> None:
    """One that was stopped, or failed, may be launched again, which resumes it."""
    runs = project.store.runs
    if (other := runs.named(record.name) if record.name else None) and other.id != record.id:
        raise InputError(f"run {other.id} is named {other.name} already, and has other settings. Choose another name")
    if (same := runs.get(record.id)) and same.status in ("running", "done"):
        raise InputError(
            f"this was launched before, as run {same.id}, which is {same.status}. See `etude runs show {same.id}`, "
            "or give another --seed"
        )


def _preflight(project: ProjectContext, folder: LaunchFolder, record: Launch, policy: Policy) -> Launched:
    """Checks, two real attempts, and what they say of the work ahead. On the snapshot, since that is what will run."""
    snapshot = Snapshot.load(folder.snapshot)
    with closing(SnapshotContext(snapshot, folder.mirror, project.folder, project.progress)) as context:
        try:
            _ = context.environment
        except InputError as error:
            raise InputError(f"the snapshot does not work: {error} {UNLISTED_FILES}") from None
        if not (train := fit_to_learn_from(context, record.check)):
            raise InputError("no train task is fit to learn from; see `etude check`")
        search, gate = search_for(context, Options(seed=record.seed)), Gate.of(context)
        search.prepare(context.lineage.language_model(policy), check=record.check and not record.ray)
        if not record.smoke:
            gate.announce(search.baseline(policy))
        with on_ray(context, record.ray):
            tried = _trial(context, policy, train, record.seed)
        rewards = _spreads(tried)
        if flat := [name for name, spread in rewards.items() if spread.attempts > 1 and spread.low == spread.high]:
            context.progress.warn(
                f"Constant over both trial attempts: {', '.join(flat)}. A reward that never varies teaches nothing; "
                "`etude collect` and `etude stats` show whether it varies over more."
            )
        work = _work_ahead(context, search, train, tried, record.seed)
        return Launched(record.id, record.name, policy.id, folder.snapshot, rewards, work)


def _trial(context: ProjectContext, policy: Policy, train: Sequence[Task], seed: int) -> list[Attempt]:
    """On two tasks, or twice on the only one."""
    tasks = few(train, 2)
    plan = replace(context.config.collect.plan(seed), k=2 // len(tasks), retries=0)
    with context.provider.forecast.command(None):
        collection = context.collector.collect(_TRIAL, policy, tasks, plan, _TRIAL)
    if collection.errors:
        hint = f". {UNLISTED_FILES}" if "FileNotFoundError" in str(collection.first_error) else ""
        raise EtudeError(f"a trial attempt ended in an error, so nothing was launched: {collection.first_error}{hint}")
    return list(context.store.attempts.of_run(collection.run))


def _spreads(attempts: Sequence[Attempt]) -> dict[str, Spread]:
    """Of each reward part, and of the outcome as `pass`."""
    each = [{_PASS: float(one.outcome == "pass"), **(one.verdict.rewards if one.verdict else {})} for one in attempts]
    names = dict.fromkeys(name for rewards in each for name in rewards)
    values = {name: [rewards[name] for rewards in each if name in rewards] for name in names}
    return {name: Spread(min(seen), max(seen), len(seen)) for name, seen in values.items()}


def _work_ahead(
    context: ProjectContext, search: Search, train: Sequence[Task], tried: Sequence[Attempt], seed: int
) -> Work:
    """The user is told its estimate."""
    steps = expected_steps(context, search, Scope(), seed, train=train)
    estimate, stages = Estimate.of(steps), Counter[str]()
    context.progress.note(estimate.sentences(search.trains_weights))
    for step in steps:
        stages[step.purpose] += step.owed
    return Work(
        stages=dict(+stages),
        attempts=stages.total(),
        most_attempts=sum(step.most for step in steps),
        prompt_tokens=_scaled([one.transcript.prompt_tokens for one in tried], stages.total()),
        completion_tokens=_scaled([one.transcript.completion_tokens for one in tried], stages.total()),
        most_completion_tokens=sum(step.most * step.calls[0].most for step in steps)
        * context.config.collect.max_tokens,
        model_calls=estimate.total,
        seconds=estimate.seconds,
        cost=sum(estimate.costs.values()) if estimate.costs else None,
    )


def _scaled(counts: Sequence[int | None], attempts: int) -> int | None:
    known = [count for count in counts if count is not None]
    return round(fmean(known) * attempts) if known else None
