"""`etude decide`: asking typed questions, and fitting and measuring the models that answer them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etude.cli.next_step import GroupNamingNext, name_next
from etude.cli.output import Json, emit, fail, table, working
from etude.core.errors import EtudeError, InputError
from etude.core.words import percent
from etude.files.writing import STATE
from etude.project.progress import TerminalProgress

if TYPE_CHECKING:
    from etude.decide.decider import Decider
    from etude.decide.evaluation import Metrics
    from etude.decide.journal import Journal
    from etude.decide.labelled import Labelled
    from etude.decide.questions import Answer, Decision

app = typer.Typer(cls=GroupNamingNext, no_args_is_help=True)


RegistryFile = Annotated[Path | None, typer.Option("--registry", help="A registry in place of the built-in one.")]
BatchSize = Annotated[int | None, typer.Option(help="Inputs in one forward pass, for every model.")]
Model = Annotated[str | None, typer.Option(help="A name in the registry, a hub id or a path.")]
ReadoutName = Annotated[str | None, typer.Option("--readout", help="How to read a model that is not in the registry.")]
Ask = Annotated[str | None, typer.Option(help="The question. By itself it asks for yes or no.")]
Options = Annotated[list[str] | None, typer.Option("--option", help="An option to choose among. Repeat it.")]
Levels = Annotated[list[str] | None, typer.Option("--level", help="A level of a score, lowest first. Repeat it.")]
Questions = Annotated[Path | None, typer.Option(help="A JSON object of questions by id, as on the wire.")]
Column = Annotated[list[str] | None, typer.Option(help="The column with the state (default: state). Can be repeated.")]
Rows = Annotated[Path | None, typer.Argument(help="A table of states and labels. By default, the project's attempts.")]
Runs = Annotated[list[str] | None, typer.Option("--run", help="Take attempts from this run alone. Can be repeated.")]
Label = Annotated[str, typer.Option(help="The column with the right answer.")]

_REGISTRY = "registry.json"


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
        from etude.decide.labelled import Columns, in_batches, read_states
        from etude.decide.questions import parse_request, read_whole

        if (state is None) == (states is None):
            raise InputError("give either --state or --states")
        decider = _open_decider(registry, model, readout, batch_size)
        asked = _read_questions(questions, ask, option, level) or _fitted_question(decider, model)
        if not asked:
            raise InputError("give a question with --ask or --questions")
        typed = {key: {"type": "noul"} | one if ask else one for key, one in asked.items()}
        if states is None:
            text = read_whole(sys.stdin.buffer, "standard input") if state == "-" else state
            decision = decider.ask(text, typed, model)
        else:
            requests = [parse_request(one, typed) for one in read_states(states, Columns(column or ["state"]))]
            with _open_journal(context) as journal:
                read = journal.around(decider.settings(model), lambda some: decider.read(some, model))
                outcomes = in_batches(requests, lambda some: decider.ask_many(some, model, read), TerminalProgress())
    if states is None:
        emit(json, decision, _answers(decision))
    else:
        _emit_many(json, outcomes)


@app.command()
def fit(
    context: typer.Context,
    name: Annotated[str, typer.Option(help="The new entry's name.")],
    rows: Rows = None,
    run: Runs = None,
    method: Annotated[str, typer.Option(metavar="calibration|probe|head", help="What to learn.")] = "calibration",
    column: Column = None,
    label: Label = "label",
    ask: Ask = None,
    option: Options = None,
    level: Levels = None,
    questions: Questions = None,
    model: Model = None,
    readout: ReadoutName = None,
    registry: Annotated[Path | None, typer.Option(help="The one to add to or make (default: registry.json).")] = None,
    batch_size: BatchSize = None,
    json: Json = False,
) -> None:
    """Learn a calibration, a probe or a head from labelled rows or graded attempts, as a registry entry."""
    with working(json):
        from etude.decide.fit import fit

        asked = _read_questions(questions, ask, option, level)
        if rows is None:
            labelled, model, registry = _attempts(context, run, "train", model, registry)
        registry = registry or (Path() if rows else context.obj) / _REGISTRY
        decider = _open_decider(registry if registry.exists() else None, model, readout, batch_size)
        if rows is not None:
            labelled = _table(context, rows, column, label, asked or _fitted_question(decider, model))
        with _open_journal(context) as journal:
            made = fit(
                decider,
                labelled,
                name=name,
                into=registry,
                model=model,
                method=method,
                progress=TerminalProgress(),
                journal=journal,
            )
    lines = [
        f"Fitted a {method} on {made.rows} rows, as the model {name} in {registry}. On held-back rows:",
        *_metrics({"before": made.before, "after": made.held_back}),
    ]
    if rows is None:
        place = dumps(os.path.relpath(registry, context.obj), ensure_ascii=False)
        lines.append(f'To judge with it, set name = "{name}" and registry = {place} under [judge] in etude.toml.')
    emit(json, made, lines)
    other = "" if rows is None else " ROWS"
    name_next(context, f"`decide eval{other} --model {{name}} --registry {{registry}}`", registry=registry)


@app.command("eval")
def evaluate(
    context: typer.Context,
    rows: Rows = None,
    run: Runs = None,
    split: Annotated[str | None, typer.Option(metavar="dev|test", help="Whose attempts (default: dev).")] = None,
    column: Column = None,
    label: Label = "label",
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
    """Measure accuracy, AUROC, Brier score and calibration error on held-out rows."""
    with working(json):
        from dataclasses import asdict

        from etude.decide.evaluation import evaluate

        asked = _read_questions(questions, ask, option, level)
        if rows is None:
            labelled, model, registry = _attempts(context, run, split or "dev", model, registry)
        decider = _open_decider(registry, model, readout, batch_size)
        if rows is not None:
            labelled = _table(context, rows, column, label, asked or _fitted_question(decider, model))
        with _open_journal(context) as journal:
            found = evaluate(decider, labelled, model, TerminalProgress(), journal)
    notes = [f"Left out {found.seen} rows that the model was fitted on."] if found.seen else []
    result = {"model": found.model, **asdict(found.metrics), "skipped": found.skipped, "seen": found.seen}
    emit(json, result, [*_metrics({found.model: found.metrics}), *notes])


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


def _open_decider(registry: Path | None, model: str | None, readout: str | None, batch_size: int | None) -> Decider:
    from etude.decide.decider import Decider
    from etude.decide.registry import Registry

    if readout and not model:
        raise InputError("--readout goes with --model")
    found = Registry.load(registry)
    return Decider(found.including(model, readout) if model else found, batch_size=batch_size)


def _open_journal(context: typer.Context) -> Journal:
    from etude.decide.journal import Journal

    return Journal(context.obj.expanduser() / STATE / "cache" / "decide", TerminalProgress())


def _read_questions(
    file: Path | None, ask: str | None, options: list[str] | None, levels: list[str] | None
) -> dict[str, Any]:
    """A question from --ask alone has no type yet."""
    from etude.decide.questions import read_object

    if (file and (ask or options or levels)) or (options and levels):
        raise InputError("give one of: --questions; --ask; --ask with --option; --ask with --level")
    if file:
        return read_object(file)
    question: dict[str, Any] = {"instructions": ask} if ask else {}
    if options or levels:
        question |= {"type": "score" if levels else "choice", "criteria": levels or dict.fromkeys(options or ())}
    return {"answer": question} if question else {}


def _fitted_question(decider: Decider, model: str | None) -> dict[str, Any]:
    question = decider.fitted_question(model)
    return {"answer": question.model_dump()} if question else {}


def _attempts(
    context: typer.Context, runs: list[str] | None, split: str, model: str | None, registry: Path | None
) -> tuple[list[Labelled], str | None, Path | None]:
    """The project's graded attempts as rows, and its judge's model and registry where the options name none."""
    from etude.data.judge import labelled_attempts
    from etude.project.context import ProjectContext

    if any(context.params[name] for name in ("column", "ask", "option", "level", "questions")):
        raise InputError("name the table of rows. Without one, attempts are asked the question of [judge] rubric")
    with closing(ProjectContext(context.obj, TerminalProgress())) as project:
        judge, labelled = project.judge.settings, labelled_attempts(project, runs or (), split)
    own = context.obj / Path(judge.registry or _REGISTRY).expanduser()
    registry = registry or (own if judge.registry or own.exists() else None)
    if model is None and judge.kind == "decision":
        model = str(folder) if (folder := context.obj.absolute() / judge.name).exists() else judge.name
    return labelled, model, registry


def _table(
    context: typer.Context, rows: Path, column: list[str] | None, label: str, asked: dict[str, Any]
) -> list[Labelled]:
    from etude.decide.labelled import Columns, read_labelled

    if context.params["run"] or context.params.get("split"):
        raise InputError("--run and --split choose among the project's attempts, so they do not go with a table")
    return read_labelled(rows, Columns(column or ["state"], label), _only(asked))


def _only(questions: dict[str, Any]) -> dict[str, Any]:
    question: object = next(iter(questions.values()), {})
    if len(questions) > 1 or not isinstance(question, dict):
        raise InputError('a label answers one question, so --questions must hold one, as {"id": {"type": ...}}')
    return question


def _metrics(by_name: dict[str, Metrics | None]) -> Iterator[str]:
    rows = [
        (name, str(one.n), percent(one.accuracy), *map(_figure, (one.auroc, one.brier, one.calibration_error)))
        for name, one in by_name.items()
        if one
    ]
    return table(("", "rows", "accuracy", "AUROC", "Brier", "calibration error"), rows)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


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
