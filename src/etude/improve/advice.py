"""Why nothing was promoted, and what to try."""

from collections.abc import Callable, Iterator, Sequence

from etude.core.statistics import ENOUGH_GROUPS
from etude.evaluate.gate import GateResult
from etude.evaluate.tries import GatePower
from etude.methods.method import Round

_FEW_SOLVED = 0.2
_NEARLY_ALL = 0.95
_MANY_CUT_OFF = 0.25


def advise(rounds: Sequence[Round], gate: GateResult | None, reach: Callable[[int], GatePower]) -> list[str]:
    """`reach` is that of the test with a given number."""
    if gate and gate.decision == "better":
        return [
            "The candidate won, but the current policy changed while it was being made, so it was not promoted. "
            f"Test it against the new one: etude compare current {gate.candidate}"
        ]
    if gate and gate.refusals:
        return [f"The candidate won on dev, but was refused. {refusal.reason}" for refusal in gate.refusals]
    edited = any(one.candidate and one.candidate.training.edit for one in rounds)
    return [*_about_attempts(rounds[0]), *(_about_gate(gate, reach(gate.number), edited) if gate else ())]


def _about_attempts(first: Round) -> Iterator[str]:
    collection = first.collection
    graded = collection.passed + collection.failed
    if first.why_not:
        yield first.why_not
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
    if collection.passed >= _NEARLY_ALL * graded:
        yield (
            f"{'All' if not collection.failed else 'Nearly all'} attempts pass already ({collection.passed} of "
            f"{graded}), so there is little to learn. Add harder tasks, or check that the grader is strict enough."
        )


def _about_gate(gate: GateResult, reach: GatePower, edited: bool) -> Iterator[str]:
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
    elif not reach.attainable:
        yield f"Dev is too small to prove any gain. {reach.unattainable()}"
    elif gained > 0 or reach.groups < ENOUGH_GROUPS:
        yield f"Dev is too small to prove a gain of this size. {reach.sentence()} Add tasks from new groups."
    else:
        yield "The candidate did no better on dev. Add train tasks like those in dev, or try --rounds 3."
