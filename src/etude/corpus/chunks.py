"""What a corpus and its clients exchange: chunks, searches, results and refusals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from pydantic import Field
from pydantic_core import to_json

from etude.core.errors import EtudeError, InputError
from etude.core.settings import Settings, checked
from etude.corpus.settings import CorpusInfo

Mode = Literal["bm25", "hybrid"]
MAX_METADATA = 100_000
"""Bytes of JSON. Every chunk of a document holds a copy."""
MAX_QUERY = 10_000
"""Characters."""
MAX_LIMIT = 1000
MAX_OFFSET = 1_000_000
MAX_UPLOAD = 1000
"""Chunks in one request."""

_MAX_SOURCE = 1000
"""Characters."""
_PART = re.compile(r"#\d+$")


@dataclass(frozen=True, slots=True)
class Chunk:
    """A piece of a document."""

    id: str
    """Sixteen hex digits, from the content and the source."""
    content: str
    metadata: Mapping[str, Any]
    """The user's own, and `source`, `position` and `headings`."""

    @property
    def source(self) -> str:
        """What an answer cites: a relative path, or a row's `_id`."""
        return str(self.metadata["source"])

    @property
    def position(self) -> int:
        """Its place among the chunks of its source, from zero."""
        return int(self.metadata["position"])

    @property
    def heading(self) -> str:
        return " > ".join(self.metadata["headings"])

    @property
    def text(self) -> str:
        """What is indexed, and what a model is shown."""
        return f"{self.heading}\n{self.content}" if self.metadata["headings"] else self.content


@dataclass(frozen=True, slots=True)
class Hit(Chunk):
    score: float


@dataclass(frozen=True, slots=True)
class Results:
    results: list[Hit]
    total: int
    """Of all pages."""


class Search(Settings):
    """As the command line, the routes and the client all put it."""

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


class NotFound(InputError):
    """There is no such corpus or chunk."""


class NameTaken(InputError):
    """Another corpus has the name."""


class Busy(EtudeError):
    """Another writer holds the corpus."""


def document_of(source: str) -> str:
    """`Warsaw#3` is a paragraph of the document `Warsaw`. Any other source is a document by itself."""
    return _PART.sub("", source)


def checked_source(source: str, where: str) -> str:
    """Without outer space. It must fit in a citation."""
    source = source.strip()
    if not 0 < len(source) <= _MAX_SOURCE or len(source.splitlines()) > 1:
        raise InputError(f"{where}: a source is one line of 1 to {_MAX_SOURCE:,} characters. Rename it.")
    return source


def check_metadata(metadata: Mapping[str, Any], where: str) -> None:
    if len(to_json(metadata)) > MAX_METADATA:
        raise InputError(f"{where}: the metadata is larger than {MAX_METADATA // 1000} KB. Remove its large fields.")
