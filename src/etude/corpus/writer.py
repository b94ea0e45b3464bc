"""Changing a corpus. A crash leaves it as at the last commit, and a commit never falls inside a document."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator
from tantivy import IndexWriter

from etude.core.hashing import digest
from etude.core.settings import Settings
from etude.corpus.chunks import MAX_UPLOAD, Chunk, NotFound, check_metadata, checked_source
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import Corpus
from etude.corpus.index import KEY, STAMP, Stamp, changing, key_of, to_document
from etude.corpus.settings import MAX_CHUNK
from etude.files.rows import parsed_row

COMMIT_SECONDS = 10.0
EMBED_AT_ONCE = 256

_HEAP_BYTES = 128_000_000


class Writer:
    """Get one from `writing`."""

    def __init__(self, corpus: Corpus, writer: IndexWriter) -> None:
        self._folder, self._vectors, self._writer = corpus.folder, corpus.vectors, writer
        self._to_embed: list[Chunk] = []
        self._changed = False
        self._committed_at = time.monotonic()

    def put(self, stamp: Stamp, chunks: Sequence[Chunk], replacing: Stamp | None = None) -> None:
        """Add a document's chunks, in one step with removing its earlier version."""
        if replacing:
            self.remove(replacing)
        with changing(self._folder):
            for chunk in chunks:
                self._writer.add_document(to_document(chunk, stamp))
        self._changed = True
        if self._vectors:
            self._to_embed += chunks
            if len(self._to_embed) >= EMBED_AT_ONCE:
                self._embed()

    def remove(self, stamp: Stamp) -> None:
        self._writer.delete_documents_by_term(STAMP, stamp.term)
        self._changed = True

    def remove_chunk(self, chunk_id: str) -> None:
        self._writer.delete_documents_by_term(KEY, key_of(chunk_id))
        self._changed = True

    def checkpoint(self) -> None:
        """Commit, if the last commit was a while ago."""
        if time.monotonic() - self._committed_at >= COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        if self._changed:  # an empty commit would still make a new revision
            self._embed()
            with changing(self._folder):
                self._writer.commit()
        self._changed, self._committed_at = False, time.monotonic()

    def _embed(self) -> None:
        if self._vectors:
            self._vectors.add(self._to_embed)
        self._to_embed = []


@contextmanager
def writing(corpus: Corpus) -> Iterator[Writer]:
    """Commits when the block ends without an error. The caller holds the corpus's lock."""
    with changing(corpus.folder):
        index_writer = corpus.index.writer(_HEAP_BYTES, num_threads=1)  # one thread keeps chunks, and so ties, in order
    try:
        writer = Writer(corpus, index_writer)
        yield writer
        writer.commit()
    finally:
        with suppress(ValueError):  # what is committed stands, and any other failure is on its way up already
            index_writer.wait_merging_threads()


class NewChunk(Settings):
    """One that a client has cut itself."""

    content: str = Field(max_length=MAX_CHUNK, pattern=r"\S")
    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _Known.model_validate(self.metadata)
        return self


class Upload(Settings):
    chunks: Annotated[list[NewChunk], Field(min_length=1, max_length=MAX_UPLOAD)]


def upload(corpora: Corpora, name: str, new: Sequence[NewChunk]) -> list[str]:
    """Add all of the chunks or none, and return their ids. One that is there already stays as it is.

    A chunk without a position comes after those that were uploaded for its source before.
    """
    chunks = [_chunk(one, f"chunks.{number}") for number, one in enumerate(new)]
    with corpora.locked(name) as corpus, writing(corpus) as writer:
        added: Counter[str] = Counter()
        for chunk in {chunk.id: chunk for chunk in chunks if not corpus.chunk(chunk.id)}.values():
            stamp = Stamp("", chunk.source, "")
            position = corpus.size_of(stamp) + added[chunk.source]
            writer.put(stamp, [replace(chunk, metadata={"position": position, **chunk.metadata})])
            added[chunk.source] += 1
    return [chunk.id for chunk in chunks]


def delete_chunk(corpora: Corpora, name: str, chunk_id: str) -> None:
    with corpora.locked(name) as corpus, writing(corpus) as writer:
        if not corpus.chunk(chunk_id):
            raise NotFound(f"the corpus {corpus.info.name!r} has no chunk {chunk_id[:80]!r}")
        writer.remove_chunk(chunk_id)


class _Known(Settings):
    """The metadata that Etude itself reads."""

    model_config = ConfigDict(extra="allow", strict=True)

    source: str = ""
    position: int = Field(default=0, ge=0)
    headings: list[str] = Field(default_factory=list)


def _chunk(new: NewChunk, where: str) -> Chunk:
    """The id follows the metadata too, so that equal text for two tenants is two chunks."""
    metadata = parsed_row(new.metadata, where).values
    check_metadata(metadata, where)
    chunk_id = digest(new.content, metadata)[:16]
    source = checked_source(metadata.get("source", chunk_id), where)
    return Chunk(chunk_id, new.content, {"headings": [], **metadata, "source": source})
