"""`etude predict` and `etude ask`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.output import Json, Overwrite, PolicyOption, Seed, emit, opened

if TYPE_CHECKING:
    from etude.predict.ask import Asked
    from etude.predict.table import Predicted


_CUT_OFF = {"length": "max_tokens", "turns": "max_turns"}


def predict(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table with the columns that the project's prompt uses.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write. Its ending names the format.")],
    policy: PolicyOption = "current",
    overwrite: Overwrite = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write a table's rows with a policy's answers. Run it again to resume."""
    with opened(context, json) as project:
        predicted = project.predict_file(file, out, policy=policy, overwrite=overwrite, seed=seed)
    emit(json, predicted, _predicted(predicted))
    if predicted.errors == predicted.rows:
        raise typer.Exit(1)


def ask(
    context: typer.Context,
    question: str,
    policy: PolicyOption = "current",
    json: Json = False,
) -> None:
    """Ask the current policy, and see its sources."""
    with opened(context, json) as project:
        asked = project.ask(question, policy=policy)
    emit(json, asked, _asked(asked))


def _predicted(predicted: Predicted) -> Iterator[str]:
    reused = f" {predicted.reused:,} had been answered before." if predicted.reused else ""
    yield f"Wrote {predicted.rows:,} rows to {predicted.out}, answered by policy {predicted.policy}.{reused}"
    if predicted.no_label:
        yield f"{predicted.no_label:,} replies name none of the labels, or several, and are given as they were written."
    if predicted.errors:
        yield f"{predicted.errors:,} rows have no prediction. The same command asks about them again."
        yield from (f"  {fault}" for fault in predicted.faults)


def _asked(asked: Asked) -> Iterator[str]:
    yield f"The model gave no answer block. It wrote: {asked.reply}" if asked.answer is None else asked.answer
    if asked.sources:
        yield f"Sources: {', '.join(asked.sources)}"
    if asked.invented:
        yield f"Cited, but never retrieved: {', '.join(asked.invented)}"
    if asked.finish in _CUT_OFF:
        yield f"The reply was cut off. Raise {_CUT_OFF[asked.finish]} under [collect]."
