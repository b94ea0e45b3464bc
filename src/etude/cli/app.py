"""The `etude` command, with its commands in the order in which a user meets them.

Commands import the rest of Etude when they run, so that `--help` is quick.
"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from etude.cli import (
    corpus,
    decide,
    findings,
    improve,
    init,
    launch,
    logs,
    pairs,
    policy,
    predict,
    repair,
    runs,
    serve,
    skill,
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": init.demo,
    "init": init.init,
    "improve": improve.improve,
    "distill": improve.distill,
    "view": findings.view,
    "report": findings.report,
    "predict": predict.predict,
    "ask": predict.ask,
    "serve": serve.serve,
    "launch": launch.launch,
    "check": findings.check,
    "collect": improve.collect,
    "grade": improve.grade,
    "judge": findings.judge,
    "stats": findings.stats,
    "train": improve.train,
    "eval": improve.evaluate,
    "compare": improve.compare,
    "pretrain": logs.pretrain,
}
_GROUPS = {
    "runs": runs.app,
    "policy": policy.app,
    "pairs": pairs.app,
    "repair": repair.app,
    "skill": skill.app,
    "corpus": corpus.app,
    "logs": logs.app,
    "decide": decide.app,
    "import": logs.import_app,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
logs.app.command("tasks")(skill.tasks_from_logs)
for name, command in _COMMANDS.items():
    app.command(name)(command)
for name, group in _GROUPS.items():
    app.add_typer(group, name=name)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"etude {version('etude')}")
        raise typer.Exit


@app.callback()
def etude(
    context: typer.Context,
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Make a language model better at your tasks from its own attempts, and prove the gain."""
    context.obj = folder
