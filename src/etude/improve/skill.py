"""`skill improve`: the loop on the user's own skill, under a budget. Without tasks, edits are only offered."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from filelock import FileLock, Timeout

from etude.core.errors import EtudeError, InputError
from etude.core.policy import NothingToLearn, Policy, TrainSplit
from etude.core.sampling import Usage
from etude.improve.loop import Scope, improve
from etude.improve.result import Improvement
from etude.improve.search import OneMethod
from etude.methods.method import Options
from etude.methods.skill.method import SkillEdits
from etude.methods.skill.stages import StageReport
from etude.models.spending import tokens_in
from etude.project.context import ProjectContext


@dataclass(frozen=True, slots=True)
class SkillImprovement:
    model_calls: int
    """Made by this invocation: the policy's, the teacher's and the judge's."""
    stages: list[StageReport]
    promoted: bool = False
    gated: bool = False
    """Whether there is a candidate that was tested on dev. One that comes from logs alone is only an offer."""
    budget_spent: bool = False
    """Whether it stopped early for that reason. The same command goes on from there."""
    candidate: str | None = None
    skill: str | None = None
    """The folder of the candidate's skill."""
    edits: Sequence[str] = ()
    advice: Sequence[str] = ()
    improvement: Improvement | None = None
    """The whole report of the loop, where there are tasks."""
    already_current: bool = False
    """Whether it was another command that promoted the candidate, so that this one only repeats the answer."""
    current: str = ""
    """The policy that is current now."""
    usage: Sequence[Usage] = ()


def improve_skill(
    context: ProjectContext, options: Options, teacher: bool | None, limit: int | None, check: bool
) -> SkillImprovement:
    """It starts from the user's folder, whatever was promoted since, so that the same command gives the same result."""
    with (budget := context.provider.budget).capped(limit), _taking_turns(context):
        method, before = SkillEdits(context, options, teacher), context.lineage.current()
        try:
            result = _improve(context, method, before, check, options.seed)
        except EtudeError:
            if not budget.refused:
                raise
            result = SkillImprovement(0, [], budget_spent=True)
        return replace(
            result,
            model_calls=budget.calls,
            usage=budget.usage,
            stages=method.learner.stages.reports,
            already_current=result.candidate == before.id,
            current=context.lineage.current().id,
        )


@contextmanager
def _taking_turns(context: ProjectContext) -> Iterator[None]:
    """Two at once would pay for the same replies, and one would test its candidate against a policy that is gone."""
    lock = FileLock(context.provider.skills.root / ".improving")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        context.progress.note("Waiting for another `skill improve` in this project.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _improve(context: ProjectContext, method: SkillEdits, current: Policy, check: bool, seed: int) -> SkillImprovement:
    start = replace(context.lineage.language_model(current), skill=context.provider.own_skill(context.config.model))
    if start != current:
        context.progress.note(
            f"Starting from your own skill, with policy {current.id} to beat. To build on that policy's skill, "
            "run `etude skill apply` first."
        )
    if context.has_tasks:
        return _gated(context, improve(context, OneMethod(context, "skill", method), Scope(check), seed, start))
    return _offer(context, method, start, seed)


def _gated(context: ProjectContext, done: Improvement) -> SkillImprovement:
    return SkillImprovement(
        *(0, [], done.promoted, done.gate is not None),
        candidate=done.candidate,
        skill=done.skill,
        edits=_edits(context, context.lineage.find(done.candidate)) if done.candidate else [],
        advice=done.advice,
        improvement=done,
    )


def _offer(context: ProjectContext, method: SkillEdits, start: Policy, seed: int) -> SkillImprovement:
    if not (conversations := [*method.conversations, *method.served]):
        raise InputError(
            "there is nothing to learn from: etude.toml has no [tasks] table, and no logs have been imported. "
            "Add tasks, or run `etude logs import PATH`"
        )
    store, learner = context.store, method.learner
    scores = store.scores.newest(attempt.id for attempt in conversations)
    tokens = sum(tokens_in(one.transcript.prompt + one.transcript.turns) for one in conversations) // len(conversations)
    try:
        with context.provider.forecast.command(lambda: learner.steps(len(conversations), tokens)):
            candidates = learner.propose(start, TrainSplit([], conversations, seed, scores))
    except NothingToLearn as reason:
        return SkillImprovement(0, [], advice=[str(reason)])
    offered = candidates if learner.teacher else candidates[:1]  # edits build on each other; sets of examples compete
    store.policies.add(start)
    for candidate in offered:
        store.policies.add(candidate.policy, candidate.training)
    return SkillImprovement(
        *(0, []),
        candidate=candidate.policy.id,
        skill=context.provider.skill_folder(candidate.policy),
        edits=_edits(context, candidate.policy),
        advice=["Without tasks, nothing shows that this helps. `etude logs tasks` drafts some from the logs."],
    )


def _edits(context: ProjectContext, policy: Policy) -> list[str]:
    """All that it has over the user's folder, in order."""
    own, edits = context.provider.own_skill(context.config.model), []
    for step in context.lineage.ancestry(policy):
        if context.provider.skills.is_among(own, [step.policy.skill]):
            break
        edits += [step.training.edit] if step.training and step.training.edit else []
    return edits[::-1]
