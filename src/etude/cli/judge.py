"""`etude judge`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.options import Json
from etude.cli.output import emit, fail, opened
from etude.cli.words import spent

if TYPE_CHECKING:
    from etude.project.judge import Judged


def judge(
    context: typer.Context,
    run: Annotated[str | None, typer.Argument(help="The start of its id. By default, every run but evals.")] = None,
    json: Json = False,
) -> None:
    """Score attempts, and rank those that passed."""
    with opened(context, json) as project:
        judged = project.judge(run)
    emit(json, judged, _lines(judged))
    if judged.errors and all(scorer.startswith("rule:") for scorer in judged.scorers):
        fail("the judge failed on every attempt that it was asked about", 1)


def _lines(judged: Judged) -> Iterator[str]:
    scorers = ", ".join(f"{count} by {scorer}" for scorer, count in judged.scorers.items())
    yield f"Scored {sum(judged.scorers.values())} of {judged.attempts} attempts" + (f": {scorers}." if scorers else ".")
    yield from spent(judged.usage)
    yield f"Cached: {judged.cached}. Shortened for the judge: {judged.shortened}."
    if judged.mean:
        yield "Mean score: " + ", ".join(f"{outcome} {mean:.2f}" for outcome, mean in judged.mean.items())
    yield f"Prompts whose passes differ in rank: {judged.ranked}"
    if judged.environment_faults:
        yield f"Failures that the environment caused, which stay out of pairs: {judged.environment_faults}"
    if judged.errors:
        yield f"The same command tries the {judged.errors} errors again. The first: {judged.first_error}"
