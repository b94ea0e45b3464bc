"""Searching a corpus on this machine: by words, by meaning as well, and for chunks that are related to one."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tantivy import DocAddress, Occur, Query

from etude.core.errors import InputError
from etude.corpus.chunks import Chunk, Hit, Results, Search, Searchable
from etude.corpus.filters import filter_query, parse_filter
from etude.corpus.index import KEY, STAMP, WORDS, Analysis, Stamp, key_of, open_index, reading, record_of, spaced
from etude.corpus.settings import INDEX, CorpusInfo, Manifest, revision_of
from etude.corpus.vectors import Matrix, Vectors

_DEPTH = 1000
"""Candidates from each ranking. It does not follow `offset`, so that pages never overlap."""
_CHUNK_ID = re.compile("[0-9a-f]{16}")
_WORD = re.compile(r"[^\W_]{2,}")
_QUERIES, _WORDS_EACH, _HITS_EACH = 4, 3, 10


class Corpus:
    """As it was when it was opened. Any number of threads may search it."""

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
        hits = self._find(query, _DEPTH, count=False).hits
        by_words = dict(zip(self._keys([address for _, address in hits]), (score for score, _ in hits), strict=True))
        among = self._keyed(allowed) if allowed else None
        ranked = fuse(by_words, _nearest(self._matrix, vectors.of_query(search.query), among))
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


def fuse(by_words: Mapping[int, float], by_meaning: Mapping[int, float]) -> list[tuple[int, float]]:
    """Keys, best first, with the mean of their two scores, each scaled from 0 to 1. A missing score counts as 0."""
    fused: defaultdict[int, float] = defaultdict(float)
    # BM25 has a true zero, which is no word in common. Similarities of unrelated texts depend on the model.
    for scores, low in ((by_words, 0.0), (by_meaning, min(by_meaning.values(), default=0.0))):
        span = max(scores.values(), default=low) - low
        for key, score in scores.items():
            fused[key] += ((score - low) / span if span else 1.0) / 2
    return sorted(fused.items(), key=lambda pair: (-pair[1], pair[0]))


@dataclass(frozen=True, slots=True)
class Related:
    chunk: Hit
    """With its best score."""
    queries: tuple[str, ...]
    """Those that found it."""


def related(corpus: Searchable, chunk: Chunk, queries: Sequence[str]) -> list[Related]:
    """Where a second hop can lead: what the queries find, without the chunk and its direct neighbours.

    Those that most queries found come first, then those of other sources, then the best scores.
    """
    merged: dict[str, Related] = {}
    for query in dict.fromkeys(queries):
        for hit in corpus.search(Search.of(query, limit=_HITS_EACH, mode="bm25")).results:
            if hit.id == chunk.id or (hit.source == chunk.source and abs(hit.position - chunk.position) <= 1):
                continue
            before = merged.get(hit.id, Related(hit, ()))
            merged[hit.id] = Related(max(before.chunk, hit, key=lambda one: one.score), (*before.queries, query))
    return sorted(
        merged.values(), key=lambda one: (-len(one.queries), one.chunk.source == chunk.source, -one.chunk.score)
    )


def key_queries(corpus: Corpus, chunk: Chunk) -> list[str]:
    """A few short queries from the chunk's most telling words by TF-IDF, among those that other chunks have too."""
    weights: defaultdict[str, float] = defaultdict(float)
    spellings: dict[str, str] = {}
    for word, times in Counter(_WORD.findall(spaced(chunk.text, singles=False).lower())).items():
        for term in corpus.analysis.telling_terms(word):
            if (holders := corpus.frequency(term)) > 1:
                weights[spellings.setdefault(term, word)] += times * math.log(corpus.info.chunks / holders)
    words = sorted(weights, key=lambda word: -weights[word])[: _QUERIES * _WORDS_EACH]
    return [" ".join(words[start : start + _WORDS_EACH]) for start in range(0, len(words), _WORDS_EACH)]


def _nearest(matrix: Matrix, query: NDArray[np.float32], among: Collection[int] | None) -> dict[int, float]:
    """The similarity of the closest chunks, by key."""
    if not len(matrix.keys):
        return {}
    keys, similarities = matrix.keys, matrix.rows @ query
    if among is not None:
        allowed = np.isin(keys, list(among))
        keys, similarities = keys[allowed], similarities[allowed]
    best = np.argpartition(-similarities, _DEPTH)[:_DEPTH] if len(keys) > _DEPTH else slice(None)
    return dict(zip(keys[best].tolist(), similarities[best].tolist(), strict=True))
