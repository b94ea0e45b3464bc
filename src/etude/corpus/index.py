"""The tantivy index of one corpus: its fields, and a chunk's form in it.

The index is the only record of what was ingested, so that one commit moves chunks and bookkeeping together.

Metadata as terms of the index, and filters as queries over those terms.

A tag is a field's hash, a letter for the value's type, and the value in hex digits that sort as the values do. So a
range of values is a range of terms, and nothing that a user wrote reaches tantivy's query parser.

tantivy's failures as Etude's errors. It raises ValueError whatever the cause, and damage can make it panic.
"""

import hashlib
import json
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic_core import from_json, to_json
from tantivy import Document, Index, Occur, Query, SchemaBuilder

from etude.core.errors import EtudeError
from etude.corpus.chunks import Chunk
from etude.corpus.filters import MAX_BOUND, Condition, Filter, Scalar
from etude.corpus.settings import Analysis, spaced

TAGS = "tags"
KEY, WORDS, STAMP, _RECORD = "key", "words", "stamp", "record"

_NO_ACCESS = ("PermissionDenied", "ReadOnlyFilesystem")


def tags(metadata: Mapping[str, Any]) -> Iterator[str]:
    """One for each item of a list. A nested object's fields are named with dots."""
    for field, value in metadata.items():
        yield from _tags(field, value)


def tag(field: str, value: Scalar) -> str:
    match value:
        case None | bool():
            return f"{_hash(field)}b{value}"
        case str():
            data = value.encode(errors="replace")
            rest = hashlib.sha256(data).hexdigest()[:32] if len(data) > MAX_BOUND else ""
            return f"{_hash(field)}s{data[:MAX_BOUND].hex()}{rest}"
    nearest = float(_finite(value))
    lost = _finite(value - int(nearest)) if isinstance(value, int) else 0  # 64-bit ids are more exact than a float
    return f"{_hash(field)}n{_sortable(nearest)}{_sortable(lost)}"


def filter_query(index: Index, node: Filter) -> Query:
    if isinstance(node, Condition):
        return _condition_query(index, node)
    parts = [filter_query(index, part) for part in node.parts]
    if node.op == "not":
        return Query.boolean_query([(Occur.Must, Query.all_query()), (Occur.MustNot, parts[0])])
    return Query.boolean_query([(Occur.Must if node.op == "and" else Occur.Should, part) for part in parts])


def _condition_query(index: Index, condition: Condition) -> Query:
    terms = [tag(condition.field, value) for value in condition.values]
    if condition.op == "contains_all":
        return Query.boolean_query([(Occur.Must, Query.term_set_query(index.schema, TAGS, [term])) for term in terms])
    if condition.op not in ("gte", "lte"):
        return Query.term_set_query(index.schema, TAGS, terms)
    same_type = terms[0][: len(_hash(condition.field)) + 1]
    low, high = (terms[0], f"{same_type}z") if condition.op == "gte" else (same_type, terms[0])
    return index.parse_query(f"{TAGS}:[{low} TO {high}]")  # `Query.range_query` takes no text


def _tags(field: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _tags(f"{field}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _tags(field, item)
    else:
        yield tag(field, value)


@lru_cache(maxsize=1024)
def _hash(field: str) -> str:
    return hashlib.sha256(field.encode(errors="replace")).hexdigest()[:16]


def _finite(number: float) -> float:
    return max(-sys.float_info.max, min(number, sys.float_info.max))


def _sortable(number: float) -> str:
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # adding zero makes -0.0 equal to 0.0
    return f"{bits ^ (2**64 - 1 if number < 0 else 2**63):016x}"


@dataclass(frozen=True, slots=True)
class Stamp:
    """Which version of which document a chunk was cut from."""

    file: str
    """From the project's folder. Empty for a chunk that was uploaded."""
    source: str
    version: str

    @property
    def term(self) -> str:
        return json.dumps([self.file, self.source, self.version])

    @classmethod
    def read(cls, term: str) -> Self:
        return cls(*json.loads(term))


def create_index(folder: Path) -> None:
    fields = SchemaBuilder()
    fields.add_integer_field(KEY, indexed=True, fast=True)
    fields.add_text_field(WORDS, tokenizer_name=WORDS, index_option="freq")
    fields.add_text_field(STAMP, tokenizer_name="raw", index_option="basic")
    fields.add_text_field(TAGS, tokenizer_name="raw", index_option="basic")
    fields.add_bytes_field(_RECORD, stored=True)
    folder.mkdir(parents=True)
    Index(fields.build(), str(folder)).config_reader("manual")


def open_index(folder: Path, analysis: Analysis) -> Index:
    index = Index.open(str(folder))
    index.config_reader("manual")
    index.register_tokenizer(WORDS, analysis.analyzer)
    return index


def key_of(chunk_id: str) -> int:
    """The id as a signed 64-bit number, which tantivy and SQLite look up fastest."""
    return int.from_bytes(bytes.fromhex(chunk_id), signed=True)


def to_document(chunk: Chunk, stamp: Stamp) -> Document:
    document = Document()
    document.add_integer(KEY, key_of(chunk.id))
    document.add_text(WORDS, spaced(chunk.text))
    document.add_text(STAMP, stamp.term)
    for tag in tags(chunk.metadata):
        document.add_text(TAGS, tag)
    document.add_bytes(_RECORD, to_json([chunk.id, chunk.content, chunk.metadata]))
    return document


def record_of(document: Document) -> tuple[str, str, dict[str, Any]]:
    """The chunk's id, content and metadata."""
    chunk_id, content, metadata = from_json(document[_RECORD][0])
    return chunk_id, content, metadata


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """`folder` is the corpus's."""
    try:
        yield
    except BaseException as error:
        if not (_is_tantivys(error) or isinstance(error, FileNotFoundError)):
            raise
        if any(kind in str(error) for kind in _NO_ACCESS):
            advice = "Make the folder writable: a search takes a lock in it too"
        else:
            advice = f"Run `etude corpus delete {folder.name}`, and ingest again"
        raise EtudeError(f"the index in {folder} cannot be read ({error}). {advice}") from None


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not _is_tantivys(error):
            raise
        raise EtudeError(
            f"the index in {folder} cannot be written ({error}). It stays as at its last commit. "
            "Check that the disk has room and the folder is writable, and try again"
        ) from None


def _is_tantivys(error: BaseException) -> bool:
    return isinstance(error, ValueError) or type(error).__name__ == "PanicException"  # which cannot be imported
