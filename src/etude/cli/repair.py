"""`etude repair`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.next_step import name_next
from etude.cli.output import Json, Seed, conversation, emit, fail, table, wired
from etude.core.words import some

if TYPE_CHECKING:
    from etude.data.repairs import RepairView, Solved

app = typer.Typer(no_args_is_help=True, help="Solve the train tasks that no chain solved.")

Run = Annotated[str | None, typer.Option(help="Only this run's items.")]
TaskId = Annotated[str, typer.Argument(help="The task's id.")]

_MOST_BYTES = 10**7


@app.command("list")
def list_queue(context: typer.Context, run: Run = None, json: Json = False) -> None:
    """List the queue, oldest first."""
    with wired(context, json) as project:
        from etude.data.repairs import list_repairs

        items = list_repairs(project.store, run)
    rows = [(item.task_id, item.run, item.status, item.source or "") for item in items]
    emit(json, {"repairs": items}, table(("task", "run", "status", "by"), rows) if rows else ["The queue is empty."])


@app.command()
def show(context: typer.Context, task: TaskId, json: Json = False) -> None:
    """Show a task's prompt, one failure and any solution."""
    with wired(context, json) as project:
        from etude.data.repairs import view_repair

        view = view_repair(project.store, task)
    emit(json, view, _viewed(view))


@app.command()
def solve(
    context: typer.Context,
    tasks: Annotated[list[str] | None, typer.Argument(help="Their ids. By default, all that are open.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="teacher|reference", help="By default the teacher, if there is one.")
    ] = None,
    run: Run = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Get solutions, and keep those that pass the grader."""
    with wired(context, json) as project:
        from etude.data.repairs import solve_repairs

        result = solve_repairs(project, source, tasks or (), run, seed)
    emit(json, result, _solved(result))
    if result.open:
        name_next(context, "`repair submit TASK FILE` with a solution of your own, or `train`")


@app.command()
def submit(
    context: typer.Context,
    task: TaskId,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="Your reply to the prompt; - is standard input.")],
    json: Json = False,
) -> None:
    """Grade your own solution, and keep it if it passes."""
    with wired(context, json) as project:
        from etude.data.repairs import submit_repair
        from etude.files.text import read_text

        verdict = submit_repair(project, task, read_text(file, "the solution", _MOST_BYTES))
    emit(json, verdict, conversation((), verdict))
    if verdict.outcome != "pass":
        fail("the solution did not pass, so it was not kept", 1)


def _viewed(view: RepairView) -> Iterator[str]:
    yield f"Task {view.item.task_id} of run {view.item.run}: {view.item.status}"
    if view.failure:
        failed = view.failure.transcript
        yield from conversation([*failed.prompt, *failed.all_turns], view.failure.verdict)
    if view.solution:
        yield f"\nSolution ({view.item.source or 'imported'}):"
        yield from conversation(view.solution.transcript.all_turns, view.solution.verdict)


def _solved(result: Solved) -> Iterator[str]:
    yield f"The {result.source} solved {len(result.solved)} of {len(result.solved) + len(result.open)} tasks."
    if result.open:
        yield f"Still open: {some(result.open)}."
