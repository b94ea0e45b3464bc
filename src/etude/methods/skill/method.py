"""Rounds that edit a skill. Each candidate is screened on held-back train tasks, and edits that lose are remembered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from etude.collect.collector import task_set
from etude.core.attempts import Attempt
from etude.core.hashing import derive_seed
from etude.core.policy import Candidate, NothingToLearn, Policy, TrainSplit
from etude.core.statistics import Rate
from etude.core.tasks import Task, hold_back
from etude.evaluate.comparison import side_by_side
from etude.evaluate.served import is_served
from etude.files.cache import Stage
from etude.methods.method import Round, Rounds, learn
from etude.methods.skill.stages import Stages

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


@dataclass(frozen=True)
class SkillRounds(Rounds):
    stages: Stages
    held_back: float
    conversations: Sequence[Attempt]
    """Imported ones, to learn from as well."""
    start: Policy | None
    """What the first round edits, if not the policy to beat."""
    _lost: list[str] = field(default_factory=list, init=False)

    def baseline(self, current: Policy) -> Policy:
        return current

    def play(self, policy: Policy, train: Sequence[Task], seed: int) -> list[Round]:
        """A round without a winner is no reason to stop: the next proposes other edits."""
        (tasks, held), policy, rounds = hold_back(train, self.held_back), self.start or policy, []
        for number in range(1, self.count + 1):
            rounds.append(self._play(number, policy, tasks, held, seed if number == 1 else derive_seed(seed, number)))
            policy = winner.policy if (winner := rounds[-1].candidate) else policy
        return rounds

    def _learn(
        self, policy: Policy, train: TrainSplit, held: Sequence[Task], collection: str
    ) -> tuple[Rate | None, Candidate]:
        lost = list(dict.fromkeys([*self._lost_before(collection, policy), *self._lost]))
        train = replace(train, attempts=[*train.attempts, *self.conversations], lost=lost)
        candidates = learn(self.collector, self.learner, policy, train)
        if not held:
            return None, candidates[-1]
        # A served model may have changed since the last screen, so other candidates meet a new sample of it.
        tags = {"among": [one.policy.id for one in candidates]} if is_served(self.collector.provider, policy) else {}
        screened = self._screen(policy, candidates, held, tags)
        start = screened[0].before or 0
        winners = [(one.after, made) for one, made in zip(screened, candidates, strict=True) if one.won]
        rate, best = max(winners, key=lambda pair: pair[0] or 0, default=(None, None))
        if best is None or (best.training.parent != policy.id and (rate or 0) <= start):
            raise NothingToLearn(
                f"No edit did better on the {len(held)} held-back train tasks; see {self.stages.last_file}. "
                "Further --rounds, or another --seed, try other edits."
            )
        return self._rate(best.policy, held, tags), best

    def _screen(
        self, policy: Policy, candidates: Sequence[Candidate], held: Sequence[Task], tags: Mapping[str, object]
    ) -> list[Screened]:
        """Attempts come from the store, which makes only those that are owed. The stage is the record of them."""
        collector, plan = self.collector, self.held_back_plan
        policies = {one.id: one for one in (policy, *(candidate.policy for candidate in candidates))}
        settings = {"model": policy.model, "policies": list(policies), "tasks": task_set(held), "plan": plan}
        with collector.store.runs.working_on(_SCREEN, settings, collector.progress.note) as run:
            sides = [
                side_by_side(collector, policies[one.training.parent], one.policy, held, plan, tags)
                for one in candidates
            ]

            def make(_: Path) -> list[Screened]:
                return [
                    Screened(one.policy.id, one.training.edit, c.before, c.after, c.fixed, c.broken, c.errors)
                    for one, c in zip(candidates, (side.comparison(0.95) for side in sides), strict=True)
                ]

            def valid(screened: list[Screened], _: Path) -> bool:
                return [one.policy for one in screened] == [one.policy.id for one in candidates]

            marks = [(side.runs, [row[1:] for row in side.rows]) for side in sides]
            stage = Stage(_SCREEN, "1", ([one.training.edit for one in candidates], marks), plan)
            screened = self.stages.run(stage, list[Screened], make, valid)
            lost = [one.edit for one in screened if not one.won and not one.errors]
            collector.store.runs.finish(run, {"lost": lost})
        self._lost.extend(lost)
        return screened

    def _lost_before(self, collection: str, policy: Policy) -> list[str]:
        """Before this round first began, so that a repeated round sees the same, and repeats itself."""
        earlier = takewhile(lambda run: run.id != collection, self.collector.store.runs.all())
        done = (run for run in earlier if run.kind == _SCREEN and run.status == "done")
        grader, parts = self.collector.grader, self.collector.store.runs.parts
        screens = (run for run in done if all(part.settings.get("grader") == grader for part in parts(run.id)))
        return [edit for run in screens if run.settings["model"] == policy.model for edit in run.result["lost"]]
