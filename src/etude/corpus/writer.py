"""Changing a corpus. A crash leaves it as at the last commit, and a commit never falls inside a document."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tantivy import IndexWriter

from etude.corpus.chunks import Chunk
from etude.corpus.corpus import Corpus
from etude.corpus.faults import changing
from etude.corpus.index import KEY, STAMP, Stamp, key_of, to_document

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
