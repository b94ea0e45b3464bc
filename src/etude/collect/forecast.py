"""What a run of attempts will take, by the project's earlier runs. No model is asked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from pydantic_core import to_jsonable_python

from etude.core.environment import Opening
from etude.core.errors import EtudeError
from etude.core.messages import ToolSpec
from etude.core.policy import Policy
from etude.core.tasks import Task, task_set
from etude.envs.openings import preview
from etude.judge.judge import Judge
from etude.models.spending import Call, Step, tokens_in
from etude.models.tool_tags import flatten
from etude.models.wrappers import show_skill
from etude.rollout.engine import RolloutRequest
from etude.rollout.settings import Plan
from etude.store.runs import Run

if TYPE_CHECKING:
    from etude.collect.collector import Collector

_EVALUATIONS = {"train": "held_back", "dev": "gate", "test": "test"}
_RECENT_RUNS = 5
_TELLING_IN_PROCESS = 32
"""In a run of fewer attempts, most of the time goes to loading the model."""


def announce(collector: Collector, kind: str, tasks: Sequence[Task], owed: Mapping[RolloutRequest, int]) -> None:
    """Before a collection, or several that go on together, with the chains that each has yet to make, if any."""
    purpose = _EVALUATIONS.get(str(tasks[0].split), kind) if kind == "eval" and tasks else kind

    def steps() -> list[Step]:
        return [chains(collector, purpose, one.policy, tasks, one.plan, count) for one, count in owed.items()]

    runs = {one.run: len(tasks) * one.plan.k for one in owed}
    calls = any(count for one, count in owed.items() if one.policy.fallback or not one.policy.head)
    collector.provider.forecast.begin(purpose, steps if calls else None, runs)


def announce_grading(collector: Collector, tasks: Sequence[Task], count: int) -> None:
    """Before so many replies to these tasks are graded apart from any sampling. Only a judge makes that cost calls."""
    if count and (steps := grading_steps(collector, tasks, count)):
        collector.provider.forecast.begin("judge", lambda: steps)


def grading_steps(collector: Collector, tasks: Sequence[Task], count: int) -> list[Step]:
    if collector.environment.judged and isinstance(judge := collector.environment.judge, Judge):
        return [Step("judge", count, [judge.call(tokens_in(tasks[0].messages))])]
    return []


def chains(collector: Collector, purpose: str, policy: Policy, tasks: Sequence[Task], plan: Plan, count: int) -> Step:
    """So many chains on tasks like these, of which there is at least one. Those of a head take no calls."""
    if policy.fallback:  # the student's replies cost nothing
        handed_over = math.ceil(count * (1 - collector.provider.rule(policy).handled)) or min(count, 1)
        step = chains(collector, purpose, collector.provider.teacher_of(policy), tasks, plan, handed_over)
        return replace(step, possible=count - handed_over)
    provider, environment, opening = collector.provider, collector.environment, _opening(collector, tasks[0])
    prompt = opening.messages
    with suppress(EtudeError):  # the command may yet make a damaged skill again
        prompt = show_skill(provider.skills.get(policy.skill), prompt)
    described = [tool for tool in opening.tools if isinstance(tool, ToolSpec)]
    prompt = flatten(prompt, described) if described else prompt
    turns = plan.max_turns if len(opening.tools) > len(described) or provider.agent or opening.brief else 1
    call, pace = Call(provider.table(policy), tokens_in(prompt), plan.decoding.max_tokens, turns), None
    if run := _earlier_run(collector, policy):
        totals = collector.store.tallies.totals(run.id)
        if graded := totals.passed + totals.failed:
            if call.elsewhere or graded >= _TELLING_IN_PROCESS:
                pace = run.seconds / call.waves(totals.attempts)
            if totals.prompt_tokens is not None and totals.completion_tokens is not None:
                read, written = totals.prompt_tokens // graded, totals.completion_tokens // graded
                call = replace(call, prompt_tokens=read, completion_tokens=written, measured=True)
    calls = [call]
    if opening.brief and provider.user:
        calls.append(Call(provider.user, tokens_in(opening.messages), call.completion_tokens, turns))
    if environment.judged and isinstance(environment.judge, Judge):
        calls.append(environment.judge.call(tokens_in(opening.messages) + call.completion_tokens))
    return Step(purpose, 0 if policy.head else count, calls, plan.retries, pace=pace)


def evaluation_step(collector: Collector, purpose: str, policy: Policy, tasks: Sequence[Task], plan: Plan) -> Step:
    """A name on a server, or in a command, is no identity, so its earlier replies do not count."""
    step = chains(collector, purpose, policy, tasks, plan, len(tasks))
    if step.calls[0].elsewhere:
        return step
    return replace(step, made=chains_made(collector, "eval", policy, tasks, plan))


def chains_made(collector: Collector, kind: str, policy: Policy, tasks: Sequence[Task], plan: Plan) -> dict[str, int]:
    """The chains that such a collection has begun already, by its run."""
    wanted = {
        "policy": policy.id,
        "request": collector.provider.request_options(policy),
        "tasks": task_set(tasks),
        "grader": collector.grader,
        "plan": plan,
    }
    settings, store = to_jsonable_python(wanted).items(), collector.store
    runs = [run.id for run in store.runs.all() if run.kind == kind and settings <= run.settings.items()]
    return {run: store.tallies.totals(run).chains for run in runs[-1:]}


def _opening(collector: Collector, task: Task) -> Opening:
    """An environment that fails here will say so in the attempt."""
    with suppress(Exception):
        return preview(collector.environment, task)
    return Opening(task.messages)


def _earlier_run(collector: Collector, policy: Policy) -> Run | None:
    """The longest of the last few on the same model, whatever its skill or adapter."""

    def engine(one: Policy) -> object:
        return one.model, one.base_url, one.command

    store = collector.store
    alike = {one.policy.id for one in store.policies.all() if engine(one.policy) == engine(policy)}
    runs = (run for run in reversed(store.runs.all()) if run.seconds and "request" in run.settings)
    recent = islice((run for run in runs if run.settings.get("policy") in alike), _RECENT_RUNS)
    return max(recent, key=lambda run: run.seconds, default=None)
