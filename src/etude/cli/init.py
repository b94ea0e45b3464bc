"""`etude init` and `etude demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from etude.cli import show
from etude.cli.next_step import name_next
from etude.cli.output import Json, Seed, agrees, emit, working
from etude.project.progress import TerminalProgress

_OFFER = "a SKILL.md that teaches your coding agent to drive Etude"


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument()] = Path(),
    template: Annotated[
        str | None, typer.Option(help="answer (the default), sql, code, repo, search or agent.")
    ] = None,
    source: Annotated[str | None, typer.Option("--from", help="Rows, logs, a Hub id, a repo or documents.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="A column that the model sees. Can be repeated.")] = None,
    reference: Annotated[str | None, typer.Option(help="The column with the right answers, or teacher.")] = None,
    match: Annotated[str | None, typer.Option(help="How replies are graded, such as set for several labels.")] = None,
    layout: Annotated[str | None, typer.Option(help="How the rows are read, such as table or options-from-1.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark of the answers.")] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt for every row.")] = None,
    model: Annotated[str | None, typer.Option(help="A hub id, a folder, or a model on the server.")] = None,
    base_url: Annotated[str | None, typer.Option(help="An OpenAI-compatible server that runs --model.")] = None,
    agent_skill: Annotated[bool | None, typer.Option(help=f"Write {_OFFER} (default: ask).")] = None,
    json: Json = False,
) -> None:
    """Start a project, and preview one prompt."""
    folder = context.obj = context.obj / folder
    with working(json):
        from etude.scaffold.init import InitOptions, init, write_agent_skill

        options = InitOptions(
            template,
            source,
            prompt or (),
            reference,
            model,
            base_url,
            bool(agent_skill),
            match,
            layout,
            decimal,
            system,
        )
        started = init(folder, options, TerminalProgress())
    offer, present = agent_skill is None and not json, sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
    emit(json, started, show.started(started, folder, _OFFER if offer and not present else None))
    if offer and present and agrees(f"Write {_OFFER}?"):
        with working(json):
            written = write_agent_skill(folder)
        emit(json, None, [f"Wrote {' and '.join(written)}."])
    name_next(context, f"`{started.next}`")


def demo(context: typer.Context, folder: Path, seed: Seed = 0, json: Json = False) -> None:
    """Start a project from the sql template in FOLDER, and improve it."""
    folder = context.obj = context.obj / folder
    with working(json):
        from etude import Project

        with Project.init(folder, template="sql") as project:
            improvement = project.improve(seed=seed)
    emit(json, improvement, show.improvement(improvement))
