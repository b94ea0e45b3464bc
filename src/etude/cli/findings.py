"""The commands that say how things stand: `view`, `report`, `check`, `judge` and `stats`."""

from __future__ import annotations

import sys
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.output import Json, Overwrite, emit, fail, opened, spent, table, wired, working
from etude.core.words import counts, left_out, one_line, percent, some

if TYPE_CHECKING:
    from etude.data.judge import Judged
    from etude.evaluate.check import Checked
    from etude.evaluate.drift import Traffic
    from etude.evaluate.judges import JudgeChecked
    from etude.evaluate.objections import Regraded
    from etude.evaluate.stats import RunStats


_LISTED = 30


def view(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser, if run from a terminal.")] = True,
    json: Json = False,
) -> None:
    """Read the results, and review pairs and repairs, on a local web page."""
    with working(json):
        from etude.viewer.app import viewer_app
        from etude.web.app import Listener

        app = viewer_app(context.obj)
        access = app.state.access
        listener = Listener("127.0.0.1", port, access)
    url = access.link(listener.url)
    emit(json, {"url": url, "token": access.token}, [f"The viewer is at {url}", "Ctrl-C stops it."])
    if browser and sys.stdout.isatty():  # in a thread, since some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=(access.single_use_link(listener.url),), daemon=True).start()
    threading.Thread(target=app.state.prepare, daemon=True).start()
    with working(False), suppress(KeyboardInterrupt):
        listener.serve(app)


def report(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE.html")],
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write the findings as one file to send to a colleague."""
    with working(json):
        from etude.viewer.report import write_report

        write_report(context.obj, file, overwrite=overwrite)
    emit(json, {"file": file}, [f"Wrote {file}. It quotes prompts and replies, so read it before you send it."])


def check(
    context: typer.Context,
    repeats: Annotated[int, typer.Option(help="How often each reference is graded, to find flaky tasks.")] = 2,
    json: Json = False,
) -> None:
    """Check that right answers pass in any form, and that wrong ones fail."""
    with opened(context, json) as project:
        result = project.check(repeats=repeats)
    emit(json, result, _checked(result))
    if not result.sound:
        fail("the check found faults", 1)


def judge(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN|check]", help="The start of an id. By default, every run but evals.")
    ] = None,
    file: Annotated[Path | None, typer.Argument(help="For check: rows of a prompt, a reply and a label.")] = None,
    json: Json = False,
) -> None:
    """Score attempts, and rank those that passed. `judge check FILE` tests the judge against people's labels."""
    if (run == "check") != bool(file):
        raise typer.BadParameter("give a run, or else `check FILE`")
    if file:
        with opened(context, json) as project:
            checked = project.check_judge(file)
        emit(json, checked, _judge_checked(checked))
        return
    with opened(context, json) as project:
        judged = project.judge(run)
    emit(json, judged, _judged(judged))
    if judged.errors and all(scorer.startswith("rule:") for scorer in judged.scorers):
        fail("the judge failed on every attempt that it was asked about", 1)


def stats(
    context: typer.Context,
    run: Annotated[str | None, typer.Argument(help="The start of an id. Its tasks are listed too.")] = None,
    json: Json = False,
) -> None:
    """Show each run's pass rates, failures, tokens, pairs and repairs, and a served student's drift."""
    with wired(context, json) as project:
        from etude.evaluate.drift import traffic
        from etude.evaluate.stats import stats

        runs, served = stats(project.store, run), [] if run else traffic(project.store)
    lines = [line for one in runs for line in _run(one, run is not None)] + [*chain(*map(_traffic, served))]
    emit(json, {"runs": runs, "traffic": served}, lines or ["No attempts yet."])


def _checked(result: Checked) -> Iterator[str]:
    without = result.tasks - result.references
    yield f"References: {result.references_passed} of {result.references} pass" + (
        f"; {without} more tasks have none that can be put as a reply" if without else ""
    )
    if result.forms_tried:
        yield f"In other forms: {result.forms_tried - result.forms_refused} of {result.forms_tried} pass"
    yield f"Cheats: {result.cheats_accepted} of {result.cheats_tried} accepted"
    yield f"Flaky: {some(result.flaky) or 'none'}"
    yield from _listed("Faults", [f"{fault.task_id}: {one_line(fault.reason, 300)}" for fault in result.faults])
    yield from _objections(result.objections)
    yield from _listed("Duplicates", [some(alike) for alike in result.duplicates])
    yield from _listed("Leaks between splits", [some(alike) for alike in result.leaks])
    if result.too_leaky:
        yield "Tasks of dev or test have a copy in another split. Remove the copies, or give them one split."
    elif result.left_out:
        yield f"`etude improve` leaves out the {len(result.left_out)} of them that are in train."
    yield from _listed("Near copies in more than one split", [some(alike) for alike in result.near_copies])
    if result.remedy:
        yield f"{result.remedy}."


def _objections(regraded: Sequence[Regraded]) -> Iterator[str]:
    tested = [one for one in regraded if one.agrees is not None]
    against = [one for one in tested if not one.agrees]
    if tested:
        yield f"Verdicts that you called wrong: the grader now agrees on {len(tested) - len(against)} of {len(tested)}"
    if against:
        yield from _listed("It does not agree on", [one.sentence() for one in against])
        yield "Mend the reference or the grader, or withdraw the objection in `etude view`."
    if gone := [one.task_id for one in regraded if one.agrees is None]:
        yield f"Objections that were not tested, for want of their task or of an agent's files: {some(gone)}"


def _listed(title: str, lines: Sequence[str]) -> Iterator[str]:
    yield f"{title}: {len(lines) or 'none'}"
    yield from (f"  {line}" for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield f"  and {len(lines) - _LISTED} more; --json has them all"


def _run(run: RunStats, with_tasks: bool) -> Iterator[str]:
    tokens = ["unknown" if count is None else f"{count:,}" for count in (run.prompt_tokens, run.completion_tokens)]
    yield f"Run {run.run} ({run.kind})"
    yield f"  Attempts: {run.attempts}; {run.passed} passed, {run.failed} failed, {run.errors} errors"
    yield f"  First attempts: {percent(run.first_attempt_rate)} pass"
    if run.uneven:
        yield "  Some tasks have fewer attempts, so that is of each task's first. `etude collect` makes the rest."
    else:
        yield f"  Tasks at 20 to 80%: {len(run.band)} of {len(run.tasks)}"
    yield f"  Failures: {counts(run.causes)}. Guard violations: {counts(run.guards)}"
    yield f"  Tokens: {tokens[0]} in, {tokens[1]} out"
    yield f"  Pairs: {run.mixed} tasks can yield one; extracted: {counts(run.pairs)}"
    yield f"  Waiting for a repair: {run.queue}"
    if with_tasks:
        band = set(run.band)
        rows = [
            (one.task_id, f"{one.passed}/{one.samples}", percent(one.rate), "band" * (one.task_id in band))
            for one in run.tasks
        ]
        yield from table(("task", "passed", "rate", ""), rows)


def _traffic(served: Traffic) -> Iterator[str]:
    yield f"Policy {served.policy} has served {served.requests:,} requests"
    then = "" if served.handled_on_dev is None else f", and {percent(served.handled_on_dev)} of dev"
    yield f"  The student handled {percent(served.handled.value)} of the last {served.handled.n}{then}"
    yield f"  To the teacher: {counts(served.fallbacks)}"
    if audits := served.agreement:
        yield f"  The teacher agreed with {percent(audits.value)} of the last {audits.n} replies that were audited"
    yield from (f"  DRIFT. {sentence}" for sentence in served.drift)


def _judge_checked(checked: JudgeChecked) -> Iterator[str]:
    low, high = map(percent, checked.interval)
    yield (
        f"{checked.judge} agrees with {percent(checked.agreement)} of {checked.n:,} labels (95% interval {low} to "
        f"{high}{left_out(checked.errors)}). Always giving one answer agrees with {percent(checked.baseline)}."
    )
    yield f"It passed {checked.wrongly_passed} replies that people did not, and failed {checked.wrongly_failed}."
    yield from spent(checked.usage)
    lead = f"better (p = {checked.p_value:.2g})"
    yield (
        f"That is {lead}, so the gate goes by it."
        if checked.sound
        else f"That is not surely {lead}: the gate refuses it."
    )


def _judged(judged: Judged) -> Iterator[str]:
    scorers = ", ".join(f"{count} by {scorer}" for scorer, count in judged.scorers.items())
    yield f"Scored {sum(judged.scorers.values())} of {judged.attempts} attempts" + (f": {scorers}." if scorers else ".")
    yield from spent(judged.usage)
    yield f"Cached: {judged.cached}. Shortened for the judge: {judged.shortened}."
    if judged.mean:
        yield "Mean score: " + ", ".join(f"{outcome} {mean:.2f}" for outcome, mean in judged.mean.items())
    yield f"Prompts whose passes differ in rank: {judged.ranked}"
    if judged.environment_faults:
        yield f"Failures that the environment caused, which stay out of pairs: {judged.environment_faults}"
    if judged.errors:
        yield f"The same command tries the {judged.errors} errors again. The first: {judged.first_error}"
