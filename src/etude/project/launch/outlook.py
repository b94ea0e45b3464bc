"""Two real attempts, and what they say of the rewards and of the work ahead."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.models.estimate import Estimate
from etude.project.cluster import UNLISTED_FILES
from etude.project.launch.tasks import few
from etude.project.parts import Parts
from etude.project.spending import training_steps

TRIAL = "trial"

_PASS = "pass"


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


def trial(parts: Parts, policy: Policy, train: Sequence[Task], seed: int) -> list[Attempt]:
    """On two tasks, or twice on the only one."""
    tasks = few(train, 2)
    plan = replace(parts.config.collect.plan(seed), k=2 // len(tasks), retries=0)
    with parts.engines.forecast.command(None):
        collection = parts.collector.collect(TRIAL, policy, tasks, plan, TRIAL)
    if collection.errors:
        hint = f". {UNLISTED_FILES}" if "FileNotFoundError" in str(collection.first_error) else ""
        raise EtudeError(f"a trial attempt ended in an error, so nothing was launched: {collection.first_error}{hint}")
    return list(parts.store.attempts.of_run(collection.run))


def spreads(attempts: Sequence[Attempt]) -> dict[str, Spread]:
    """Of each reward part, and of the outcome as `pass`."""
    parts = [{_PASS: float(one.outcome == "pass"), **(one.verdict.rewards if one.verdict else {})} for one in attempts]
    names = dict.fromkeys(name for rewards in parts for name in rewards)
    values = {name: [rewards[name] for rewards in parts if name in rewards] for name in names}
    return {name: Spread(min(seen), max(seen), len(seen)) for name, seen in values.items()}


def constant(rewards: Mapping[str, Spread]) -> list[str]:
    return [name for name, spread in rewards.items() if spread.attempts > 1 and spread.low == spread.high]


def work_ahead(parts: Parts, train: Sequence[Task], tried: Sequence[Attempt], seed: int) -> Work:
    """Which the user is told too."""
    steps = list(training_steps(parts, parts.config.train, train, seed))
    estimate, stages = Estimate.of(steps), Counter[str]()
    parts.progress.note(estimate.sentences(training=True))
    for step in steps:
        stages[step.purpose] += step.owed
    return Work(
        stages=dict(+stages),
        attempts=stages.total(),
        most_attempts=sum(step.most for step in steps),
        prompt_tokens=_scaled([one.transcript.prompt_tokens for one in tried], stages.total()),
        completion_tokens=_scaled([one.transcript.completion_tokens for one in tried], stages.total()),
        most_completion_tokens=sum(step.most * step.calls[0].most for step in steps) * parts.config.collect.max_tokens,
        model_calls=estimate.total,
        seconds=estimate.seconds,
        cost=sum(estimate.costs.values()) if estimate.costs else None,
    )


def _scaled(counts: Sequence[int | None], attempts: int) -> int | None:
    known = [count for count in counts if count is not None]
    return round(fmean(known) * attempts) if known else None
