"""The method that edits a skill. Candidates are screened on held-back train, and edits that lose are remembered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.policy import Candidate, NothingToLearn, Policy, TrainSplit
from etude.core.settings import override
from etude.core.statistics import Rate
from etude.core.tasks import Task, task_set
from etude.data.trainable import Trainable, not_asking
from etude.evaluate.comparison import side_by_side
from etude.files.cache import Stage
from etude.methods.method import CollectThenLearn, Options, held_back_rate, held_back_steps, learn
from etude.methods.skill.asking import Asker
from etude.methods.skill.edits import Answers
from etude.methods.skill.episodes import imported, own_skill
from etude.methods.skill.learner import SkillLearner
from etude.methods.skill.scoring import Scorer
from etude.methods.skill.stages import Stages
from etude.models.spending import Step
from etude.project.config import SkillSettings
from etude.project.context import ProjectContext
from etude.train.settings import TrainSettings

_SCREEN = "screen"


@dataclass(frozen=True, slots=True)
class Screened:
    """A candidate against the skill that its edit was written for."""

    policy: str
    edit: str
    before: float | None
    after: float | None
    fixed: list[str]
    broken: list[str]
    errors: int

    @property
    def won(self) -> bool:
        return len(self.fixed) > len(self.broken)


class SkillEdits(CollectThenLearn):
    """A round without a winner is no reason to stop: the next proposes other edits."""

    learner: SkillLearner
    stops_without_candidate = trains_weights = False

    def __init__(self, context: ProjectContext, options: Options, teacher: bool | None = None) -> None:
        if options.unverified:
            raise InputError('unverified training needs method = "sft"')
        settings = override(context.config.skill, rounds=options.rounds, teacher=teacher)
        repair = override(TrainSettings(repair=context.config.train.repair), repair=options.repair).repair
        learner = _learner(context, settings)
        if context.config.agent and repair == "reference" and not learner.teacher:
            repair = "none"  # as a worked example, a bare answer would teach the agent to skip its tools
        super().__init__(context, learner, settings.rounds, repair, options)
        self.held_back_share, self._lost = settings.held_back, list[str]()

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        config = context.config
        has_source = (
            config.model.skill or config.model.command or config.agent or (config.teacher and config.skill.teacher)
        )
        return None if has_source else "there is no [teacher], and [model] has no skill"

    @cached_property
    def conversations(self) -> list[Attempt]:
        """Imported ones, to learn from as well."""
        trainable = Trainable(self.context)
        return not_asking(self.compared_on, [one for one in imported(self.context) if not trainable.why_not(one)])

    def baseline(self, current: Policy) -> Policy:
        return current

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        """It needs nothing of this machine."""

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterator[Step]:
        """If the round writes all the candidates that it may."""
        yield from (collecting := list(super().estimate(number, policy, train, held_back, seed)))
        yield from self.learner.steps(len(train), collecting[0].calls[0].prompt_tokens)
        yield from held_back_steps(self.context, policy, held_back, 1 + self.learner.most_candidates)

    def propose(
        self, policy: Policy, train: TrainSplit, held_back: Sequence[Task], collection: str
    ) -> tuple[Candidate, Rate | None]:
        lost = list(dict.fromkeys([*self._lost_before(collection, policy), *self._lost]))
        train = replace(train, attempts=[*train.attempts, *self.conversations], lost=lost)
        candidates = learn(self.context.collector, self.learner, policy, train)
        if not held_back:
            return candidates[-1], None
        # A served model may have changed since the last screen, so other candidates meet a new sample of it.
        tags = {"among": [one.policy.id for one in candidates]} if self.context.provider.is_served(policy) else {}
        screened = self._screen(policy, candidates, held_back, tags)
        start = screened[0].before or 0
        winners = [(one.after, made) for one, made in zip(screened, candidates, strict=True) if one.won]
        rate, best = max(winners, key=lambda pair: pair[0] or 0, default=(None, None))
        if best is None or (best.training.parent != policy.id and (rate or 0) <= start):
            raise NothingToLearn(
                f"No edit did better on the {len(held_back)} held-back train tasks; "
                f"see {self.learner.stages.last_file}. Further --rounds, or another --seed, try other edits."
            )
        return best, held_back_rate(self.context, best.policy, held_back, tags)

    def _screen(
        self, policy: Policy, candidates: Sequence[Candidate], held_back: Sequence[Task], tags: Mapping[str, object]
    ) -> list[Screened]:
        """Attempts come from the store, which makes only those that are owed. The stage is the record of them."""
        collector, plan = self.context.collector, self.context.config.gate.plan(self.context.config.collect)
        policies = {one.id: one for one in (policy, *(candidate.policy for candidate in candidates))}
        settings = {"model": policy.model, "policies": list(policies), "tasks": task_set(held_back), "plan": plan}
        with collector.store.runs.working_on(_SCREEN, settings, collector.progress.note) as run:
            sides = [
                side_by_side(collector, policies[one.training.parent], one.policy, held_back, plan, tags)
                for one in candidates
            ]

            def make(_: Path) -> list[Screened]:
                return [
                    Screened(one.policy.id, one.training.edit, c.before, c.after, c.fixed, c.broken, c.errors)
                    for one, c in zip(candidates, (side.comparison(0.95) for side in sides), strict=True)
                ]

            def valid(screened: list[Screened], _: Path) -> bool:
                return [one.policy for one in screened] == [one.policy.id for one in candidates]

            rows = [(side.runs, [row[1:] for row in side.rows]) for side in sides]
            stage = Stage(_SCREEN, "1", ([one.training.edit for one in candidates], rows), plan)
            screened = self.learner.stages.run(stage, list[Screened], make, valid)
            lost = [one.edit for one in screened if not one.won and not one.errors]
            collector.store.runs.finish(run, {"lost": lost})
        self._lost.extend(lost)
        return screened

    def _lost_before(self, collection: str, policy: Policy) -> list[str]:
        """Before this round first began, so that a repeated round sees the same, and repeats itself."""
        earlier = takewhile(lambda run: run.id != collection, self.context.store.runs.all())
        done = (run for run in earlier if run.kind == _SCREEN and run.status == "done")
        grader, parts = self.context.collector.grader, self.context.store.runs.parts
        screens = (run for run in done if all(part.settings.get("grader") == grader for part in parts(run.id)))
        return [edit for run in screens if run.settings["model"] == policy.model for edit in run.result["lost"]]


def _learner(context: ProjectContext, settings: SkillSettings) -> SkillLearner:
    provider, own, teacher = context.provider, own_skill(context), None
    for fault in own.faults((context.folder / Path(context.config.model.skill or "")).resolve().name) if own else ():
        context.progress.warn(f"The skill departs from the Agent Skills format: {fault}.")
    if settings.teacher and provider.teacher:
        teacher = Asker(provider, provider.policy(provider.teacher), provider.skills.root, settings.max_tokens)
    scorer = Scorer(context.judge, provider.skills.root / "scores.jsonl", context.progress, provider.forecast)
    answers = Answers(context.tasks if context.has_tasks else [])
    return SkillLearner(settings, provider.skills, Stages(provider.cache), scorer, teacher, answers, own)
