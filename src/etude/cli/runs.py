"""`etude runs`."""

from __future__ import annotations

import json as jsonlib
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli import show
from etude.cli.next_step import name_next
from etude.cli.output import Json, conversation, emit, opened, table
from etude.core.words import percent
from etude.project.progress import printable

if TYPE_CHECKING:
    from etude.core.attempts import Attempt
    from etude.evaluate.stats import RunMetrics
    from etude.store.runs import Run, Step

app = typer.Typer(no_args_is_help=True, help="Follow, stop and resume the project's runs.")

RunName = Annotated[str, typer.Argument(help="Its name, or the start of its id.")]

_STEPS_SHOWN = 20
_AFTER_LAUNCH = {"running": "`runs logs {run} --follow`", "done": "`view` to see what happened"}


@app.command("list")
def list_runs(context: typer.Context, json: Json = False) -> None:
    """List the runs, oldest first."""
    with opened(context, json) as project:
        runs = project.runs()
    rows = [(run.id, run.kind, _status(run), run.started, _subject(run)) for run in runs]
    emit(json, {"runs": runs}, table(("run", "kind", "status", "started", "of"), rows) if runs else ["No runs yet."])


@app.command("show")
def show_run(
    context: typer.Context,
    run: RunName,
    attempts: Annotated[int, typer.Option(min=0, help="How many of its attempts to show.")] = 5,
    outcome: Annotated[str | None, typer.Option(metavar="pass|fail|error", help="Show only such attempts.")] = None,
    json: Json = False,
) -> None:
    """Show a run's settings, result and first attempts."""
    if outcome not in (None, "pass", "fail", "error"):
        raise typer.BadParameter("it is pass, fail or error", param_hint="--outcome")
    with opened(context, json) as project:
        found = project.run(run)
        shown = list(islice((one for one in project.attempts(run) if outcome in (None, one.outcome)), attempts))
        lines = [] if json else list(_lines(found, shown))
    document = asdict(found) | {"attempts": [{"id": one.id} | asdict(one) for one in shown]}
    emit(json, document, lines)
    if found.kind == "launch":
        name_next(context, _AFTER_LAUNCH.get(found.status, "`runs resume {run}`"))


@app.command()
def logs(
    context: typer.Context,
    run: RunName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    json: Json = False,
) -> None:
    """Show a launched run's log."""
    output = sys.stdout
    with opened(context, json) as project:
        lines = project.logs(run, follow=follow)
        if not json:
            with suppress(KeyboardInterrupt, BrokenPipeError):  # the reader has seen enough; the run goes on
                for line in lines:
                    typer.echo(printable(line), output)
            return
        document = {"lines": list(lines)}
    emit(json, document, ())


@app.command()
def metrics(context: typer.Context, run: RunName, json: Json = False) -> None:
    """Show pass rates, reward parts and training steps so far."""
    with opened(context, json) as project:
        measured = project.metrics(run)
    emit(json, {"runs": measured}, [line for one in measured for line in _measured(one)] or ["No metrics yet."])


@app.command()
def stop(context: typer.Context, run: RunName, json: Json = False) -> None:
    """Stop a run. Finished work is kept."""
    with opened(context, json) as project:
        stopped = project.stop(run)
    emit(json, stopped, [f"Run {stopped.id} is {stopped.status}."])


@app.command()
def resume(context: typer.Context, run: RunName, json: Json = False) -> None:
    """Start a launched run again, where it stopped."""
    with opened(context, json) as project:
        resumed = project.resume(run)
    emit(json, resumed, [f"Run {resumed.id} is {resumed.status}."])


def _status(run: Run) -> str:
    return f"{run.status} (its process died)" if run.died else run.status


def _subject(run: Run) -> str:
    return run.name or " on ".join(str(run.settings[key]) for key in ("policy", "split") if run.settings.get(key))


def _measured(run: RunMetrics) -> Iterator[str]:
    about = "".join(f", {word} {value}" for word, value in (("policy", run.policy), ("on", run.split)) if value)
    yield f"Run {run.run}: {run.kind}{about}, {run.status}"
    if run.attempts:
        rewards = "".join(f", {name} {mean:.3g}" for name, mean in run.rewards.items())
        yield f"  {run.attempts} attempts, {percent(run.pass_rate)} passed, {run.errors} errors{rewards}"
    if run.steps:
        yield from (f"  {line}" for line in _steps(run.steps))


def _steps(steps: Sequence[Step]) -> Iterator[str]:
    """Evenly spaced, and always the last."""
    shown = steps[:: -math.ceil(len(steps) / _STEPS_SHOWN)][::-1]
    names = list(dict.fromkeys(name for step in shown for name in step.values))
    cells = [(step.step, *map(step.values.get, names)) for step in shown]
    rows = [(str(step), *("-" if value is None else f"{value:.4g}" for value in values)) for step, *values in cells]
    return table(("step", *names), rows)


def _lines(run: Run, attempts: Sequence[Attempt]) -> Iterator[str]:
    yield f"Run {run.id}: {run.kind}, {_status(run)}, started {run.started}"
    summary = run.kind == "launch" and run.status == "done"
    for title, values in (("Settings", run.settings), ("Result", None if summary else run.result)):
        if values:
            yield f"{title}:"
            yield from (f"  {key}: {jsonlib.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    if summary:
        from etude.improve.result import stored_improvement

        yield from show.improvement(stored_improvement(run))
    for attempt in attempts:
        yield f"\nAttempt {attempt.id}: task {attempt.task_id}, chain {attempt.chain}, retry {attempt.retry}"
        yield from conversation([*attempt.transcript.prompt, *attempt.transcript.all_turns], attempt.verdict)
