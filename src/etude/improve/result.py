"""What `improve` returns and stores, with why nothing was promoted and what to try."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from pydantic import TypeAdapter

from etude.core.policy import Policy
from etude.core.statistics import ENOUGH_GROUPS
from etude.core.words import percent
from etude.evaluate.breakdown import Breakdown
from etude.evaluate.comparison import Comparison
from etude.evaluate.gate import Gate, GateResult
from etude.evaluate.tries import GatePower
from etude.methods.method import Round
from etude.project.context import ProjectContext
from etude.store.database import reading_records
from etude.store.runs import Run

_FEW_SOLVED = 0.2
_NEARLY_ALL = 0.95
_MANY_CUT_OFF = 0.25


@dataclass(frozen=True, slots=True)
class Improvement(Breakdown):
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
        candidate: Policy | None,
        rounds: list[Round],
        verdict: GateResult | None,
        test: Comparison,
    ) -> Self:
        """As long as nothing is promoted."""
        return cls(
            run=run,
            promoted=False,
            baseline=baseline.id,
            candidate=candidate.id if candidate else None,
            adapter=context.provider.adapter_folder(candidate) if candidate else None,
            skill=context.provider.skill_folder(candidate) if candidate else None,
            rounds=rounds,
            gate=verdict,
            test=test,
            advice=_advise(rounds, verdict, partial(gate.power, baseline)),
            judged=context.environment.judged,
            **gate.break_down(context.split("test", required=False), test.runs).parts,
        )


_IMPROVEMENT = TypeAdapter(Improvement)


@reading_records()
def stored_improvement(run: Run) -> Improvement:
    """Of an `improve` or a launch that is done."""
    return _IMPROVEMENT.validate_python(run.result)


def _advise(rounds: Sequence[Round], gate: GateResult | None, power: Callable[[int], GatePower]) -> list[str]:
    """`power` gives that of the test with a given number."""
    if gate and gate.decision == "better":
        return [
            "The candidate won, but the current policy changed while it was being made, so it was not promoted. "
            f"Test it against the new one: etude compare current {gate.candidate}"
        ]
    if gate and gate.refusals:
        return [f"The candidate won on dev, but was refused. {refusal.reason}" for refusal in gate.refusals]
    edited = any(one.candidate and one.candidate.training.edit for one in rounds)
    return [*_about_attempts(rounds[0]), *(_about_gate(gate, power(gate.number), edited) if gate else ())]


def _about_attempts(first: Round) -> Iterator[str]:
    collection = first.collection
    graded = collection.passed + collection.failed
    if first.why_not:
        yield first.why_not
    if not collection.attempts:  # the method samples nothing
        return
    if (cut_off := collection.causes.get("cut_off", 0)) >= _MANY_CUT_OFF * graded:
        yield (
            f"Replies were cut off: {cut_off} of {graded}. "
            "Raise [collect] max_tokens, or ask for shorter replies in [tasks] system."
        )
    if first.solved + first.repaired < _FEW_SOLVED * collection.tasks:
        yield (
            f"Too few passes: {first.solved} of {collection.tasks} train tasks were ever solved. Read some failures "
            f"with `etude runs show {collection.run}`; then raise [collect] k or retries, say more exactly in "
            "[tasks] system what a reply should look like, or start from a stronger model. With SFT or a skill, "
            "--repair reference or --repair teacher learns from solutions to the tasks that stay unsolved."
        )
    if first.sampled and first.sampled.value >= _NEARLY_ALL:
        yield (
            f"{'All' if not collection.failed else 'Nearly all'} attempts pass already "
            f"({percent(first.sampled.value)}), so there is little to learn. "
            "Add harder tasks, or check that the grader is strict enough."
        )


def _about_gate(gate: GateResult, power: GatePower, edited: bool) -> Iterator[str]:
    dev = gate.dev
    gained = dev.scores.after - dev.scores.before if dev.scores else len(dev.fixed) - len(dev.broken)
    if one_sided := dev.errors - dev.both_erred:
        yield (
            f"{one_sided} dev tasks met an error on one side, which counts against the candidate. "
            "Mend the cause and run the same command again."
        )
    if dev.causes_before.get("crash") or dev.causes_after.get("crash"):
        yield "The agent crashed on dev. A crash on one side alone counts against the candidate, so mend the cause."
    if gate.decision == "worse" and edited:
        yield "The edit did better on held-back train, and worse on dev. Raise [skill] held_back, or add train tasks."
    elif gate.decision == "worse":
        yield "Training made the model worse on dev. Lower [train] learning_rate or epochs, or add train tasks."
    elif not power.attainable:
        yield f"Dev is too small to prove any gain. {power.unattainable()}"
    elif gained > 0 or power.groups < ENOUGH_GROUPS:
        yield f"Dev is too small to prove a gain of this size. {power.sentence()} Add tasks from new groups."
    else:
        yield "The candidate did no better on dev. Add train tasks like those in dev, or try --rounds 3."
