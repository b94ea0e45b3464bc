"""The results of the main job's commands, as lines for a person."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from etude.cli.output import command, conversation, table
from etude.core.words import OPINION, confusions, counts, decided, left_out, percent, points, room, some, training

if TYPE_CHECKING:
    from etude.collect.collector import Collection
    from etude.evaluate.breakdown import Breakdown
    from etude.evaluate.comparison import Comparison
    from etude.evaluate.evaluation import Evaluation, Graded
    from etude.evaluate.gate import GateResult
    from etude.improve.distill.result import Distilled
    from etude.improve.ladder import Standings
    from etude.improve.result import Improvement, Planned
    from etude.methods.train import Trained
    from etude.scaffold.init import Started

_WEAKEST = 12
_BAR = 40


def improvement(result: Improvement) -> Iterator[str]:
    yield from _ladder(result)
    if result.candidate is None:
        yield "\nNothing was learned."
    else:
        won = f", from {result.method}," if result.ladder else ""
        yield f"\nPolicy {result.candidate}{won} was {'promoted' if result.promoted else 'not promoted'}."
    for number, played in enumerate(() if result.ladder else result.rounds, start=1):
        made, held = played.collection, played.held_back
        yield (
            f"Round {number}: {made.passed} of {made.passed + made.failed} attempts passed, solving {played.solved} of "
            f"{made.tasks} tasks"
            + (f"; {played.repaired} more repaired" if played.repaired else "")
            + (f"; {made.errors} errors" if made.errors else "")
            + (f"; {training(played.candidate.training)}" if played.candidate else "")
            + (f"; {percent(held.value)} on held-back train{left_out(held.left_out)}" if held else "")
        )
    if result.gate:
        yield from _gate(result.gate)
        yield f"Dev:  {_change(result.gate.dev)}"
        yield from _remarks(result.gate.dev)
        yield from _guards(result.gate)
        yield from _comparison("Test", result.test) if result.test.runs else ["Test: no tasks."]
        if result.gate.dev.broken:
            yield f"Broken on dev: {some(result.gate.dev.broken)}"
        folders = {"Adapter": result.adapter, "Skill": result.skill}
        yield from (f"{name}: {path}" for name, path in folders.items() if path)
    elif result.test.n:
        test = result.test
        tasks = f"{test.n} tasks{left_out(test.errors)}"
        yield f"Test: {percent(test.before)} of {tasks}; failures: {counts(test.causes_before)}"
    if result.gate and not result.test.n:
        yield from _breakdown(result.gate, " on dev")
    yield from _breakdown(result, " on test")
    if result.judged:
        yield OPINION
    yield from result.advice


def step_after(result: Improvement) -> str:
    if result.promoted:
        further = "`predict FILE --out FILE`" if result.ladder else "`improve` with another --seed to go further"
        return f"{further}, or `policy rollback` to undo"
    if result.ladder or not result.rounds:
        return "`view` to see what failed"
    return f"`runs show {result.rounds[0].collection.run} --outcome fail`"


def distilled(result: Distilled) -> Iterator[str]:
    yield from _ladder(result)
    if result.tradeoff:
        shown = [*result.tradeoff[:-1][::4], result.tradeoff[-1]]
        bars = [(percent(one.handled), percent(one.agreement), "#" * round(_BAR * (one.handled or 0))) for one in shown]
        yield ""
        yield from table((f"handled on {'test' if result.test.n else 'dev'}", result.measure, ""), bars)
    if result.gate and result.gate.loss:
        fate = "promoted" if result.promoted else "not promoted"
        yield f"\nPolicy {result.candidate}, from {result.method} with a fallback on {result.teacher}, was {fate}."
        yield from _gate(result.gate)
        yield result.gate.loss.sentence()
        yield from _guards(result.gate)
    else:
        yield "\nNothing was promoted."
    yield from result.findings()
    if result.gate and result.gate.judged:
        yield OPINION
    yield f"Calls to the teacher: {result.teacher_calls:,}"
    yield from result.advice


def planned(plan: Planned) -> Iterator[str]:
    what = f"Race {', '.join(plan.methods)} for at most {plan.minutes:g} minutes" if plan.minutes else plan.methods[0]
    yield f"Plan: {what}. Tasks: {counts(plan.tasks)}."
    yield from (f"Not {name}, as {reason}." for name, reason in plan.skipped.items())
    yield plan.work
    yield "Nothing was called."


def compared(result: GateResult) -> Iterator[str]:
    yield f"Policy {result.candidate} against {result.baseline}"
    yield from _gate(result)
    yield from _comparison("Dev", result.dev)
    yield from _breakdown(result, " on dev")
    yield from _guards(result)
    yield from (f"Refused. {refusal.reason}" for refusal in result.refusals)
    if result.judged:
        yield OPINION
    if result.require:
        yield f"Required: {result.require}. {'Met' if result.met else 'NOT MET'}."


def started(result: Started, folder: Path, offer: str | None) -> Iterator[str]:
    yield f"Wrote {', '.join(result.files)} in {result.folder}, for {result.tasks} tasks."
    yield from result.notes
    yield "\nThe first prompt:"
    yield from conversation(result.preview)
    if offer:
        yield f"\nFor {offer}: {command(folder, 'init --agent-skill')}"
    yield ""


def collection(result: Collection) -> Iterator[str]:
    yield (
        f"Run {result.run}: {result.attempts} attempts on {result.tasks} tasks; "
        f"{result.passed} passed, {result.failed} failed, {result.errors} errors."
    )
    if result.failed:
        yield f"Failures: {counts(result.causes)}"
    if result.errors:
        yield f"The same command tries the errors again. The first: {result.first_error}"


def graded(results: Sequence[Graded]) -> Iterator[str]:
    scored = any(one.score is not None for one in results)

    def row(one: Graded) -> tuple[str, ...]:
        score = ["" if one.score is None else f"{one.score:.3g}"] * scored
        return one.task_id, one.outcome, *score, one.cause or "", " ".join(one.feedback.split())

    yield from table(("task", "outcome", *["score"] * scored, "cause", "feedback"), map(row, results))
    yield counts(Counter(one.outcome for one in results))


def trained(result: Trained) -> Iterator[str]:
    yield f"Candidate {result.candidate}: {training(result.training)}"
    yield f"Adapter: {result.adapter}"


def evaluation(result: Evaluation) -> Iterator[str]:
    yield f"Policy {result.policy} on {result.tasks} tasks at temperature {result.temperature:g} (run {result.run})"
    for name, rate in (*((f"pass@{k}", rate) for k, rate in result.pass_at.items()), ("Mean score", result.score)):
        if rate:
            (low, high), tasks = map(percent, rate.interval), f"{rate.n} tasks{left_out(rate.left_out)}"
            yield f"{name}: {percent(rate.value)} (95% interval {low} to {high}; {tasks})"
    yield f"Failures: {counts(result.causes)}" + (f". Left out: {result.errors} errors" if result.errors else "")
    yield from _breakdown(result)
    if result.judged:
        yield OPINION
    if result.fail_under is not None:
        yield f"Required: pass@1 of at least {percent(result.fail_under)}. {'Met' if result.met else 'NOT MET'}."


def _ladder(result: Standings) -> Iterator[str]:
    from etude.improve.ladder import HEADINGS

    if not result.ladder:
        return
    yield ""
    yield from table(("", *HEADINGS), (("*" * (rung.method == result.method), *rung.cells) for rung in result.rungs))
    if result.curve:
        bars = [(f"{one.rows:,}", percent(one.rate.value), "#" * round(_BAR * one.rate.value)) for one in result.curve]
        yield ""
        yield from table(("train rows", str(result.method), ""), bars)
    yield from result.remarks()


def _breakdown(result: Breakdown, where: str = "") -> Iterator[str]:
    """Of many labels or fields, the weakest. A rate is `before -> after` where there is a baseline."""

    def change(before: float | None, after: float | None) -> str:
        return percent(after) if before is None else f"{percent(before)} -> {percent(after)}"

    labels = sorted(result.labels, key=lambda one: (one.recall is None, one.recall, -one.n))
    fields = sorted(result.fields, key=lambda one: (one.rate, -one.n))
    if rows := [
        (one.label, str(one.n), percent(one.precision), change(one.recall_before, one.recall)) for one in labels
    ]:
        yield from table((f"label{where}", "tasks", "precision", "recall"), rows[:_WEAKEST])
    elif rows := [(one.field, str(one.n), change(one.rate_before, one.rate), "") for one in fields]:
        yield from table((f"field{where}", "tasks", "right", ""), rows[:_WEAKEST])
    if len(rows) > _WEAKEST:
        yield f"and {len(rows) - _WEAKEST} that do better; --json has them all"
    if result.confusions:
        yield f"Commonest confusions: {confusions(result.confusions[:5])}"


def _gate(result: GateResult) -> Iterator[str]:
    nth = f", as test {result.number} against this baseline" if result.number > 1 else ""
    title = "Gate, on scores" if result.metric == "score" else "Gate"
    if result.number or result.decision == "worse":
        yield f"{title}: {decided(result.decision, result.p_value, result.alpha, bool(result.refusals), nth)}"
    else:
        yield f"{title}: no significant loss (p = {result.p_value:.2g}). That proves nothing, and counts as no test."
    if result.max_tokens:
        yield room(result.max_tokens)


def _guards(result: GateResult) -> Iterator[str]:
    for name, sides in result.guards.items():
        changes = f"{len(sides.fixed)} fixed and {len(sides.broken)} broken"
        yield f"Guard {name}: {changes} of {sides.n}{left_out(sides.errors)}"


def _change(sides: Comparison) -> str:
    if sides.before is None or sides.after is None:
        return f"no task was graded for both policies: {sides.errors} met an error"
    low, high = map(points, sides.interval)
    return (
        f"{percent(sides.before)} -> {percent(sides.after)} on {sides.n} tasks, {points(sides.after - sides.before)} "
        f"points ({100 * sides.confidence:.3g}% interval {low} to {high})"
        + (f"; {sides.errors} more met an error" if sides.errors else "")
        + (f", {sides.both_erred} on both sides" if sides.both_erred else "")
    )


def _remarks(sides: Comparison) -> Iterator[str]:
    if scores := sides.scores:
        low, high = map(points, scores.interval)
        yield (
            f"  Mean score: {percent(scores.before)} -> {percent(scores.after)}, "
            f"{points(scores.after - scores.before)} points (interval {low} to {high})"
        )
    if said := sides.about_form():
        yield f"  {said}"


def _comparison(title: str, sides: Comparison) -> Iterator[str]:
    yield f"{title}: {_change(sides)}"
    yield from _remarks(sides)
    yield f"  Fixed:  {len(sides.fixed)}" + (f" (had failed as: {counts(sides.fixed_from)})" if sides.fixed else "")
    yield f"  Broken: {len(sides.broken)}" + (f" ({some(sides.broken)})" if sides.broken else "")
    yield f"  Failures before: {counts(sides.causes_before)}"
    yield f"  Failures after:  {counts(sides.causes_after)}"
