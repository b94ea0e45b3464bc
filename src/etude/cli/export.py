"""`etude policy export`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.options import Json
from etude.cli.output import emit, opened
from etude.core.words import some

if TYPE_CHECKING:
    from etude.project.export import ExportedPolicy


def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[str, typer.Option(metavar="adapter|merged|gguf", help="What to write.")] = "adapter",
    policy: Annotated[str, typer.Option(help="current, base, or the start of an id.")] = "current",
    json: Json = False,
) -> None:
    """Write a policy for vLLM, Ollama or llama.cpp, with a model card."""
    with opened(context, json) as project:
        exported = project.export_policy(folder, format=format, policy=policy)
    emit(json, exported, _lines(exported))


def _lines(exported: ExportedPolicy) -> Iterator[str]:
    yield f"Policy {exported.policy}, {'proven' if exported.proven else 'UNPROVEN'}, is in {exported.folder}."
    yield f"Files: {some(exported.files)}. To run it, from that folder:"
    for engine, commands in exported.commands.items():
        yield f"\n{engine}"
        yield from (f"  {command}" for command in commands)
