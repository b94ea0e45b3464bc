"""The line with which every command ends: the command to run next.

It goes to standard error, so a pipe gets only the result, and `--json` leaves it out.
"""

import re
import shlex
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from etude.cli.output import command
from etude.project.progress import printable


def without(words: str, option: str) -> str:
    return f"`{words}` with the same options, but without {option}"


USUAL: dict[str, str | None] = {
    "init": "`improve`",
    "improve": "`view` to see what failed",
    "predict": "`serve` to answer over HTTP, or `policy export DIR` to run it without Etude",
    "view": "`improve` again, or `report FILE.html` to share the findings",
    "demo": "`view` to see what happened",
    "check": "`improve`",
    "eval": "`improve`",
    "compare": "`view` to see what changed",
    "report": "`predict FILE --out FILE`, or `serve`",
    "stats": "`view` to read the attempts",
    "ask": "`predict FILE --out FILE` for many questions, or `serve`",
    "serve": "`stats`",
    "distill": "`report FILE.html` for what each share of the requests would lose",
    "policy list": "`policy show POLICY`",
    "policy show": "`eval {policy}`",
    "policy promote": "`eval`, or `policy rollback` to undo",
    "policy rollback": "`policy list`",
    "policy export": "`report FILE.html` for the evidence to send with it",
    "skill improve": "`skill history`",
    "skill diff": "`skill history`",
    "skill apply": "`skill improve` to go further, or `skill rollback` to undo",
    "skill rollback": "`skill history`",
    "skill history": "`skill diff POLICY`",
    "logs inspect": "`logs import PATH` to learn from them, or `logs export PATH` for training data",
    "logs export": "`logs import PATH` to learn from them in a project",
    "logs import": None,
    "logs tasks": "`skill improve`",
    "import blitz": None,
    "corpus ingest": "`corpus search {name} QUERY`",
    "corpus list": "`corpus search NAME QUERY`",
    "corpus search": "`corpus questions {name}` to have tasks written",
    "corpus questions": "`corpus questions {name}` with the same options, to go on",
    "corpus delete": "`corpus list`",
    "decide": "`decide fit ROWS --name NAME` to learn from your labels",
    "decide fit": "`decide eval ROWS --model {name} --registry FILE`",
    "decide eval": "`serve`, with the same --registry",
    "decide models": "`decide --model NAME --state TEXT --ask QUESTION`",
    "collect": "`train`, or `pairs extract` for preference data",
    "grade": "`check` to test the grader itself",
    "judge": "`pairs extract`, or `improve`",
    "pairs extract": "`pairs list`, or `pairs export pairs.jsonl`",
    "pairs list": "`pairs show PAIR`, or `pairs export pairs.jsonl`",
    "pairs show": "`pairs approve {pair}`, or `pairs reject {pair}`",
    "pairs approve": "`pairs list --status pending`",
    "pairs reject": "`pairs list --status pending`",
    "pairs export": "`train --method dpo` to train on the pairs here",
    "repair list": "`repair solve`, or `repair show TASK`",
    "repair show": "`repair submit {task} FILE`",
    "repair solve": "`train`",
    "repair submit": "`repair list`, or `train`",
    "train": "`compare current POLICY`",
    "pretrain": "`init DIR --model {out}`",
    "launch": without("launch", "--smoke"),
    "runs list": "`runs show RUN`",
    "runs show": "`runs metrics {run}`",
    "runs logs": "`runs show {run}`",
    "runs metrics": "`runs show {run} --outcome fail`",
    "runs stop": "`runs list`",
    "runs resume": "`runs logs {run} --follow`",
}
"""What follows each command, unless its result calls for something else. None is for one whose result says it."""

_NAMED = "etude.next_step"


class NamingNext(TyperCommand):
    """After a failure the error says what to do, so only a command that worked gets its usual step."""

    def invoke(self, ctx: Any) -> None:
        super().invoke(ctx)
        name_next(ctx)


class GroupNamingNext(TyperGroup):
    """For a group that is a command too."""

    def invoke(self, ctx: Any) -> None:
        super().invoke(ctx)
        if not ctx.invoked_subcommand:
            name_next(ctx)


def name_next(context: typer.Context, step: str | None = None, **values: object) -> None:
    """Only a command's first call prints.

    Each part of `step` in backticks becomes a command to paste, with `values` and the running command's own arguments
    in place of its {names}.
    """
    step = step or USUAL.get(context.command_path.removeprefix(f"{context.find_root().command_path} "))
    if not step or context.params["json"] or _NAMED in context.meta:
        return
    context.meta[_NAMED] = True
    words = {name: shlex.quote(str(value)) for name, value in (context.params | values).items()}
    said = re.sub(r"`(.+?)`", lambda part: command(context.obj, part[1].format_map(words)), step)
    typer.echo(f"Next: {printable(said)}", err=True)
