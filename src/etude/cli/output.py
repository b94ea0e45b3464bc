"""What every command does around its work: one result on standard output, and errors as an exit status."""

import errno
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, NoReturn

import typer
from pydantic_core import to_jsonable_python

from etude.core.errors import EtudeError, InputError
from etude.project.terminal import TerminalProgress, printable

if TYPE_CHECKING:
    from etude import Project
    from etude.project.parts import Parts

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
        fail(explained(error), 1, as_json)


@contextmanager
def opened(context: typer.Context, as_json: bool) -> Iterator["Project"]:
    with working(as_json):
        from etude import Project

        with Project(context.obj) as project:
            yield project


@contextmanager
def wired(context: typer.Context, as_json: bool) -> Iterator["Parts"]:
    """For the operations that are no part of the Python interface."""
    with working(as_json):
        from etude.project.parts import Parts

        with closing(Parts(context.obj, TerminalProgress())) as parts:
            yield parts


def explained(error: OSError) -> str:
    said = ": ".join(map(str, filter(None, (error.filename, error.strerror or error))))
    return f"{said}. {_ADVICE[error.errno]}" if error.errno in _ADVICE else said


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
