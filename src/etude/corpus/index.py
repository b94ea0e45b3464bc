"""The tantivy index of one corpus: its fields, how text becomes terms, and a chunk's form in it.

The index is the only record of what was ingested, so that one commit moves chunks and bookkeeping together.
"""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import regex
from pydantic_core import from_json, to_json
from tantivy import Document, Filter, Index, SchemaBuilder, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from etude.core.errors import EtudeError
from etude.corpus.chunks import Chunk
from etude.corpus.filters import TAGS, tags
from etude.corpus.settings import WITH_STOP_WORDS

KEY, WORDS, STAMP, _RECORD = "key", "words", "stamp", "record"

_NO_ACCESS = ("PermissionDenied", "ReadOnlyFilesystem")
_LONGEST_TERM = 120  # bytes
_UNSPACED = regex.compile(
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{M}\p{N}]]+", regex.V1
)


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


class Analysis:
    """From text to terms. A query is only ever words: it has no syntax.

    Stop words are indexed, and left out of a query that has other words. So "to be or not to be" is found.
    """

    def __init__(self, language: str) -> None:
        self.analyzer = _analyzer(language, drop_stop_words=False)
        self._without_stop_words = _analyzer(language, drop_stop_words=language in WITH_STOP_WORDS)

    def terms(self, query: str) -> list[str]:
        return self.telling_terms(query) or self.analyzer.analyze(spaced(query, singles=False))

    def telling_terms(self, text: str) -> list[str]:
        return self._without_stop_words.analyze(spaced(text, singles=False))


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
    """Turns tantivy's failures into Etude's errors, as `changing` does. `folder` is the corpus's."""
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


def spaced(text: str, *, singles: bool = True) -> str:
    """Runs of a script without spaces become overlapping pairs of characters.

    A document also gets each character by itself, for the words that have only one.
    """
    if text.isascii():
        return text

    def split(match: regex.Match[str]) -> str:
        run = match[0]
        pairs = [run[start : start + 2] for start in range(len(run) - 1)]
        return f" {' '.join([*pairs, *run] if singles or not pairs else pairs)} "

    return _UNSPACED.sub(split, unicodedata.normalize("NFKC", text))


def _is_tantivys(error: BaseException) -> bool:
    """It raises ValueError whatever the cause, and damage can make it panic."""
    return isinstance(error, ValueError) or type(error).__name__ == "PanicException"  # which cannot be imported


def _analyzer(language: str, *, drop_stop_words: bool) -> TextAnalyzer:
    steps = [Filter.remove_long(_LONGEST_TERM), Filter.lowercase()]
    if drop_stop_words:
        steps.append(Filter.stopword(language))
    if language != "none":
        steps.append(Filter.stemmer(language))
    builder = TextAnalyzerBuilder(Tokenizer.simple())
    for step in (*steps, Filter.ascii_fold()):  # last, since stemmers read accents
        builder = builder.filter(step)
    return builder.build()
