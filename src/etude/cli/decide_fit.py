"""`etude decide fit` and `etude decide eval`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
from etude.cli.output import emit, working
from etude.cli.words import table
from etude.core.errors import InputError
from etude.core.words import percent
from etude.project.terminal import TerminalProgress

if TYPE_CHECKING:
    from etude.decide.fitting.labelled import Labelled
    from etude.decide.fitting.metrics import Metrics

_REGISTRY = "registry.json"

Rows = Annotated[Path | None, typer.Argument(help="A table of states and labels. By default, the project's attempts.")]
Runs = Annotated[list[str] | None, typer.Option("--run", help="Take attempts from this run alone. Can be repeated.")]
Label = Annotated[str, typer.Option(help="The column with the right answer.")]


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
        from etude.decide.fitting.fit import fit

        asked = read_questions(questions, ask, option, level)
        if rows is None:
            labelled, model, registry = _attempts(context, run, "train", model, registry)
        registry = registry or (Path() if rows else context.obj) / _REGISTRY
        decider = open_decider(registry if registry.exists() else None, model, readout, batch_size)
        if rows is not None:
            labelled = _table(context, rows, column, label, asked or fitted_question(decider, model))
        with open_journal(context) as journal:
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

        from etude.decide.fitting.evaluate import evaluate

        asked = read_questions(questions, ask, option, level)
        if rows is None:
            labelled, model, registry = _attempts(context, run, split or "dev", model, registry)
        decider = open_decider(registry, model, readout, batch_size)
        if rows is not None:
            labelled = _table(context, rows, column, label, asked or fitted_question(decider, model))
        with open_journal(context) as journal:
            found = evaluate(decider, labelled, model, TerminalProgress(), journal)
    notes = [f"Left out {found.seen} rows that the model was fitted on."] if found.seen else []
    result = {"model": found.model, **asdict(found.metrics), "skipped": found.skipped, "seen": found.seen}
    emit(json, result, [*_metrics({found.model: found.metrics}), *notes])


def _attempts(
    context: typer.Context, runs: list[str] | None, split: str, model: str | None, registry: Path | None
) -> tuple[list[Labelled], str | None, Path | None]:
    """The project's graded attempts as rows, and its judge's model and registry where the options name none."""
    from etude.project.judge import labelled_attempts
    from etude.project.parts import Parts

    if any(context.params[name] for name in ("column", "ask", "option", "level", "questions")):
        raise InputError("name the table of rows. Without one, attempts are asked the question of [judge] rubric")
    with closing(Parts(context.obj, TerminalProgress())) as parts:
        judge, labelled = parts.judge.settings, labelled_attempts(parts, runs or (), split)
    own = context.obj / Path(judge.registry or _REGISTRY).expanduser()
    registry = registry or (own if judge.registry or own.exists() else None)
    if model is None and judge.kind == "decision":
        model = str(folder) if (folder := context.obj.absolute() / judge.name).exists() else judge.name
    return labelled, model, registry


def _table(
    context: typer.Context, rows: Path, column: list[str] | None, label: str, asked: dict[str, Any]
) -> list[Labelled]:
    from etude.decide.tables import Columns, read_labelled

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
