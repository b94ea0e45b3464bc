"""`etude pretrain`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli import logs
from etude.cli.options import Json, Seed
from etude.cli.output import emit, working
from etude.files.state import STATE
from etude.logs.paths import find_files
from etude.project.terminal import TerminalProgress

if TYPE_CHECKING:
    from etude.train.pretrain.run import Pretrained


def pretrain(
    context: typer.Context,
    paths: logs.Paths,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model's folder, which must be new.")] = Path("model"),
    size: Annotated[str, typer.Option(metavar="tiny|small|base", help="8M, 33M or 80M parameters.")] = "tiny",
    start: Annotated[Path | None, typer.Option("--from", help="The folder of an earlier model to go on from.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The most time to train for.")] = None,
    steps: Annotated[int | None, typer.Option(help="By default, four passes or 20 tokens a parameter.")] = None,
    window: Annotated[int | None, typer.Option("--context", help="Tokens in a sequence.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Sequences in a step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="At its peak. By default it follows the size.")] = None,
    scope: logs.Scope = None,
    scheme: logs.Scheme = "voice",
    marker: logs.Marker = None,
    role: logs.RoleMap = None,
    near: logs.Near = 0.8,
    keep_near: logs.KeepNear = False,
    collapse_ids: logs.Ids = None,
    jobs: logs.Jobs = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Train a tokenizer and a small model from scratch on logs. Run it again to resume."""
    from etude.core.settings import checked
    from etude.files.cache import StageCache
    from etude.logs.settings import WriteSettings
    from etude.train.pretrain.settings import PretrainSettings

    with working(json):
        schedule = {"minutes": minutes, "steps": steps, "batch_size": batch_size, "learning_rate": learning_rate}
        settings = checked(PretrainSettings, size=size, start=start, context=window, seed=seed, **schedule)
        writing = checked(WriteSettings, scope=scope, scheme=scheme, markers=logs.pairs("--marker", marker))
        reading, files = logs.reading(role, near, keep_near, collapse_ids, jobs), find_files(paths)
        from etude.train.pretrain import run

        cache = StageCache(context.obj.expanduser() / STATE / "cache")
        done = run.pretrain(files, out.expanduser(), reading, writing, settings, cache, TerminalProgress())
    emit(json, done, _lines(done, out))


def _lines(done: Pretrained, out: Path) -> Iterator[str]:
    yield from logs.inspected(done.read)
    yield f"{done.parameters:,} parameters saw {done.tokens_seen:,} tokens, from a corpus of {done.corpus_tokens:,}"
    bits = done.bits_per_byte
    baselines = f"unigram {bits.unigram:.3f}, gzip {bits.gzip:.3f}, xz {bits.xz:.3f}"
    yield f"Bits per byte on {bits.bytes:,} held-out bytes: {bits.model:.3f} ({baselines})"
    for sample in done.samples:
        yield "Sample:\n" + textwrap.indent(sample.strip(), "  ")
    yield f'To use it, set in etude.toml: [model] name = "{out.expanduser().resolve().as_posix()}"'
