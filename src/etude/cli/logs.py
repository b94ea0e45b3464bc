"""The commands that read other programs' records: `logs`, `import` and `pretrain`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.output import Json, Seed, command, emit, table, working
from etude.core.errors import InputError
from etude.core.words import counts
from etude.files.writing import STATE
from etude.logs.settings import find_files
from etude.project.progress import TerminalProgress

if TYPE_CHECKING:
    from etude.data.imports import Imported
    from etude.logs.export import Export
    from etude.logs.settings import ReadSettings
    from etude.logs.summary import Inspection
    from etude.train.pretrain.run import Pretrained


app = typer.Typer(no_args_is_help=True, help="Turn agent logs into training data.")
import_app = typer.Typer(no_args_is_help=True, help="Take over another program's attempts.")
Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or globs.")]
RoleMap = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="NAME=SPEAKER", help="A role or sender is human, agent, env or system. Repeatable."),
]
Near = Annotated[float, typer.Option(help="The similarity from which conversations are near-duplicates.")]
KeepNear = Annotated[bool, typer.Option("--keep-near", help="Keep near-duplicates.")]
Ids = Annotated[bool | None, typer.Option("--collapse-ids/--keep-ids", help="Turn UUIDs and hashes into <id>.")]
Jobs = Annotated[int | None, typer.Option(help="Processes that read. By default, one for each core.")]
Scope = Annotated[str | None, typer.Option(metavar="full|voice|assistant", help="Whose words to keep.")]
Scheme = Annotated[str, typer.Option(metavar="voice|reasoning", help="The role markers of documents.")]
Marker = Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a marker. Repeatable.")]


@app.command()
def inspect(
    paths: Paths,
    role: RoleMap = None,
    near: Near = 0.8,
    keep_near: KeepNear = False,
    jobs: Jobs = None,
    json: Json = False,
) -> None:
    """Count what logs hold, what cannot be read, and what cleaning would remove."""
    from etude.logs import loader

    with working(json):
        inspection = loader.inspect(find_files(paths), _reading(role, near, keep_near, None, jobs), TerminalProgress())
    emit(json, inspection, _inspected(inspection))


@app.command("export")
def export_logs(
    paths: Paths,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")] = Path("export"),
    form: Annotated[str, typer.Option("--format", metavar="text|sft", help="Documents, or TRL's messages.")] = "text",
    scope: Scope = None,
    scheme: Scheme = "voice",
    marker: Marker = None,
    dev: Annotated[float, typer.Option(help="The share of conversations for dev.jsonl.")] = 0.05,
    test: Annotated[float, typer.Option(help="The share of conversations for test.jsonl.")] = 0,
    min_reward: Annotated[float | None, typer.Option(help="Keep only conversations with such a reward.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="A model whose tokenizer counts the tokens.")] = None,
    role: RoleMap = None,
    near: Near = 0.8,
    keep_near: KeepNear = False,
    collapse_ids: Ids = None,
    jobs: Jobs = None,
    json: Json = False,
) -> None:
    """Write cleaned conversations as training data."""
    from etude.core.settings import checked
    from etude.logs.export import export
    from etude.logs.settings import WriteSettings

    with working(json):
        style = {"format": form, "scope": scope, "scheme": scheme, "markers": _mapping("--marker", marker)}
        settings = checked(WriteSettings, **style, dev=dev, test=test, min_reward=min_reward, tokenizer=tokenizer)
        cleaning = _reading(role, near, keep_near, collapse_ids, jobs)
        done = export(find_files(paths), out.expanduser(), cleaning, settings, TerminalProgress())
    emit(json, done, _exported(done, out))


@app.command("import")
def import_(
    context: typer.Context,
    paths: Paths,
    name: Annotated[str, typer.Option(help="Imports under one name make one run.")] = "logs",
    pass_reward: Annotated[float, typer.Option(help="The least reward that is a pass.")] = 1,
    role: RoleMap = None,
    near: Near = 0.8,
    keep_near: KeepNear = False,
    collapse_ids: Ids = None,
    jobs: Jobs = None,
    json: Json = False,
) -> None:
    """Store cleaned conversations as attempts. Run it again to add what is new."""
    from etude.core.settings import checked
    from etude.data.imports import ImportSettings, import_logs

    with working(json):
        settings = checked(ImportSettings, name=name, pass_reward=pass_reward)
        cleaning = _reading(role, near, keep_near, collapse_ids, jobs)
        done = import_logs(find_files(paths), context.obj.expanduser(), cleaning, settings, TerminalProgress())
    emit(json, done, _imported(done, context.obj))


@import_app.command()
def blitz(context: typer.Context, file: Path, json: Json = False) -> None:
    """Import a blitz-cli database, which is left as it is."""
    from etude.data.imports import import_blitz
    from etude.store.store import Store

    with working(json), closing(Store(context.obj.expanduser() / STATE)) as store:
        result = import_blitz(store, file, TerminalProgress())
    lines = [
        f"Read {result.attempts} attempts, {result.pairs} pairs and {result.queued} queued tasks.",
        f"New: {counts(result.added)}" + (f". Pairs left out: {counts(result.left_out)}" if result.left_out else ""),
        f"Next: {command(context.obj, 'pairs list')}",
    ]
    emit(json, result, lines)


def pretrain(
    context: typer.Context,
    paths: Paths,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model's folder, which must be new.")] = Path("model"),
    size: Annotated[str, typer.Option(metavar="tiny|small|base", help="8M, 33M or 80M parameters.")] = "tiny",
    start: Annotated[Path | None, typer.Option("--from", help="The folder of an earlier model to go on from.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The most time to train for.")] = None,
    steps: Annotated[int | None, typer.Option(help="By default, four passes or 20 tokens a parameter.")] = None,
    window: Annotated[int | None, typer.Option("--context", help="Tokens in a sequence.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Sequences in a step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="At its peak. By default it follows the size.")] = None,
    scope: Scope = None,
    scheme: Scheme = "voice",
    marker: Marker = None,
    role: RoleMap = None,
    near: Near = 0.8,
    keep_near: KeepNear = False,
    collapse_ids: Ids = None,
    jobs: Jobs = None,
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
        writing = checked(WriteSettings, scope=scope, scheme=scheme, markers=_mapping("--marker", marker))
        cleaning, files = _reading(role, near, keep_near, collapse_ids, jobs), find_files(paths)
        from etude.train.pretrain import run

        cache = StageCache(context.obj.expanduser() / STATE / "cache")
        done = run.pretrain(files, out.expanduser(), cleaning, writing, settings, cache, TerminalProgress())
    emit(json, done, _pretrained(done, out))


def _reading(role: list[str] | None, near: float, keep_near: bool, ids: bool | None, jobs: int | None) -> ReadSettings:
    from etude.core.settings import checked
    from etude.logs.settings import ReadSettings

    roles = _mapping("--role", role)
    settings = checked(ReadSettings, roles=roles, near=near, collapse_ids=ids, jobs=jobs)
    return settings.model_copy(update={"near": None}) if keep_near else settings


def _mapping(option: str, given: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in given or () if "=" not in pair]:
        raise InputError(f"{option} takes two names with = between them, not {wrong[0]!r}")
    return {name.strip(): value.strip() for name, _, value in (pair.rpartition("=") for pair in given or ())}


def _inspected(read: Inspection) -> Iterator[str]:
    yield f"Files: {read.files}. Conversations: {read.conversations} ({counts(read.formats)})"
    names = ("human_turns", "assistant_messages", "tool_calls", "tool_results", "interruptions")
    yield f"Messages: {counts({name: getattr(read, name) for name in names})}"
    if read.senders:
        yield "Senders: " + ", ".join(f"{name} ({count})" for name, count in read.senders.items())
    yield f"Redacted: {counts(read.redacted)}"
    yield f"Duplicates: {counts(read.duplicates)}"
    yield f"Skipped records: {read.skipped}"
    for skip in read.skips:
        more = ", ..." if skip.count > len(skip.places) else ""
        yield f"  {skip.count} x {skip.reason}: {', '.join(skip.places)}{more}"


def _exported(done: Export, out: Path) -> Iterator[str]:
    yield from _inspected(done.read)
    rows = [
        (scope, f"{size.documents:,}", f"{size.duplicates:,}", f"{size.tokens:,}")
        for scope, size in done.scopes.items()
    ]
    yield from table(("scope", "documents", "duplicates", "tokens" if done.tokenizer else "tokens (estimated)"), rows)
    yield f"Wrote the {done.scope} scope as {done.format} to {out}: {counts(done.rows)}"
    yield f"Left out: {counts(done.left_out)}"


def _imported(done: Imported, folder: Path) -> Iterator[str]:
    yield from _inspected(done.read)
    yield f"Added {done.added} conversations, and replaced {done.grown} that have grown"
    yield f"Left out: {counts(done.left_out)}"
    yield f"Run {done.run} holds {done.attempts} ({counts(done.splits)}): {done.passed} passed, {done.failed} failed"
    train = f"train --run {done.run}" + ("" if done.passed else " --unverified")
    yield f"Next: {command(folder, 'skill improve')} to edit a skill, or {command(folder, train)} for an adapter"


def _pretrained(done: Pretrained, out: Path) -> Iterator[str]:
    yield from _inspected(done.read)
    yield f"{done.parameters:,} parameters saw {done.tokens_seen:,} tokens, from a corpus of {done.corpus_tokens:,}"
    bits = done.bits_per_byte
    baselines = f"unigram {bits.unigram:.3f}, gzip {bits.gzip:.3f}, xz {bits.xz:.3f}"
    yield f"Bits per byte on {bits.bytes:,} held-out bytes: {bits.model:.3f} ({baselines})"
    for sample in done.samples:
        yield "Sample:\n" + textwrap.indent(sample.strip(), "  ")
    yield f'To use it, set in etude.toml: [model] name = "{out.expanduser().resolve().as_posix()}"'
