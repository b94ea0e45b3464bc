"""`etude corpus`."""

from __future__ import annotations

import json as jsonlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.next_step import name_next, without
from etude.cli.output import Json, Seed, emit, fail, spent, table, working
from etude.core.errors import InputError
from etude.core.words import counts, some
from etude.project.progress import TerminalProgress

if TYPE_CHECKING:
    from etude.corpus.chunks import Results
    from etude.corpus.corpora import Corpora
    from etude.corpus.ingest import Ingested
    from etude.data.questions.task_file import Written

app = typer.Typer(no_args_is_help=True, help="Index documents, search them, and write questions about them.")

Name = Annotated[str, typer.Argument(help="The corpus.")]

_STOPPED = {
    "count": "",
    "budget": "The budget is used up. Raise --budget to go on.",
    "tries": "The tries are used up. Use a stronger teacher, another --seed, or more documents.",
}


@app.command()
def ingest(
    context: typer.Context,
    name: Name,
    paths: Annotated[list[Path], typer.Argument(help="Files and folders.")],
    language: Annotated[str | None, typer.Option(help="For stemming: english at first, another, or none.")] = None,
    chunk_size: Annotated[int | None, typer.Option(help="The most characters of a chunk; 2000 at first.")] = None,
    embed: Annotated[str | None, typer.Option(metavar="MODEL", help="Embed chunks, for hybrid search.")] = None,
    json: Json = False,
) -> None:
    """Index documents. Run it again to take in what changed."""
    from etude.corpus.ingest import ingest

    with working(json):
        options = {"language": language, "chunk_size": chunk_size, "embed": embed}
        ingested = ingest(_corpora(context), name, paths, TerminalProgress(), **options)
    emit(json, ingested, _ingested(ingested))
    if ingested.unreadable and not ingested.corpus.chunks:
        fail("no document could be read, so the corpus is empty", 2)


@app.command("list")
def list_corpora(context: typer.Context, json: Json = False) -> None:
    """List the corpora."""
    with working(json):
        corpora = _corpora(context).all()
    rows = [(one.name, str(one.chunks), one.language, one.embed or "-", one.id) for one in corpora]
    lines = table(("name", "chunks", "language", "embeddings", "id"), rows) if rows else ["No corpus yet."]
    emit(json, {"corpora": corpora}, lines)
    if not corpora:
        name_next(context, "`corpus ingest NAME PATH`")


@app.command()
def search(
    context: typer.Context,
    name: Name,
    query: Annotated[str, typer.Argument(help="Plain words.")],
    limit: Annotated[int, typer.Option(help="The most hits to show.")] = 10,
    offset: Annotated[int, typer.Option(help="Hits to skip.")] = 0,
    filters: Annotated[str | None, typer.Option(metavar="JSON", help="A filter on metadata.")] = None,
    mode: Annotated[str | None, typer.Option(metavar="bm25|hybrid", help="Hybrid, if there are embeddings.")] = None,
    json: Json = False,
) -> None:
    """Search a corpus."""
    from etude.corpus.chunks import Search

    with working(json):
        request = Search.of(query, limit=limit, offset=offset, filters=_parsed(filters), mode=mode)
        found = _corpora(context).open(name).search(request)
    emit(json, found, _found(found, offset))


@app.command()
def questions(
    context: typer.Context,
    name: Name,
    count: Annotated[int | None, typer.Option(help="Questions to keep; 500 by default.")] = None,
    budget: Annotated[int | None, typer.Option(help="The most tokens that the teacher may use.")] = None,
    out: Annotated[Path | None, typer.Option(help="The file to write; by default the project's task file.")] = None,
    multi_hop: Annotated[float | None, typer.Option(help="The share of tries on two chunks; 0.3 by default.")] = None,
    drop_trivial: Annotated[bool, typer.Option("--drop-trivial", help="Drop what one plain search finds.")] = False,
    model: Annotated[str | None, typer.Option(help="The teacher, in place of that of etude.toml.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The server that runs --model.")] = None,
    api_key_env: Annotated[str | None, typer.Option(help="The variable that holds that server's key.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="For each reply; 128 by default, too few to reason.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the tokens.")] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Have the teacher write a task file. Run it again to resume."""
    from etude.data.questions.task_file import Questions

    limits = {"count": count, "budget": budget, "max_tokens": max_tokens}
    with working(json):
        job = Questions(
            context.obj, name, TerminalProgress(), **limits, multi_hop=multi_hop, drop_trivial=drop_trivial, seed=seed
        )
        written = None if dry_run else job.write(out, {"name": model, "base_url": base_url, "api_key_env": api_key_env})
    emit(json, written or job.estimate, _written(written) if written else [str(job.estimate)])
    if dry_run:
        name_next(context, without("corpus questions {name}", "--dry-run"))
    elif written and written.path:
        name_next(context, "`improve`")


@app.command()
def delete(context: typer.Context, name: Name, json: Json = False) -> None:
    """Delete a corpus. The files that it was made from stay."""
    with working(json):
        _corpora(context).delete(name)
    emit(json, {"deleted": name}, [f"Deleted the corpus {name}."])


def _corpora(context: typer.Context) -> Corpora:
    from etude.corpus.corpora import Corpora

    return Corpora(context.obj)


def _parsed(filters: str | None) -> object:
    try:
        return None if filters is None else jsonlib.loads(filters)
    except (ValueError, RecursionError) as error:
        example = '{"field": "year", "op": "gte", "value": 2024}'
        raise InputError(f"--filters is not JSON ({error}). Write it as in '{example}'") from None


def _ingested(result: Ingested) -> Iterator[str]:
    kinds = ("added", "changed", "unchanged", "removed", "empty")
    documents = counts({kind: count for kind in kinds if (count := getattr(result, kind))})
    yield f"The corpus {result.corpus.name} has {result.corpus.chunks} chunks. Documents: {documents}."
    if result.skipped:
        yield f"Skipped, being of other kinds: {some(result.skipped)}"
    if result.unreadable:
        yield "Unreadable:"
        yield from (f"  {one.reason}" for one in result.unreadable)


def _written(result: Written) -> Iterator[str]:
    tokens = f"about {result.tokens:,} tokens in all"
    yield f"Kept {result.questions} of {result.tried} questions by {result.teacher}, for {tokens}."
    yield f"Dropped: {counts(result.dropped)}."
    yield from spent(result.usage)
    if result.errors:
        yield f"{result.errors} tries ended in an error. The same command makes them again."
    if advice := _STOPPED[result.stopped]:
        yield advice
    if result.path:
        yield f"Wrote {result.path}: {counts(result.splits)}; {result.multi_hop} are multi-hop."
        yield "A model wrote them, so read some."


def _found(found: Results, offset: int) -> Iterator[str]:
    for rank, hit in enumerate(found.results, offset + 1):
        yield f"{rank}. {' > '.join(filter(None, [hit.source, hit.heading]))}  ({hit.score:.2f})"
        yield textwrap.fill(hit.content, 120, initial_indent="   ", subsequent_indent="   ", max_lines=3)
    yield f"{len(found.results)} of {found.total} chunks."
