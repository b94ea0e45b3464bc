"""`etude policy`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.output import Json, PolicyName, emit, opened, table
from etude.core.words import decided, left_out, some, training

if TYPE_CHECKING:
    from etude.export.policy import ExportedPolicy
    from etude.project.policies import PolicyInfo


app = typer.Typer(no_args_is_help=True, help="See, promote, roll back and export policies.")


@app.command("list")
def list_policies(context: typer.Context, json: Json = False) -> None:
    """List the policies. A star marks the current one."""
    with opened(context, json) as project:
        policies = project.policies()
    rows = [("*" * one.current, one.id, _status(one), one.model, one.base_url or "") for one in policies]
    emit(json, {"policies": policies}, table(("", "policy", "status", "model", ""), rows))


@app.command("show")
def show_policy(context: typer.Context, policy: PolicyName = "current", json: Json = False) -> None:
    """Show how a policy was made, and its tests."""
    with opened(context, json) as project:
        info = project.policy(policy)
    emit(json, info, _described(info))


@app.command()
def promote(context: typer.Context, policy: PolicyName, json: Json = False) -> None:
    """Make a candidate current, proven or not."""
    with opened(context, json) as project:
        info = project.promote(policy)
    emit(json, info, _described(info))


@app.command()
def rollback(context: typer.Context, json: Json = False) -> None:
    """Undo the last promotion."""
    with opened(context, json) as project:
        info = project.rollback()
    emit(json, info, _described(info))


@app.command()
def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[
        str | None, typer.Option(metavar="adapter|merged|gguf", help="How to write weights; as an adapter by default.")
    ] = None,
    policy: Annotated[str, typer.Option(help="current, base, or the start of an id.")] = "current",
    json: Json = False,
) -> None:
    """Write a policy for other engines, such as vLLM, Ollama and llama.cpp, with a model card."""
    with opened(context, json) as project:
        exported = project.export_policy(folder, format=format, policy=policy)
    emit(json, exported, _exported(exported))


def _status(info: PolicyInfo) -> str:
    return f"{info.status}, unproven" if info.proven is False else info.status


def _described(info: PolicyInfo) -> Iterator[str]:
    yield f"Policy {info.id}: {_status(info)}{', current' * info.current}"
    yield f"Model: {info.model} at {info.base_url or info.command or info.revision}"
    for part in ("adapter", "skill", "examples", "constraint", "head", "fallback"):
        if folder := getattr(info, part):
            yield f"{part.capitalize()}: {folder}"
    if info.training:
        yield f"Built on {info.training.parent}: {training(info.training)}"
    for gate in info.gates:
        dev, refusals = gate["dev"], gate.get("refusals", ())
        changes = f"; {len(dev['fixed'])} fixed and {len(dev['broken'])} broken of {dev['n']}{left_out(dev['errors'])}"
        said = decided(gate["decision"], gate["p_value"], gate["alpha"], bool(refusals))
        yield f"Test {gate['number']} against {gate['baseline']}: {said}{changes}"
        yield from (f"  {refusal['reason']}" for refusal in refusals)


def _exported(exported: ExportedPolicy) -> Iterator[str]:
    yield f"Policy {exported.policy}, {'proven' if exported.proven else 'UNPROVEN'}, is in {exported.folder}."
    if exported.check:
        yield exported.check.sentence()
    how = "To run it, from that folder:" if exported.commands else "README.md says how to use them."
    yield f"Files: {some(exported.files)}. {how}"
    for engine, commands in exported.commands.items():
        yield f"\n{engine}"
        yield from (f"  {command}" for command in commands)
