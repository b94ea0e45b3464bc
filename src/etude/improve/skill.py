"""Wiring `skill improve`, and `improve --method skill`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError, InputError
from etude.core.policy import NothingToLearn, Policy, TrainSplit
from etude.core.sampling import Usage
from etude.core.settings import override
from etude.data.repairs import repairer
from etude.data.trainable import Trainable
from etude.evaluate.gate import Gate
from etude.improve.loop import Improvement, improve, to_learn_from
from etude.methods.estimate import skill_steps
from etude.methods.skill.asking import Asker
from etude.methods.skill.edits import Answers
from etude.methods.skill.episodes import imported, own_skill
from etude.methods.skill.learner import SkillLearner
from etude.methods.skill.method import SkillRounds
from etude.methods.skill.scoring import Scorer
from etude.methods.skill.stages import StageReport, Stages
from etude.models.spending import tokens_in
from etude.project.config import SkillSettings
from etude.project.context import ProjectContext
from etude.train.settings import TrainSettings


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
    context: ProjectContext, settings: SkillSettings, repair: str | None, limit: int | None, check: bool, seed: int
) -> SkillImprovement:
    """It starts from the user's folder, whatever was promoted since, so that the same command gives the same result."""
    with (budget := context.provider.budget).capped(limit), _taking_turns(context):
        learner, before = _learner(context, settings), context.lineage.current()
        try:
            result = _improve(context, learner, before, repair, check, seed)
        except EtudeError:
            if not budget.refused:
                raise
            result = SkillImprovement(0, [], budget_spent=True)
        return replace(
            result,
            model_calls=budget.calls,
            usage=budget.usage,
            stages=learner.stages.reports,
            already_current=result.candidate == before.id,
            current=context.lineage.current().id,
        )


def improve_in_words(
    context: ProjectContext, rounds: int | None, repair: str | None, unverified: bool | None, check: bool, seed: int
) -> Improvement:
    """Like every method of `improve`, it builds on the current policy."""
    if unverified:
        raise InputError('unverified training needs method = "sft"')
    return _loop(context, _learner(context, override(context.config.skill, rounds=rounds)), None, repair, check, seed)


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


def _improve(
    context: ProjectContext, learner: SkillLearner, current: Policy, repair: str | None, check: bool, seed: int
) -> SkillImprovement:
    start = replace(current, skill=context.provider.own_skill(context.config.model))
    if start != current:
        context.progress.note(
            f"Starting from your own skill, with policy {current.id} to beat. To build on that policy's skill, "
            "run `etude skill apply` first."
        )
    if context.has_tasks:
        return _gated(context, _loop(context, learner, start, repair, check, seed))
    return _offer(context, learner, start, seed)


def _learner(context: ProjectContext, settings: SkillSettings) -> SkillLearner:
    provider, own, teacher = context.provider, own_skill(context), None
    for fault in own.faults((context.folder / Path(context.config.model.skill or "")).resolve().name) if own else ():
        context.progress.warn(f"The skill departs from the Agent Skills format: {fault}.")
    if settings.teacher and provider.teacher:
        teacher = Asker(provider, provider.policy(provider.teacher), provider.skills.root, settings.max_tokens)
    scorer = Scorer(context.judge, provider.skills.root / "scores.jsonl", context.progress, provider.forecast)
    answers = Answers(context.tasks if context.has_tasks else [])
    return SkillLearner(settings, provider.skills, Stages(provider.cache), scorer, teacher, answers, own)


def _loop(
    context: ProjectContext, learner: SkillLearner, start: Policy | None, repair: str | None, check: bool, seed: int
) -> Improvement:
    first = start or context.lineage.current()
    with context.provider.forecast.command(lambda: list(skill_steps(context, learner, first, repair, seed))):
        return _rounds(context, learner, start, repair, check, seed)


def _rounds(
    context: ProjectContext, learner: SkillLearner, start: Policy | None, repair: str | None, check: bool, seed: int
) -> Improvement:
    gate, settings = Gate.of(context), learner.settings
    train, source = to_learn_from(
        context, override(TrainSettings(repair=context.config.train.repair), repair=repair), check
    )
    rounds = SkillRounds(
        *(
            context.collector,
            learner,
            context.config.collect,
            gate.plan,
            settings.rounds,
            repairer(context, seed),
            source,
        ),
        stages=learner.stages,
        held_back=settings.held_back,
        conversations=_trainable_conversations(context),
        start=start,
        served=Trainable(context).rated(),
    )
    return improve(context.lineage, rounds, gate, train, context.split("test", required=False), seed)


def _gated(context: ProjectContext, done: Improvement) -> SkillImprovement:
    return SkillImprovement(
        *(0, [], done.promoted, done.gate is not None),
        candidate=done.candidate,
        skill=done.skill,
        edits=_edits(context, context.lineage.find(done.candidate)) if done.candidate else [],
        advice=done.advice,
        improvement=done,
    )


def _offer(context: ProjectContext, learner: SkillLearner, start: Policy, seed: int) -> SkillImprovement:
    if not (conversations := _trainable_conversations(context) + Trainable(context).rated()):
        raise InputError(
            "there is nothing to learn from: etude.toml has no [tasks] table, and no logs have been imported. "
            "Add tasks, or run `etude logs import PATH`"
        )
    store = context.store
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


def _trainable_conversations(context: ProjectContext) -> list[Attempt]:
    trainable = Trainable(context)
    return [attempt for attempt in imported(context) if not trainable.why_not(attempt)]


def _edits(context: ProjectContext, policy: Policy) -> list[str]:
    """All that it has over the user's folder, in order."""
    own, edits = context.provider.own_skill(context.config.model), []
    for step in context.lineage.ancestry(policy):
        if context.provider.skills.is_among(own, [step.policy.skill]):
            break
        edits += [step.training.edit] if step.training and step.training.edit else []
    return edits[::-1]
