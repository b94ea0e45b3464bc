"""The gate: a paired test on dev, stricter with each candidate that a baseline faces, and what a win must also show."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal, Self

from etude.collect.collector import Collector
from etude.collect.forecast import chains, evaluation_step
from etude.core.environment import Environment
from etude.core.policy import Policy
from etude.core.statistics import ENOUGH_GROUPS, Decision, decide, gain_p, loss_p
from etude.core.tasks import Task, task_set
from etude.core.words import percent, some
from etude.envs.builtin import BuiltIn
from etude.evaluate.breakdown import Breakdown, break_down
from etude.evaluate.comparison import Comparison, SideBySide, side_by_side, value
from etude.evaluate.floor import answers_of, floors
from etude.evaluate.judges import require_sound_judge
from etude.evaluate.room import sample_with_room, with_limit
from etude.evaluate.served import OCCASION
from etude.evaluate.tries import ALPHA, GatePower, Tries, level
from etude.judge.judge import Judge
from etude.models.spending import Step
from etude.project.config import Metric
from etude.project.context import ProjectContext
from etude.project.splits import by_file
from etude.rollout.settings import Plan
from etude.store.policies import Trial

Requirement = Literal["better", "not-worse"]


@dataclass(frozen=True, slots=True)
class Refusal:
    """An objection to a candidate that has won on dev."""

    check: Literal["commonest", "recall", "guard"]
    reason: str


@dataclass(frozen=True, slots=True)
class Loss:
    """Of a student with a fallback against its teacher, over all requests."""

    max_loss: float
    value: float
    bound: float
    """The upper one, at the test's level."""
    handled: float
    paired: bool
    """Whether it is a fall in pass rate, and not disagreement."""

    def sentence(self) -> str:
        what = "The fall in pass rate" if self.paired else "Disagreement with the teacher"
        value, bound, allowed = map(percent, (self.value, self.bound, self.max_loss))
        return f"{what} is {value} on dev, and at most {bound} by the test, where {allowed} is allowed."


@dataclass(frozen=True, slots=True)
class GateResult(Breakdown):
    """Its breakdown is the candidate's, on dev."""

    baseline: str
    candidate: str
    decision: Decision
    p_value: float
    """One-sided: that of a loss where the decision is `worse` or `number` is 0, and otherwise that of a gain."""
    alpha: float
    number: int
    """How many tests this baseline has faced on this dev set, this one included. 0 if only a loss was looked for."""
    dev: Comparison
    judged: bool = False
    """Whether the verdicts are a judge's opinion."""
    metric: Metric = "pass"
    max_tokens: int | None = None
    """The limit of both sides, where the baseline needed more than `[collect]` gives."""
    guards: dict[str, Comparison] = field(default_factory=dict)
    """By file. Only a candidate that wins on dev is tried on them."""
    refusals: list[Refusal] = field(default_factory=list)
    """Why a win on dev is not `better`."""
    require: Requirement | None = None
    met: bool | None = None
    """Whether what `compare` was told to require holds."""
    loss: Loss | None = None
    """Where the question was that of `distill`. `p_value` is then that of so little loss."""


@dataclass(frozen=True)
class Gate:
    """An `occasion` names the command's run. What a served policy did on another is never reused."""

    collector: Collector
    dev: Sequence[Task]
    plan: Plan
    metric: Metric = "pass"
    train: Sequence[Task] = ()
    """For its commonest answer."""
    guards: Mapping[str, Sequence[Task]] = field(default_factory=dict)
    tests_floor: bool = False
    """Whether a lead over the commonest answer must be significant too, as that of a head or examples always must.
    Otherwise a random label in the right form would beat a model that names none."""

    @classmethod
    def of(cls, context: ProjectContext, seed: int = 0) -> Self:
        settings, train = context.config.gate, context.split("train", required=False)
        plan, guards = settings.plan(context.config.collect, seed), by_file(context.config, context.guards)
        return cls(context.collector, context.split("dev"), plan, settings.metric, train, guards)

    @property
    def identity(self) -> dict[str, object]:
        """For the settings of a run. What is at its default is left out."""
        guards = {name: task_set(tasks) for name, tasks in self.guards.items()}
        rare = {"guards": guards, "metric": self.metric if self.metric != "pass" else None}
        return {"gate": self.plan} | {name: setting for name, setting in rare.items() if setting}

    def power(self, baseline: Policy, number: int | None = None) -> GatePower:
        """Of the test with that number, or else of the next one."""
        tries = Tries(self.collector, baseline, self.dev)
        return GatePower.of(self.dev, number or tries.next_number(), tries.open_groups())

    def announce(self, baseline: Policy) -> None:
        """Tell the user, before any work, what the next test against `baseline` could detect."""
        self._require_sound_judge()
        power, progress = self.power(baseline), self.collector.progress
        progress.note(power.sentence())
        if not power.attainable:
            progress.warn(power.unattainable())
        if power.groups < ENOUGH_GROUPS:
            progress.warn(
                f"Dev has fewer than {ENOUGH_GROUPS} groups, so a real gain may go unproven. Add more groups."
            )

    def estimate(self, baseline: Policy, test: Sequence[Task]) -> Iterator[Step]:
        """The model calls of `test` and `report` for a new candidate. Only one that wins is tried on the guards."""

        def both_sides(purpose: str, tasks: Sequence[Task]) -> list[Step]:
            before = evaluation_step(self.collector, purpose, baseline, tasks, self.plan)
            return [before, replace(before, made={})]

        yield from both_sides("gate", self.dev)
        for tasks in self.guards.values():
            yield replace(chains(self.collector, "guards", baseline, tasks, self.plan, 0), possible=2 * len(tasks))
        if test:
            yield from both_sides("test", test)

    def test(self, baseline: Policy, candidate: Policy, occasion: str) -> GateResult:
        """Asking again about the same two runs repeats the answer; it does not count as another test."""
        self._require_sound_judge()
        # A level stricter than its own, so that room is still of no account if this pair is tested once more.
        alpha = level(Tries(self.collector, baseline, self.dev).first_number(candidate) + 1)
        tags: dict[str, object] = {OCCASION: occasion}
        dev, room = sample_with_room(self.collector, baseline, candidate, self.dev, self.plan, tags, alpha)
        result, metric, plan = self._decide(baseline, candidate, dev, room), self.metric, with_limit(self.plan, room)
        if result.decision == "better":
            checks = [
                self._beats_floors(dev, result.alpha if self.tests_floor or candidate.learned else 1),
                _keeps_recall(self.collector.environment, dev, metric),
            ]
            guards = {}
            for name, tasks in self.guards.items():
                tags = {OCCASION: occasion, "file": name}
                guard, _ = sample_with_room(self.collector, baseline, candidate, tasks, plan, tags)
                guards[name] = guard.comparison(0.95, metric)
                checks.append(holds_guard(name, guard, metric))
            result = replace(result, guards=guards, refusals=[refusal for refusal in checks if refusal])
        return self.record(baseline, candidate, replace(result, **self.break_down(self.dev, dev.runs).parts))

    def record(self, baseline: Policy, candidate: Policy, found: GateResult) -> GateResult:
        """Settle a result from its stored attempts, at the level that the tests in this store have left by now."""
        store = self.collector.store
        dev = SideBySide.stored(store, found.dev.runs, self.dev)
        with store.transaction():
            result = self._decide(baseline, candidate, dev, found.max_tokens, found.number)
            refused = result.decision == "better" and found.refusals
            decision: Decision = "not enough evidence" if refused else result.decision
            result = replace(result, decision=decision, guards=found.guards, refusals=found.refusals, **found.parts)
            store.gates.record(self._trial(baseline, candidate, dev), result.number, decision, result)
        return result

    def look_for_loss(self, baseline: Policy, candidate: Policy, occasion: str) -> GateResult:
        """It can prove nothing, so it is never `better`, and is neither counted nor recorded."""
        dev, room = sample_with_room(self.collector, baseline, candidate, self.dev, self.plan, {OCCASION: occasion})
        p_value = loss_p(dev.paired(self.metric))
        decision: Decision = "worse" if p_value <= ALPHA else "not enough evidence"
        sides, judged = dev.comparison(1 - 2 * ALPHA, self.metric), self.collector.environment.judged
        result = GateResult(baseline.id, candidate.id, decision, p_value, ALPHA, 0, sides, judged, self.metric, room)
        return replace(result, **self.break_down(self.dev, dev.runs).parts)

    def report(
        self, before: Policy, after: Policy, tasks: Sequence[Task], occasion: str, room: int | None
    ) -> Comparison:
        """On other tasks, sampled as on dev. It decides nothing."""
        sides = side_by_side(self.collector, before, after, tasks, with_limit(self.plan, room), {OCCASION: occasion})
        return sides.comparison(0.95, self.metric)

    def break_down(self, tasks: Sequence[Task], runs: Sequence[str]) -> Breakdown:
        """Of the second run, beside the first."""
        return break_down(self.collector, tasks, runs[1], runs[0]) if runs else Breakdown()

    def _require_sound_judge(self) -> None:
        if (environment := self.collector.environment).judged and isinstance(environment.judge, Judge):
            require_sound_judge(self.collector.store, environment.judge)

    def _decide(
        self, baseline: Policy, candidate: Policy, dev: SideBySide, room: int | None, least: int = 1
    ) -> GateResult:
        tries, judged = Tries(self.collector, baseline, self.dev), self.collector.environment.judged
        number = max(least, tries.number(self._trial(baseline, candidate, dev), self.metric))
        evidence = decide(dev.paired(self.metric), alpha := level(number))
        sides = dev.comparison(1 - 2 * alpha, self.metric)  # each end of the interval is a one-sided test at alpha
        test = (evidence.decision, evidence.p_value, alpha, number)
        return GateResult(baseline.id, candidate.id, *test, sides, judged, self.metric, room)

    def _beats_floors(self, dev: SideBySide, alpha: float) -> Refusal | None:
        graded = [(task, two) for task, one, two in dev.rows if {one.outcome, two.outcome} != {"error"}]
        tasks, own = [task for task, _ in graded], [value(two, self.metric) or 0 for _, two in graded]
        for floor in floors(self.collector.environment, self.train, tasks, self.metric):
            leads = [(task.group, one - other) for task, one, other in zip(tasks, own, floor.scores, strict=True)]
            ahead = fmean(own) > fmean(floor.scores) + 1e-9
            if not ahead or gain_p(leads) > alpha:
                return Refusal(
                    "commonest",
                    f"It scores {percent(fmean(own))} on dev, and {floor.policy} scores {percent(fmean(floor.scores))}"
                    f"{', a lead that may be luck' * ahead}. {floor.remedy}, or start from a stronger model.",
                )
        return None

    def _trial(self, baseline: Policy, candidate: Policy, dev: SideBySide) -> Trial:
        return Trial(baseline.id, candidate.id, task_set(self.dev), *dev.runs)


def _keeps_recall(environment: Environment, dev: SideBySide, metric: Metric) -> Refusal | None:
    """Each distinct reference is a label, unless the environment has its own. The labels weigh alike."""
    rows = [
        (label, pair)
        for (task, _, _), pair in zip(dev.rows, dev.paired(metric), strict=True)
        if (label := _label(environment, task)) and (pair.before, pair.after) != (None, None)
    ]
    sizes = Counter(label for label, _ in rows)
    falls = [(pair.group, -pair.least_gain / sizes[label]) for label, pair in rows]
    if (p_value := gain_p(falls)) > ALPHA:
        return None
    lost = 100 * sum(fall for _, fall in falls) / len(sizes)
    return Refusal(
        "recall",
        f"Mean recall over the {len(sizes)} labels fell by {lost:.1f} points (p = {p_value:.2g}): it "
        "gains on common labels and loses on rare ones. Add train tasks with the rare labels.",
    )


def holds_guard(name: str, guard: SideBySide, metric: Metric) -> Refusal | None:
    gains = [(task.id, pair.least_gain) for (task, _, _), pair in zip(guard.rows, guard.paired(metric), strict=True)]
    broken, fixed = [task_id for task_id, gain in gains if gain < 0], sum(gain > 0 for _, gain in gains)
    if len(broken) <= fixed:
        return None
    unknown = sum(None in (pair.before, pair.after) and pair.least_gain < 0 for pair in guard.paired(metric))
    advice = f"{unknown} of those met an error or a crash: mend that, and run the same command again" * bool(unknown)
    return Refusal(
        "guard",
        f"In the guard {name} it broke {len(broken)} tasks ({some(broken)}) and fixed {fixed}. "
        f"{advice or 'Add train tasks like those'}.",
    )


def _label(environment: Environment, task: Task) -> frozenset[str]:
    return frozenset(environment.labels(task) if isinstance(environment, BuiltIn) else ()) or answers_of(task)
