"""The results of the main job's commands, as lines for a person."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from etude.cli.words import command, conversation, table
from etude.core.words import OPINION, counts, percent, points, some, training

if TYPE_CHECKING:
    from etude.loop.collection import Collection
    from etude.loop.comparison import Comparison
    from etude.loop.evaluation import Evaluation
    from etude.loop.gate import GateResult
    from etude.loop.improve import Improvement
    from etude.project.grade import Graded
    from etude.project.init import Started
    from etude.project.train import Trained


def improvement(result: Improvement, folder: Path) -> Iterator[str]:
    if result.candidate is None:
        yield "\nNothing was learned."
    else:
        yield f"\nPolicy {result.candidate} was {'promoted' if result.promoted else 'not promoted'}."
    for number, played in enumerate(result.rounds, start=1):
        made = played.collection
        yield (
            f"Round {number}: {made.passed} of {made.passed + made.failed} attempts passed, solving {played.solved} of "
            f"{made.tasks} tasks"
            + (f"; {played.repaired} more repaired" if played.repaired else "")
            + (f"; {made.errors} errors" if made.errors else "")
            + (f"; {training(played.candidate.training)}" if played.candidate else "")
            + (f"; {percent(played.held_back.value)} on held-back train" if played.held_back else "")
        )
    if result.gate:
        yield _gate(result.gate)
        yield f"Dev:  {_change(result.gate.dev)}"
        yield from _comparison("Test", result.test) if result.test.n else ["Test: no tasks."]
        if result.gate.dev.broken:
            yield f"Broken on dev: {some(result.gate.dev.broken)}"
        folders = {"Adapter": result.adapter, "Skill": result.skill}
        yield from (f"{name}: {path}" for name, path in folders.items() if path)
    elif result.test.n:
        test = result.test
        yield f"Test: {percent(test.before)} of {test.n} tasks; failures: {counts(test.causes_before)}"
    if result.judged:
        yield OPINION
    yield from result.advice
    if result.promoted:
        yield f"Next: {command(folder, 'improve')} to go further, or {command(folder, 'policy rollback')} to undo"
    else:
        yield f"Next: {command(folder, f'runs show {result.rounds[0].collection.run} --outcome fail')}"


def compared(result: GateResult) -> Iterator[str]:
    yield f"Policy {result.candidate} against {result.baseline}"
    yield _gate(result)
    yield from _comparison("Dev", result.dev)
    if result.judged:
        yield OPINION


def started(result: Started, folder: Path, offer: str | None) -> Iterator[str]:
    yield f"Wrote {', '.join(result.files)} in {result.folder}, for {result.tasks} tasks."
    yield from result.notes
    yield "\nThe first prompt:"
    yield from conversation(result.preview)
    if offer:
        yield f"\nFor {offer}: {command(folder, 'init --agent-skill')}"
    yield f"\nNext: {command(folder, result.next)}"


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
    rows = [(one.task_id, one.outcome, one.cause or "", " ".join(one.feedback.split())) for one in results]
    yield from table(("task", "outcome", "cause", "feedback"), rows)
    yield counts(Counter(one.outcome for one in results))


def trained(result: Trained, folder: Path) -> Iterator[str]:
    yield f"Candidate {result.candidate}: {training(result.training)}"
    yield f"Adapter: {result.adapter}"
    yield f"Next: {command(folder, f'compare current {result.candidate}')}"


def evaluation(result: Evaluation) -> Iterator[str]:
    yield f"Policy {result.policy} on {result.tasks} tasks at temperature {result.temperature:g} (run {result.run})"
    for k, rate in result.pass_at.items():
        low, high = map(percent, rate.interval)
        yield f"pass@{k}: {percent(rate.value)} (95% interval {low} to {high}; {rate.n} tasks)"
    yield f"Failures: {counts(result.causes)}" + (f". Left out: {result.errors} errors" if result.errors else "")
    if result.judged:
        yield OPINION


def _gate(result: GateResult) -> str:
    nth = f", as test {result.number} against this baseline" if result.number > 1 else ""
    return f"Gate: {result.decision} (p = {result.p_value:.2g}; it needs {result.alpha:.2g} or less{nth})"


def _change(sides: Comparison) -> str:
    if sides.before is None or sides.after is None:
        return "no task was graded for both policies"
    low, high = map(points, sides.interval)
    return (
        f"{percent(sides.before)} -> {percent(sides.after)} on {sides.n} tasks, {points(sides.after - sides.before)} "
        f"points ({100 * sides.confidence:.3g}% interval {low} to {high})"
        + (f"; {sides.errors} more met an error" if sides.errors else "")
    )


def _comparison(title: str, sides: Comparison) -> Iterator[str]:
    yield f"{title}: {_change(sides)}"
    yield f"  Fixed:  {len(sides.fixed)}" + (f" (had failed as: {counts(sides.fixed_from)})" if sides.fixed else "")
    yield f"  Broken: {len(sides.broken)}" + (f" ({some(sides.broken)})" if sides.broken else "")
    yield f"  Failures before: {counts(sides.causes_before)}"
    yield f"  Failures after:  {counts(sides.causes_after)}"
