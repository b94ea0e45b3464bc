"""The `etude` command, with its commands grouped by job.

Commands import the rest of Etude when they run, so that `--help` is quick.
"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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
from etude.cli.next_step import NamingNext

_JOBS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Every day": {
        "init": init.init,
        "improve": improve.improve,
        "view": findings.view,
        "predict": predict.predict,
        "demo": init.demo,
    },
    "Measure": {
        "check": findings.check,
        "eval": improve.evaluate,
        "compare": improve.compare,
        "report": findings.report,
        "stats": findings.stats,
    },
    "Use the result": {"ask": predict.ask, "serve": serve.serve, "policy": policy.app},
    "Other jobs": {
        "distill": improve.distill,
        "skill": skill.app,
        "corpus": corpus.app,
        "decide": decide.app,
        "logs": logs.app,
        "import": logs.import_app,
        "pretrain": logs.pretrain,
    },
    "One step at a time": {
        "collect": improve.collect,
        "grade": improve.grade,
        "judge": findings.judge,
        "repair": repair.app,
        "pairs": pairs.app,
        "train": improve.train,
    },
    "Long runs": {"launch": launch.launch, "runs": runs.app},
}
_WHOLE_SENTENCE = 200


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(_WHOLE_SENTENCE)) for name in names]
                )


app = typer.Typer(
    cls=_ByJob,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Start with `etude init DIR --from FILE`, or without rows of your own with `etude demo DIR`.",
)
logs.app.command("tasks")(skill.tasks_from_logs)
for commands in _JOBS.values():
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
            for inner in command.registered_commands:
                inner.cls = NamingNext
        else:
            app.command(name, cls=NamingNext)(command)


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
    """Make a language model better at your tasks, and prove the gain."""
    context.obj = folder
