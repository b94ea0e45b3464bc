"""What the commands share: options, one result on standard output, and errors as an exit status.

The operations check the options' values, so Python callers get the same errors.
"""

from __future__ import annotations

import errno
import json
import shlex
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from pydantic_core import to_jsonable_python

from etude.core.errors import EtudeError, InputError
from etude.project.progress import TerminalProgress, printable

if TYPE_CHECKING:
    from etude import Project
    from etude.core.attempts import Verdict
    from etude.core.messages import Message
    from etude.core.sampling import Usage
    from etude.project.context import ProjectContext


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there already.")]
Seed = Annotated[int, typer.Option(help="The same seed repeats or resumes a run; another makes a new one.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster: auto, HOST:6379 or ray://HOST:10001.")]
PolicyName = Annotated[str, typer.Argument(help="current, base, teacher, or the start of an id.")]
PolicyOption = Annotated[str, typer.Option(help="current, base, teacher, or the start of an id.")]

_MISSED = 3
_INTERRUPTED = 130
_ADVICE = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some disk space and run the command again"),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "Check its permissions, or work in another folder"),
}


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Whatever a library or a user's environment prints meanwhile goes to standard error."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        fail("interrupted. Nothing that was saved is lost. To go on, run the same command", _INTERRUPTED, as_json)
    except EtudeError as error:
        fail(str(error), 2 if isinstance(error, InputError) else 1, as_json)
    except OSError as error:
        fail(_explained(error), 1, as_json)


@contextmanager
def opened(context: typer.Context, as_json: bool) -> Iterator[Project]:
    with working(as_json):
        from etude import Project

        with Project(context.obj) as project:
            yield project


@contextmanager
def wired(context: typer.Context, as_json: bool) -> Iterator[ProjectContext]:
    """For the operations that are no part of the Python interface."""
    with working(as_json):
        from etude.project.context import ProjectContext

        with closing(ProjectContext(context.obj, TerminalProgress())) as project:
            yield project


def emit(as_json: bool, result: object, lines: Iterable[str]) -> None:
    typer.echo(json.dumps(to_jsonable_python(result), indent=2) if as_json else printable("\n".join(lines)))


def require(met: bool | None) -> None:
    """After the result is out, where the user has set a floor."""
    if met is False:
        raise typer.Exit(_MISSED)


def fail(message: str, status: int, as_json: bool = False) -> NoReturn:
    typer.echo(f"Error: {printable(message)}", err=True)
    if as_json:
        emit(as_json, {"error": message}, ())
    raise typer.Exit(status)


def agrees(question: str, *, err: bool = False) -> bool:
    """Ctrl-C is a no."""
    try:
        return typer.confirm(question, err=err)
    except typer.Abort:
        return False


def command(folder: Path, arguments: str) -> str:
    """A command that can be pasted where the user is."""
    return f"etude {arguments}" if folder == Path() else f"etude -C {shlex.quote(str(folder))} {arguments}"


def conversation(messages: Iterable[Message], verdict: Verdict | None = None) -> Iterator[str]:
    for message in messages:
        calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
        yield f"  {message.role}: " + textwrap.indent("\n".join(filter(None, [message.text, *calls])), "    ").lstrip()
    if verdict:
        yield "  => " + ": ".join(filter(None, [verdict.outcome, verdict.cause, verdict.feedback]))


def spent(usage: Sequence[Usage]) -> Iterator[str]:
    yield f"Model calls: {sum(one.calls for one in usage):,}"
    for one in usage:
        read, written = ("unknown" if n is None else f"{n:,}" for n in (one.prompt_tokens, one.completion_tokens))
        yield f"  {one.model}: {one.calls:,} calls; tokens: {read} read, {written} written"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()


def _explained(error: OSError) -> str:
    said = ": ".join(map(str, filter(None, (error.filename, error.strerror or error))))
    return f"{said}. {_ADVICE[error.errno]}" if error.errno in _ADVICE else said
