"""A corpus on this machine, as it was when it was opened. Any number of threads may search it."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from tantivy import DocAddress, Occur, Query

from etude.core.errors import InputError
from etude.corpus import fusion
from etude.corpus.analysis import Analysis
from etude.corpus.chunks import Chunk, Hit, Results
from etude.corpus.faults import reading
from etude.corpus.filters import parse_filter
from etude.corpus.index import KEY, STAMP, WORDS, Stamp, key_of, open_index, record_of
from etude.corpus.manifest import INDEX, Manifest, revision_of
from etude.corpus.request import Search
from etude.corpus.settings import CorpusInfo
from etude.corpus.tags import filter_query
from etude.corpus.vectors import Matrix, Vectors

_CHUNK_ID = re.compile("[0-9a-f]{16}")


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.read(folder)
        language, embed = self.manifest.settings.language, self.manifest.embed
        self.analysis = Analysis(language)
        self.vectors = Vectors(folder, embed) if embed else None
        with reading(folder):
            revision = revision_of(folder)  # first: a commit in between then makes this look stale, never fresh
            self.index = open_index(folder / INDEX, self.analysis)
        self._schema, self._searcher = self.index.schema, self.index.searcher()
        chunks, model = self._searcher.num_docs, embed.name if embed else None
        self.info = CorpusInfo(self.manifest.id, self.manifest.name, chunks, language, model, revision)

    def search(self, search: Search) -> Results:
        """Best first. A query without a word finds nothing, but an empty one with a filter lists all that it allows."""
        condition = parse_filter(search.filters, search.metadata)
        allowed = Query.const_score_query(filter_query(self.index, condition), 0) if condition else None
        if search.mode == "hybrid" and not self.vectors:
            raise InputError(f"the corpus {self.info.name!r} has no embeddings. Ingest it with --embed MODEL first")
        if not (terms := self.analysis.terms(search.query)):
            return self._page(search, allowed) if allowed and not search.query else Results([], 0)
        query = self._any_of(terms)
        if allowed:
            query = Query.boolean_query([(Occur.Must, query), (Occur.Must, allowed)])
        if self.vectors and search.mode != "bm25":
            return self._hybrid(search, query, allowed, self.vectors)
        return self._page(search, query)

    def chunk(self, chunk_id: str) -> Chunk | None:
        address = self._address(key_of(chunk_id)) if _CHUNK_ID.fullmatch(chunk_id) else None
        return Chunk(*self._record(address)) if address else None

    def chunks(self) -> Iterator[Chunk]:
        """All of them, in the order of their ids, which is a random one."""
        for _, address in sorted(self._keyed(Query.all_query()).items()):
            yield Chunk(*self._record(address))

    def keys(self) -> set[int]:
        return set(self._keyed(Query.all_query()))

    def stamps(self) -> dict[Stamp, int]:
        """Each document that it holds, with its number of chunks."""
        with reading(self.folder):
            terms = self._searcher.terms_with_prefix(STAMP, "", Query.all_query())  # the query leaves deleted ones out
            return {Stamp.read(term): count for term, count in terms}

    def size_of(self, stamp: Stamp) -> int:
        """How many chunks have the stamp."""
        return int(self._find(Query.term_query(self._schema, STAMP, stamp.term, "basic"), 1).count)

    def frequency(self, term: str) -> int:
        """How many chunks hold the term."""
        with reading(self.folder):
            return self._searcher.doc_freq(WORDS, term)

    def _find(self, query: Query, limit: int, *, offset: int = 0, count: bool = True) -> Any:
        with reading(self.folder):
            return self._searcher.search(query, limit, count=count, offset=offset)

    def _any_of(self, terms: list[str]) -> Query:
        queries = []
        for term, times in Counter(terms).items():
            query = Query.term_query(self._schema, WORDS, term, "freq")
            queries.append((Occur.Should, query if times == 1 else Query.boost_query(query, times)))
        return Query.boolean_query(queries)

    def _page(self, search: Search, query: Query) -> Results:
        offset = min(search.offset, self.info.chunks)  # tantivy sets room aside for every skipped hit
        found = self._find(query, search.limit, offset=offset)
        return Results([Hit(*self._record(address), score) for score, address in found.hits], found.count)

    def _hybrid(self, search: Search, query: Query, allowed: Query | None, vectors: Vectors) -> Results:
        hits = self._find(query, fusion.DEPTH, count=False).hits
        by_words = dict(zip(self._keys([address for _, address in hits]), (score for score, _ in hits), strict=True))
        among = self._keyed(allowed) if allowed else None
        ranked = fusion.fuse(by_words, fusion.nearest(self._matrix, vectors.of_query(search.query), among))
        page = [(self._address(key), score) for key, score in ranked[search.offset :][: search.limit]]
        return Results([Hit(*self._record(address), score) for address, score in page if address], len(ranked))

    @cached_property
    def _matrix(self) -> Matrix:
        assert self.vectors
        return self.vectors.load(self.keys())

    def _keyed(self, query: Query) -> dict[int, DocAddress]:
        addresses = [address for _, address in self._find(query, self.info.chunks + 1, count=False).hits]
        return dict(zip(self._keys(addresses), addresses, strict=True))

    def _keys(self, addresses: list[DocAddress]) -> list[int]:
        with reading(self.folder):
            keys: list[Any] = self._searcher.fast_field_values(KEY, addresses)
        return keys

    def _address(self, key: int) -> DocAddress | None:
        hits = self._find(Query.term_query(self._schema, KEY, key, "basic"), 1, count=False).hits
        return hits[0][1] if hits else None

    def _record(self, address: DocAddress) -> tuple[str, str, dict[str, Any]]:
        with reading(self.folder):
            return record_of(self._searcher.doc(address))
