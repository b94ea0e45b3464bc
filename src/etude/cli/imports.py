"""`etude import`."""

from contextlib import closing
from pathlib import Path

import typer

from etude.cli.options import Json
from etude.cli.output import emit, working
from etude.cli.words import command
from etude.core.words import counts
from etude.files.state import STATE
from etude.project.terminal import TerminalProgress

app = typer.Typer(no_args_is_help=True, help="Take over another program's attempts.")


@app.command()
def blitz(context: typer.Context, file: Path, json: Json = False) -> None:
    """Import a blitz-cli database, which is left as it is."""
    from etude.project.blitz import import_blitz
    from etude.store.store import Store

    with working(json), closing(Store(context.obj.expanduser() / STATE)) as store:
        result = import_blitz(store, file, TerminalProgress())
    lines = [
        f"Read {result.attempts} attempts, {result.pairs} pairs and {result.queued} queued tasks.",
        f"New: {counts(result.added)}" + (f". Pairs left out: {counts(result.left_out)}" if result.left_out else ""),
        f"Next: {command(context.obj, 'pairs list')}",
    ]
    emit(json, result, lines)
