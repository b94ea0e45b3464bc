"""One search, as the command line, the routes and the client all put it."""

from typing import Any, Literal, Protocol, Self

from pydantic import Field

from etude.core.settings import Settings, checked
from etude.corpus.chunks import Results
from etude.corpus.settings import CorpusInfo

MAX_QUERY = 10_000
"""Characters."""
MAX_LIMIT = 1000
MAX_OFFSET = 1_000_000
MAX_UPLOAD = 1000
"""Chunks in one request."""

Mode = Literal["bm25", "hybrid"]


class Search(Settings):
    query: str = Field(max_length=MAX_QUERY)
    limit: int = Field(default=10, ge=1, le=MAX_LIMIT, strict=True)
    offset: int = Field(default=0, ge=0, le=MAX_OFFSET, strict=True)
    metadata: dict[str, Any] | None = None
    """Fields that must equal these values."""
    filters: dict[str, Any] | None = None
    mode: Mode | None = None
    """By default hybrid, where the corpus has embeddings."""

    @classmethod
    def of(cls, query: str, **options: object) -> Self:
        """Raises InputError."""
        return checked(cls, query=query.encode(errors="replace").decode(), **options)


class Searchable(Protocol):
    """A corpus here or on a server."""

    @property
    def info(self) -> CorpusInfo: ...

    def search(self, search: Search) -> Results: ...
