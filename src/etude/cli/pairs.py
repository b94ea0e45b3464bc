"""`etude pairs`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.next_step import name_next
from etude.cli.output import Json, Overwrite, conversation, emit, opened, table, wired
from etude.core.words import counts, one_line, some

if TYPE_CHECKING:
    from etude.core.attempts import Pair
    from etude.data.dataset import Exported
    from etude.data.pairs import Extracted

app = typer.Typer(no_args_is_help=True, help="Make, review and export preference pairs.")

Runs = Annotated[list[str] | None, typer.Option(help="Only this run. Can be repeated.")]
Statuses = Annotated[list[str] | None, typer.Option(metavar="pending|approved|rejected|all", help="Can be repeated.")]
Kinds = Annotated[list[str] | None, typer.Option(metavar="verdict|ranked|retry", help="Can be repeated.")]
Ids = Annotated[list[str], typer.Argument(help="The start of each pair's id.")]


@app.command()
def extract(
    context: typer.Context,
    run: Runs = None,
    per_task: Annotated[int, typer.Option(help="The most pairs of each kind for a task and policy.")] = 4,
    retries: Annotated[bool, typer.Option("--retries", help="Pair a retry that passed with the first fail.")] = False,
    across_policies: Annotated[bool, typer.Option("--across-policies", help="Pair different policies too.")] = False,
    json: Json = False,
) -> None:
    """Pair the attempts on train tasks. Run it again to add what is new."""
    with opened(context, json) as project:
        result = project.extract_pairs(
            runs=run or (), per_task=per_task, retries=retries, across_policies=across_policies
        )
    emit(json, result, _extracted(result))
    if not (result.created or result.existing):
        name_next(context, "`stats`")


@app.command("list")
def list_pairs(
    context: typer.Context,
    status: Statuses = None,
    kind: Kinds = None,
    run: Runs = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 100,
    offset: Annotated[int, typer.Option(min=0, help="How many to skip.")] = 0,
    json: Json = False,
) -> None:
    """List the pairs, in order of task."""
    with opened(context, json) as project:
        found = project.pairs(status=status or (), kind=kind or (), runs=run or ())
        pairs = list(islice(found, offset, offset + limit + 1))
    shown, more = pairs[:limit], len(pairs) > limit
    rows = [
        (
            pair.id,
            str(pair.chosen.task_id),
            pair.kind,
            pair.status,
            *(one_line(side.transcript.shown) for side in (pair.chosen, pair.rejected)),
        )
        for pair in shown
    ]
    lines = [*table(("pair", "task", "kind", "status", "chosen", "rejected"), rows)] if rows else ["No pair matches."]
    emit(
        json,
        {"pairs": [_brief(pair) for pair in shown], "more": more},
        lines + [f"More: --offset {offset + limit}"] * more,
    )


@app.command()
def show(
    context: typer.Context, pair: Annotated[str, typer.Argument(help="The start of its id.")], json: Json = False
) -> None:
    """Show a pair's prompt and both sides."""
    with wired(context, json) as project:
        found = project.store.pairs.find(pair)
    sides = {
        name: {"id": side.id} | asdict(side) for name, side in (("chosen", found.chosen), ("rejected", found.rejected))
    }
    emit(json, _brief(found) | sides, _whole(found))


@app.command()
def approve(context: typer.Context, pairs: Ids, json: Json = False) -> None:
    """Mark pairs as approved."""
    _review(context, pairs, "approved", json)


@app.command()
def reject(context: typer.Context, pairs: Ids, json: Json = False) -> None:
    """Keep pairs out of exports and out of training."""
    _review(context, pairs, "rejected", json)


@app.command()
def export(
    context: typer.Context,
    file: Path,
    format: Annotated[str, typer.Option(metavar="trl|dpo-jsonl|openai|sharegpt|kto|sft", help="The layout.")] = "trl",
    status: Statuses = None,
    kind: Kinds = None,
    run: Runs = None,
    unpaired: Annotated[bool, typer.Option("--unpaired", help="For sft: a pass of each task without a pair.")] = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write pending and approved pairs as JSON Lines, with a dataset card."""
    with opened(context, json) as project:
        result = project.export_pairs(
            file,
            format=format,
            status=status or (),
            kind=kind or (),
            runs=run or (),
            unpaired=unpaired,
            overwrite=overwrite,
        )
    emit(json, result, _exported(result))
    if not result.rows:
        name_next(context, "`pairs extract`, or widen the filter")


def _review(context: typer.Context, ids: list[str], status: str, json: bool) -> None:
    with wired(context, json) as project:
        from etude.data.pairs import review

        pairs = review(project.store, ids, status)
    emit(json, {"pairs": [_brief(pair) for pair in pairs]}, [f"Pair {pair.id} is {status}." for pair in pairs])


def _brief(pair: Pair) -> dict[str, object]:
    about = {
        "id": pair.id,
        "task_id": pair.chosen.task_id,
        "kind": pair.kind,
        "status": pair.status,
        "notes": pair.notes,
    }
    return about | {"chosen": pair.chosen.id, "rejected": pair.rejected.id}


def _whole(pair: Pair) -> Iterator[str]:
    yield f"Pair {pair.id}: task {pair.chosen.task_id}, {pair.kind}, {pair.status}" + f"\n{pair.notes}" * bool(
        pair.notes
    )
    yield from conversation(pair.chosen.transcript.prompt)
    for title, side in (("Chosen", pair.chosen), ("Rejected", pair.rejected)):
        yield f"\n{title}: attempt {side.id} of run {side.run}"
        yield from conversation(side.transcript.all_turns, side.verdict)


def _extracted(result: Extracted) -> Iterator[str]:
    yield f"{result.created} new pairs ({counts(result.kinds)}); {result.existing} existed."
    if result.over_cap:
        yield f"{result.over_cap} more are over the cap; raise --per-task for them."
    if result.flaky:
        yield f"Flaky, as one text both passed and failed: {some(result.flaky)}"
    if result.left_out:
        yield f"Attempts left out: {counts(result.left_out)}"
    if not (result.created or result.existing):
        yield "A pair needs a pass and a fail on one train task."


def _exported(result: Exported) -> Iterator[str]:
    if result.rows:
        yield f"Wrote {result.rows} rows ({counts(result.origins)}) to {result.file}, and a card to {result.card}"
    else:
        yield f"No pair matches, so {result.file} is empty."
    if result.left_out:
        yield f"Pairs left out: {counts(result.left_out)}"
