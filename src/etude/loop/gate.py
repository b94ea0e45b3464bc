"""The gate: a paired test on dev, which gets stricter with each candidate that the same baseline faces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from etude.core.paired import Decision, decide, loss_p
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.loop.breakdown import Breakdown, break_down
from etude.loop.collection import Collector, task_set
from etude.loop.comparison import Comparison, SideBySide, side_by_side
from etude.loop.reach import Reach
from etude.loop.refusals import Refusal, beats_commonest, beats_declining, holds_guard, keeps_recall
from etude.loop.room import sample_with_room, with_limit
from etude.loop.served import OCCASION
from etude.loop.settings import Metric
from etude.loop.tries import ALPHA, Tries, level
from etude.rollout.settings import Plan
from etude.store.gates import Trial

ENOUGH_GROUPS = 15

Requirement = Literal["better", "not-worse"]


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

    @property
    def identity(self) -> dict[str, object]:
        """For the settings of a run. What is at its default is left out."""
        guards = {name: task_set(tasks) for name, tasks in self.guards.items()}
        rare = {"guards": guards, "metric": self.metric if self.metric != "pass" else None}
        return {"gate": self.plan} | {name: setting for name, setting in rare.items() if setting}

    def reach(self, baseline: Policy, number: int | None = None) -> Reach:
        """Of the test with that number, or else of the next one."""
        tries = Tries(self.collector, baseline, self.dev)
        return Reach.of(self.dev, number or tries.next_number(), tries.open_groups())

    def announce(self, baseline: Policy) -> None:
        """Tell the user, before any work, what the next test against `baseline` could detect."""
        reach, progress = self.reach(baseline), self.collector.progress
        progress.note(reach.sentence())
        if not reach.attainable:
            progress.warn(reach.unattainable())
        if reach.groups < ENOUGH_GROUPS:
            progress.warn(
                f"Dev has fewer than {ENOUGH_GROUPS} groups, so a real gain may go unproven. Add more groups."
            )

    def test(self, baseline: Policy, candidate: Policy, occasion: str) -> GateResult:
        """Asking again about the same two runs repeats the answer; it does not count as another test."""
        dev, room = sample_with_room(self.collector, baseline, candidate, self.dev, self.plan, {OCCASION: occasion})
        result, metric, plan = self._decide(baseline, candidate, dev, room), self.metric, with_limit(self.plan, room)
        if result.decision == "better":
            environment = self.collector.environment
            floor = beats_declining(environment, dev, metric) or beats_commonest(environment, self.train, dev, metric)
            checks = [floor, keeps_recall(environment, dev, metric)]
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

    def _decide(
        self, baseline: Policy, candidate: Policy, dev: SideBySide, room: int | None, least: int = 1
    ) -> GateResult:
        tries, judged = Tries(self.collector, baseline, self.dev), self.collector.environment.judged
        number = max(least, tries.number(self._trial(baseline, candidate, dev), self.metric))
        evidence = decide(dev.paired(self.metric), alpha := level(number))
        sides = dev.comparison(1 - 2 * alpha, self.metric)  # each end of the interval is a one-sided test at alpha
        test = (evidence.decision, evidence.p_value, alpha, number)
        return GateResult(baseline.id, candidate.id, *test, sides, judged, self.metric, room)

    def _trial(self, baseline: Policy, candidate: Policy, dev: SideBySide) -> Trial:
        return Trial(baseline.id, candidate.id, task_set(self.dev), *dev.runs)
