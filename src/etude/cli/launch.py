"""`etude launch`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.next_step import name_next
from etude.cli.output import Json, Ray, Seed, agrees, emit, fail, opened, table
from etude.core.errors import EtudeError, InputError
from etude.project.progress import printable

if TYPE_CHECKING:
    from etude import Project
    from etude.launch.start import Launched

_PAIR = "KEY=VALUE"


def launch(
    context: typer.Context,
    name: Annotated[str | None, typer.Option(help="What `etude runs` will know it by.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar=_PAIR, help="A setting, such as collect.k=16. Can be repeated.")
    ] = None,
    env_arg: Annotated[list[str] | None, typer.Option(metavar=_PAIR, help="An [env] option. Can be repeated.")] = None,
    eval_file: Annotated[
        Path | None, typer.Option("--eval", metavar="FILE", help="Tasks to report on, in place of the test split.")
    ] = None,
    ray: Ray = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Run it in miniature on a CPU, and wait for it.")] = False,
    check: Annotated[bool, typer.Option(help="Check the tasks and their grader first.")] = True,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Start without asking.")] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Validate, take a snapshot, and run `improve` detached."""
    from etude.launch.overrides import assignments

    def confirm(ahead: Launched) -> bool:
        typer.echo(printable("\n".join(_preflight(ahead))), err=True)
        if not yes and not sys.stdin.isatty():
            raise InputError("there is no terminal to ask on, so nothing was launched. Add --yes to start")
        return yes or agrees("Start?", err=True)

    with opened(context, json) as project:
        launched = project.launch(
            name=name,
            settings=assignments(settings or (), "--set"),
            env_args=assignments(env_arg or (), "--env-arg"),
            eval_file=eval_file,
            ray=ray,
            smoke=smoke,
            check=check,
            seed=seed,
            confirm=confirm,
        )
        ending = _follow_smoke(project, launched.run) if launched and smoke else None
    if launched is None:
        fail("nothing was launched", 1, json)
    emit(json, asdict(launched), [ending or f"Launched run {launched.run}."])
    if not smoke:
        name_next(context, "`runs logs {run} --follow`", run=name or launched.run)


def _follow_smoke(project: Project, run: str) -> str:
    try:
        for line in project.logs(run, follow=True):
            typer.echo(printable(line), err=True)
    except KeyboardInterrupt:
        project.stop(run)
        raise
    ended = project.run(run)
    if ended.status != "done":
        raise EtudeError(f"smoke run {run} {ended.status}: {(ended.result or {}).get('error', 'see its log above')}")
    if ended.result["candidate"] is None:
        return f"Smoke run {run} ended, but its few attempts gave nothing to learn: training and the gate did not run."
    return f"Smoke run {run} collected, trained and gated. A smoke run promotes nothing."


def _preflight(ahead: Launched) -> Iterator[str]:
    yield "Rewards of two trial attempts:"
    rows = [
        (name, f"{one.low:.3g}", f"{one.high:.3g}", f"{one.high - one.low:.3g}") for name, one in ahead.rewards.items()
    ]
    yield from (f"  {line}" for line in table(("part", "low", "high", "spread"), rows))
    work = ahead.work
    usual = "the server gives no counts"
    if work.prompt_tokens is not None and work.completion_tokens is not None:
        usual = f"about {work.prompt_tokens:,} read and {work.completion_tokens:,} written"
    yield f"Tokens: {usual}; at most {work.most_completion_tokens:,} written."
