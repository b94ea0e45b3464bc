"""`etude improve`, and its steps one by one."""

from pathlib import Path
from typing import Annotated, Any

import typer

from etude.cli import show
from etude.cli.next_step import name_next, without
from etude.cli.output import Json, PolicyName, PolicyOption, Ray, Seed, emit, fail, opened, require, spent, wired

Unverified = Annotated[bool | None, typer.Option("--unverified", help="Train on samples whatever their verdict.")]
Split = Annotated[str, typer.Option(metavar="train|dev|test|all", help="The tasks to run on.")]

_METHODS = "auto races them: head, constrained, examples, references, skill, sft, dpo and grpo."


def improve(
    context: typer.Context,
    rounds: Annotated[int | None, typer.Option(help="Rounds of collecting and training.")] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help=_METHODS)] = None,
    minutes: Annotated[float | None, typer.Option(help="The most that the race may take; 20 by default.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Try a sample of train and of test.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, its calls and its cost.")] = False,
    gate: Annotated[bool, typer.Option(help="Test the winner on dev, and promote it if it wins.")] = True,
    repair: Annotated[
        str | None, typer.Option(metavar="teacher|reference|none", help="Who solves the tasks that the model cannot.")
    ] = None,
    unverified: Unverified = None,
    check: Annotated[bool, typer.Option(help="Check the tasks, their grader and the memory first.")] = True,
    collect_only: Annotated[
        bool, typer.Option("--collect-only", help="Stop after collection, so that a server can give up its GPU.")
    ] = False,
    ray: Ray = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Find what works best on the train rows, gate it, and promote it if it wins."""
    options: dict[str, Any] = {"rounds": rounds, "method": method, "repair": repair, "unverified": unverified}
    options["minutes"] = minutes
    if dry_run:
        with wired(context, json) as project:
            from etude.improve.loop import Scope, plan, search_for
            from etude.methods.method import Options

            planned = plan(project, search_for(project, Options(**options, seed=seed)), Scope(check, limit, gate), seed)
        emit(json, planned, show.planned(planned))
        name_next(context, without("improve", "--dry-run"))
        return
    if collect_only and ray:
        raise typer.BadParameter(
            "use `etude collect --ray`, whose attempts improve then finds", param_hint="--collect-only"
        )
    if collect_only:
        with wired(context, json) as project:
            from etude.improve.loop import collect_first
            from etude.methods.method import Options

            collection = collect_first(project, Options(**options, seed=seed), check)
        emit(json, collection, show.collection(collection))
        name_next(context, "stop the server, and run " + without("improve", "--collect-only"))
        return
    with opened(context, json) as project:
        improvement = project.improve(**options, limit=limit, gate=gate, check=check, ray=ray, seed=seed)
    emit(json, improvement, show.improvement(improvement))
    name_next(context, show.step_after(improvement) if gate else without("improve", "--no-gate"))


def distill(
    context: typer.Context,
    max_loss: Annotated[
        float | None, typer.Option(metavar="RATE", help="The most that may be lost, up to 0.5; 0.05 by default.")
    ] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", help="Send at most so many requests.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The most that the race may take; 20 by default.")] = None,
    recheck: Annotated[
        int | None, typer.Option(metavar="N", help="Ask so many again, to see if the teacher agrees with itself.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the teacher's calls and their cost.")] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Replace the teacher on one job with a small student, within a proven bound on the loss."""
    with opened(context, json) as project:
        result = project.distill(
            max_loss=max_loss, budget=budget, minutes=minutes, recheck=recheck, dry_run=dry_run, seed=seed
        )
    emit(json, result, result.advice if dry_run else show.distilled(result))
    if dry_run:
        name_next(context, without("distill", "--dry-run"))
    elif result.promoted:
        name_next(context, "`serve`, or `predict FILE --out FILE`")


def collect(
    context: typer.Context,
    split: Split = "train",
    policy: PolicyOption = "current",
    k: Annotated[int | None, typer.Option("--k", "-k", help="Chains for each task.")] = None,
    retries: Annotated[int | None, typer.Option(help="Retries with feedback in each chain.")] = None,
    band: Annotated[bool, typer.Option("--band", help="Further chains, on tasks that both passed and failed.")] = False,
    ray: Ray = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Make and grade attempts. Run it again to resume."""
    with opened(context, json) as project:
        collection = project.collect(split=split, policy=policy, k=k, retries=retries, band=band, ray=ray, seed=seed)
    emit(json, collection, [*show.collection(collection), *spent(collection.usage)])
    if collection.broken:
        fail("every attempt ended in an error", 1)
    if split in ("dev", "test"):
        name_next(context, "`stats {run}`", run=collection.run)


def grade(context: typer.Context, replies: Path, json: Json = False) -> None:
    """Grade a file of task_id and reply."""
    with opened(context, json) as project:
        results = project.grade(replies)
    emit(json, {"results": results}, show.graded(results))


def train(
    context: typer.Context,
    run: Annotated[list[str] | None, typer.Option(help="A run to learn from. Can be repeated.")] = None,
    method: Annotated[str | None, typer.Option(metavar="sft|dpo|grpo", help="How to train.")] = None,
    unverified: Unverified = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Train a candidate on collected attempts, or with GRPO on new ones."""
    with opened(context, json) as project:
        trained = project.train(runs=run or (), method=method, unverified=unverified, seed=seed)
    emit(json, trained, show.trained(trained))
    name_next(context, "`compare current {candidate}`", candidate=trained.candidate)


def evaluate(
    context: typer.Context,
    policy: PolicyName = "current",
    split: Split = "dev",
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use every row of it, in place of a split.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", help="Samples for each task. One is decoded as at the gate.")] = 1,
    fail_under: Annotated[
        float | None, typer.Option(metavar="RATE", help="Exit with 3 if pass@1 is lower. From 0 to 1.")
    ] = None,
    ray: Ray = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Measure pass@1 and pass@k, with intervals."""
    with opened(context, json) as project:
        evaluation = project.eval(policy, split=split, tasks=tasks, k=k, fail_under=fail_under, ray=ray, seed=seed)
    emit(json, evaluation, show.evaluation(evaluation))
    if evaluation.causes:
        name_next(context, "`runs show {run} --outcome fail`", run=evaluation.run)
    require(evaluation.met)


def compare(
    context: typer.Context,
    baseline: PolicyName,
    candidate: PolicyName,
    required: Annotated[
        str | None, typer.Option("--require", metavar="better|not-worse", help="Exit with 3 unless the candidate is.")
    ] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Test two policies on dev, as the gate does."""
    with opened(context, json) as project:
        result = project.compare(baseline, candidate, require=required, seed=seed)
    emit(json, result, show.compared(result))
    name_next(context, "`policy promote {candidate}`" if result.decision == "better" else None)
    require(result.met)
