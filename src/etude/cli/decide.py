"""`etude decide` and `etude decide models`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli import decide_fit
from etude.cli.decide_options import (
    Ask,
    BatchSize,
    Column,
    Levels,
    Model,
    Options,
    Questions,
    ReadoutName,
    RegistryFile,
    fitted_question,
    open_decider,
    open_journal,
    read_questions,
)
from etude.cli.options import Json
from etude.cli.output import emit, fail, working
from etude.cli.words import table
from etude.core.errors import EtudeError, InputError
from etude.core.words import percent
from etude.project.terminal import TerminalProgress

if TYPE_CHECKING:
    from etude.decide.answers import Answer, Decision

app = typer.Typer(no_args_is_help=True)
app.command()(decide_fit.fit)
app.command("eval")(decide_fit.evaluate)


@app.callback(invoke_without_command=True)
def decide(
    context: typer.Context,
    state: Annotated[str | None, typer.Option(help="The text to ask about; - reads standard input.")] = None,
    states: Annotated[Path | None, typer.Option(help="A table with a state in each row.")] = None,
    column: Column = None,
    ask: Ask = None,
    option: Options = None,
    level: Levels = None,
    questions: Questions = None,
    model: Model = None,
    readout: ReadoutName = None,
    registry: RegistryFile = None,
    batch_size: BatchSize = None,
    json: Json = False,
) -> None:
    """Answer typed questions about a text, with probabilities."""
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise typer.BadParameter(f"put the options after `{context.invoked_subcommand}`")
        return
    with working(json):
        from etude.decide.fitting.labelled import in_batches
        from etude.decide.inputs import read_whole
        from etude.decide.questions import parse_request
        from etude.decide.tables import Columns, read_states

        if (state is None) == (states is None):
            raise InputError("give either --state or --states")
        decider = open_decider(registry, model, readout, batch_size)
        asked = read_questions(questions, ask, option, level) or fitted_question(decider, model)
        if not asked:
            raise InputError("give a question with --ask or --questions")
        typed = {key: {"type": "noul"} | one if ask else one for key, one in asked.items()}
        if states is None:
            text = read_whole(sys.stdin.buffer, "standard input") if state == "-" else state
            decision = decider.ask(text, typed, model)
        else:
            requests = [parse_request(one, typed) for one in read_states(states, Columns(column or ["state"]))]
            with open_journal(context) as journal:
                read = journal.around(decider.settings(model), lambda some: decider.read(some, model))
                outcomes = in_batches(requests, lambda some: decider.ask_many(some, model, read), TerminalProgress())
    if states is None:
        emit(json, decision, _answers(decision))
    else:
        _emit_many(json, outcomes)


@app.command()
def models(registry: RegistryFile = None, json: Json = False) -> None:
    """List the registry's models."""
    with working(json):
        from etude.decide.registry import Registry

        found = Registry.load(registry)
    listed = [
        {"name": one.name, "model": one.model, "description": one.description, "usable": not one.refusal}
        for one in found.entries.values()
    ]
    rows = [
        (f"{one.name} (default)" if one.name == found.default else one.name, one.refusal or one.description)
        for one in found.entries.values()
    ]
    emit(json, {"default": found.default, "models": listed}, table(("model", ""), rows))


def _emit_many(as_json: bool, outcomes: Sequence[Decision | EtudeError]) -> None:
    results = [{"error": str(one)} if isinstance(one, EtudeError) else one for one in outcomes]
    lines = (
        f"{number}  {line}"
        for number, one in enumerate(outcomes, 1)
        for line in ([f"error: {one}"] if isinstance(one, EtudeError) else _answers(one))
    )
    errors = sum(isinstance(one, EtudeError) for one in outcomes)
    emit(as_json, {"results": results, "errors": errors}, lines)
    if errors == len(outcomes):
        fail("no state could be answered", 2 if all(isinstance(one, InputError) for one in outcomes) else 1)


def _answers(decision: Decision) -> Iterator[str]:
    note = " (the state was shortened)" if decision.shortened else ""
    return (f"{key}: {_said(answer)}{note}" for key, answer in decision.answers.items())


def _said(answer: Answer) -> str:
    if answer.type == "noul":
        return f"yes ({percent(answer.noul)})" if answer.noul >= 0.5 else f"no ({percent(1 - answer.noul)})"
    if answer.type == "choice":
        return f"{answer.choice} ({percent(answer.probabilities[answer.choice])})"
    if answer.type == "score":
        return (
            f"{answer.score:.2f} of 0 to {len(answer.legend) - 1}, nearest to {answer.legend[str(round(answer.score))]}"
        )
    return f"unsupported; the model answers only: {', '.join(answer.supported_types)}"
