"""What `improve` returns and stores, with why nothing was promoted and what to try."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from pydantic import TypeAdapter

from etude.core.policy import Policy
from etude.core.statistics import ENOUGH_GROUPS
from etude.core.tasks import Task
from etude.evaluate.breakdown import Breakdown
from etude.evaluate.comparison import Comparison
from etude.evaluate.gate import Gate, GateResult
from etude.evaluate.tries import GatePower
from etude.improve.ladder import Standings
from etude.improve.search import Found
from etude.methods.method import Round
from etude.project.context import ProjectContext
from etude.store.database import reading_records
from etude.store.runs import Run


@dataclass(frozen=True, slots=True)
class Improvement(Breakdown, Standings):
    """Its breakdown is the candidate's, on test."""

    run: str
    promoted: bool
    baseline: str
    candidate: str | None
    """None when nothing was learned."""
    adapter: str | None
    """The folder of the candidate's adapter."""
    rounds: list[Round]
    gate: GateResult | None
    test: Comparison
    """The baseline against the candidate, promoted or not; against itself when there is none. It decides nothing."""
    advice: list[str]
    """Why nothing was promoted, and what to try."""
    judged: bool
    """Whether the verdicts are a judge's opinion."""
    skill: str | None
    """The folder of the candidate's skill."""

    @classmethod
    def of(
        cls,
        context: ProjectContext,
        gate: Gate,
        run: str,
        baseline: Policy,
        found: Found,
        verdict: GateResult | None,
        tested: Sequence[Task],
        test: Comparison,
    ) -> Self:
        """As long as nothing is promoted."""
        candidate = found.candidate
        return cls(
            run=run,
            promoted=False,
            baseline=baseline.id,
            candidate=candidate.id if candidate else None,
            adapter=context.provider.adapter_folder(candidate) if candidate else None,
            skill=context.provider.skill_folder(candidate) if candidate else None,
            rounds=found.rounds,
            gate=verdict,
            test=test,
            advice=_advise(found, verdict, partial(gate.power, baseline)),
            judged=context.environment.judged,
            **gate.break_down(tested, test.runs).parts,
            **found.standings.as_fields,
        )


@dataclass(frozen=True, slots=True)
class Planned:
    """What `improve` would do."""

    methods: list[str]
    skipped: dict[str, str]
    """The methods that do not apply, each with the reason."""
    minutes: float | None
    """Of a race."""
    tasks: dict[str, int]
    """By split."""
    model_calls: int
    most_model_calls: int
    """With every retry and turn, and a whole pass of each costly method."""
    cost: float | None
    """Of `model_calls`, in US dollars, for the models whose list price is known."""
    work: str
    """All that in words."""


_IMPROVEMENT = TypeAdapter(Improvement)


@reading_records()
def stored_improvement(run: Run) -> Improvement:
    """Of an `improve` or a launch that is done."""
    return _IMPROVEMENT.validate_python(run.result)


def _advise(found: Found, gate: GateResult | None, power: Callable[[int], GatePower]) -> list[str]:
    """`power` gives that of the test with a given number."""
    if gate and gate.decision == "better":
        return [
            "The candidate won, but the current policy changed while it was being made, so it was not promoted. "
            f"Test it against the new one: etude compare current {gate.candidate}"
        ]
    if gate and gate.refusals:
        return [f"The candidate won on dev, but was refused. {refusal.reason}" for refusal in gate.refusals]
    if found.candidate and not gate:
        return ["It was not gated. The same command without --no-gate tests it on dev, and learns nothing again."]
    return [*found.advice, *(_about_gate(gate, power(gate.number), found) if gate else ())]


def _about_gate(gate: GateResult, power: GatePower, found: Found) -> Iterator[str]:
    dev, raced = gate.dev, bool(found.standings.ladder)
    edited = any(one.candidate and one.candidate.training.edit for one in found.rounds)
    gained = dev.scores.after - dev.scores.before if dev.scores else len(dev.fixed) - len(dev.broken)
    if one_sided := dev.errors - dev.both_erred:
        yield (
            f"{one_sided} dev tasks met an error on one side, which counts against the candidate. "
            "Mend the cause and run the same command again."
        )
    if dev.causes_before.get("crash") or dev.causes_after.get("crash"):
        yield "The agent crashed on dev. A crash on one side alone counts against the candidate, so mend the cause."
    if gate.decision == "worse" and raced:
        yield "The winner does worse on dev than the current policy. Add train tasks, or give more --minutes."
    elif gate.decision == "worse" and edited:
        yield "The edit did better on held-back train, and worse on dev. Raise [skill] held_back, or add train tasks."
    elif gate.decision == "worse":
        yield "Training made the model worse on dev. Lower [train] learning_rate or epochs, or add train tasks."
    elif not power.attainable:
        yield f"Dev is too small to prove any gain. {power.unattainable()}"
    elif gained > 0 or power.groups < ENOUGH_GROUPS:
        yield f"Dev is too small to prove a gain of this size. {power.sentence()} Add tasks from new groups."
    else:
        further = "give more --minutes" if raced else "try --rounds 3"
        yield f"The candidate did no better on dev. Add train tasks like those in dev, or {further}."
