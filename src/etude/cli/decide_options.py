"""What the `decide` commands share: the options that name a model and a question."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etude.core.errors import InputError
from etude.files.state import STATE
from etude.project.terminal import TerminalProgress

if TYPE_CHECKING:
    from etude.decide.decider import Decider
    from etude.decide.journal import Journal

RegistryFile = Annotated[Path | None, typer.Option("--registry", help="A registry in place of the built-in one.")]
BatchSize = Annotated[int | None, typer.Option(help="Inputs in one forward pass, for every model.")]
Model = Annotated[str | None, typer.Option(help="A name in the registry, a hub id or a path.")]
ReadoutName = Annotated[str | None, typer.Option("--readout", help="How to read a model that is not in the registry.")]
Ask = Annotated[str | None, typer.Option(help="The question. By itself it asks for yes or no.")]
Options = Annotated[list[str] | None, typer.Option("--option", help="An option to choose among. Repeat it.")]
Levels = Annotated[list[str] | None, typer.Option("--level", help="A level of a score, lowest first. Repeat it.")]
Questions = Annotated[Path | None, typer.Option(help="A JSON object of questions by id, as on the wire.")]
Column = Annotated[list[str] | None, typer.Option(help="The column with the state (default: state). Can be repeated.")]


def open_decider(registry: Path | None, model: str | None, readout: str | None, batch_size: int | None) -> Decider:
    from etude.decide.decider import Decider
    from etude.decide.registry import Registry

    if readout and not model:
        raise InputError("--readout goes with --model")
    found = Registry.load(registry)
    return Decider(found.including(model, readout) if model else found, batch_size=batch_size)


def open_journal(context: typer.Context) -> Journal:
    from etude.decide.journal import Journal

    return Journal(context.obj.expanduser() / STATE / "cache" / "decide", TerminalProgress())


def read_questions(
    file: Path | None, ask: str | None, options: list[str] | None, levels: list[str] | None
) -> dict[str, Any]:
    """A question from --ask alone has no type yet."""
    from etude.decide.inputs import read_object

    if (file and (ask or options or levels)) or (options and levels):
        raise InputError("give one of: --questions; --ask; --ask with --option; --ask with --level")
    if file:
        return read_object(file)
    question: dict[str, Any] = {"instructions": ask} if ask else {}
    if options or levels:
        question |= {"type": "score" if levels else "choice", "criteria": levels or dict.fromkeys(options or ())}
    return {"answer": question} if question else {}


def fitted_question(decider: Decider, model: str | None) -> dict[str, Any]:
    question = decider.fitted_question(model)
    return {"answer": question.model_dump()} if question else {}
