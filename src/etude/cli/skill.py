"""`etude skill`, and `etude logs tasks`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli import show
from etude.cli.next_step import name_next
from etude.cli.output import Json, PolicyName, Seed, emit, opened, spent, table, wired
from etude.core.words import counts, one_line

if TYPE_CHECKING:
    from etude.improve.skill import SkillImprovement
    from etude.methods.skill.tasks import DraftedTasks
    from etude.methods.skill.versions import Applied, SkillDiff, SkillHistory
    from etude.project.policies import PolicyInfo

app = typer.Typer(no_args_is_help=True, help="Improve a SKILL.md, behind the same gate.")

Budget = Annotated[int | None, typer.Option(help="The most model calls to make. Run it again to go on.")]

_SPENT = "The budget is spent. Finished work is saved, and the same command goes on from there."


@app.command()
def improve(
    context: typer.Context,
    rounds: Annotated[int | None, typer.Option(help="Rounds of collecting and editing.")] = None,
    teacher: Annotated[
        bool | None, typer.Option("--teacher/--no-teacher", help="Have [teacher] write edits, or pick examples.")
    ] = None,
    repair: Annotated[
        str | None, typer.Option(metavar="teacher|reference|none", help="Who solves the tasks that the model cannot.")
    ] = None,
    budget: Budget = None,
    check: Annotated[bool, typer.Option(help="Check the tasks and their grader first.")] = True,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Edit a copy of the skill, gate it, and promote it if it wins."""
    with opened(context, json) as project:
        result = project.improve_skill(
            rounds=rounds, teacher=teacher, repair=repair, budget=budget, check=check, seed=seed
        )
    emit(json, result, _improved(result))
    if result.budget_spent:
        name_next(context, "`skill improve` with the same options, to go on")
    elif result.promoted:
        name_next(context, "`skill diff`, and then `skill apply`")
    elif result.candidate and not result.gated:
        name_next(context, "`skill diff {offer}`, and then `skill apply {offer}`", offer=result.candidate)
    elif result.improvement:
        name_next(context, show.step_after(result.improvement))


@app.command()
def diff(
    context: typer.Context,
    policy: Annotated[str | None, typer.Argument(help="By default current, or else the newest candidate.")] = None,
    json: Json = False,
) -> None:
    """Show what `apply` would change in your folder."""
    with wired(context, json) as project:
        from etude.methods.skill.versions import diff_skill

        result = diff_skill(project, policy)
    emit(json, result, _diff(result))
    if result.diff:
        name_next(context, "`skill apply {policy}`", policy=result.policy)


@app.command()
def apply(context: typer.Context, policy: PolicyName = "current", json: Json = False) -> None:
    """Write a policy's skill to your folder."""
    with opened(context, json) as project:
        applied = project.apply_skill(policy)
    emit(json, applied, _applied(applied))


@app.command()
def rollback(context: typer.Context, json: Json = False) -> None:
    """Undo the last `apply`."""
    with wired(context, json) as project:
        from etude.methods.skill.versions import roll_back_skill

        undone = roll_back_skill(project)
    emit(json, undone, [f"Undid the changes to {', '.join(undone.files)} in {undone.folder}."])


@app.command()
def history(context: typer.Context, json: Json = False) -> None:
    """List the edits that were tried, and those that were applied."""
    with wired(context, json) as project:
        from etude.methods.skill.versions import skill_history

        result = skill_history(project)
    emit(json, result, _history(result))


def tasks_from_logs(
    context: typer.Context,
    out: Annotated[Path, typer.Option("--out", "-o", help="A new file, in the project's folder.")] = Path(
        "tasks.jsonl"
    ),
    count: Annotated[int, typer.Option(help="The most requests to draft a task from.")] = 200,
    budget: Budget = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Have the teacher draft tasks with rubrics from imported logs, for you to review."""
    with wired(context, json) as project:
        from etude.methods.skill import tasks

        drafted = tasks.tasks_from_logs(project, out, count, budget, seed)
    emit(json, drafted, _drafted(drafted, out))
    if drafted.budget_spent:
        name_next(context, "`logs tasks` with the same options, to go on")


def _improved(result: SkillImprovement) -> Iterator[str]:
    if result.improvement:
        yield from show.improvement(result.improvement)
    else:
        if result.candidate:
            yield f"\nPolicy {result.candidate} is an offer: it was NOT GATED.\nSkill: {result.skill}"
        yield from result.advice
    yield from (f"Edit: {one_line(edit, 200)}" for edit in result.edits)
    yield from (f"{one.name:<6}  {'cached' if one.cached else 'made':<6}  {one.file}" for one in result.stages)
    yield from spent(result.usage)
    if result.already_current:
        yield f"Policy {result.candidate} was current already: another command promoted it, not this one."
    yield f"Current policy: {result.current}"
    if result.budget_spent:
        yield _SPENT


def _diff(result: SkillDiff) -> Iterator[str]:
    if not result.diff:
        yield f"There is no edit to show: policy {result.policy} would change no file."
        return
    yield f"Policy {result.policy} ({'proven' if result.proven else 'UNPROVEN'})"
    yield result.diff.removesuffix("\n")


def _applied(applied: Applied) -> Iterator[str]:
    proof = "" if applied.proven else ", which is UNPROVEN,"
    yield f"Applied the skill of policy {applied.policy}{proof} to {applied.folder}: {', '.join(applied.files)}"
    if applied.before is None:
        yield f'Name it in etude.toml: [model] skill = "{applied.folder}"'


def _history(result: SkillHistory) -> Iterator[str]:
    def row(one: PolicyInfo) -> tuple[str, ...]:
        gate, edit = one.gates[-1]["decision"] if one.gates else "not gated", one.training.edit if one.training else ""
        return "*" * one.current, one.id, one.status, gate, one_line(edit, 70)

    yield from table(("", "policy", "status", "gate", "edit"), map(row, result.candidates))
    for one in result.applied:
        notes = ("" if one.proven else ", unproven") + (f", rolled back {one.rolled_back}" if one.rolled_back else "")
        yield f"{one.applied}: applied {one.policy} to {one.folder}{notes}"


def _drafted(drafted: DraftedTasks, out: Path) -> Iterator[str]:
    yield from spent(drafted.usage)
    if drafted.budget_spent:
        yield _SPENT
        return
    yield f"{drafted.teacher} drafted {drafted.tasks} tasks from {drafted.requests} requests."
    yield f"Splits: {counts(drafted.splits)}. Dropped: {counts(drafted.dropped)}"
    if drafted.path:
        yield f"They are model-written. Review {drafted.path}, and then add to etude.toml:"
        yield f'\n[tasks]\npath = "{out.as_posix()}"\nenv = "rubric"'
