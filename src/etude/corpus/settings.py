"""How a corpus is cut and indexed, and what is known about one.

A corpus's folder: `corpus.json`, the index beside it, and any embeddings.

From text to the terms of the index. A query is only ever words: it has no syntax.
"""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import regex
from pydantic import AfterValidator, Field, ValidationError
from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.settings import Settings, explain
from etude.files.writing import write_text
from etude.models.embedding import EmbeddingModel

MAX_CHUNK = 100_000
"""Characters."""
FILE, INDEX = "corpus.json", "index"

_WITH_STOP_WORDS = (
    *("danish", "dutch", "english", "finnish", "french", "german", "hungarian", "italian", "norwegian"),
    *("portuguese", "russian", "spanish", "swedish"),
)
LANGUAGES = (*sorted([*_WITH_STOP_WORDS, "arabic", "greek", "romanian", "tamil", "turkish"]), "none")
_LONGEST_TERM = 120  # bytes
_UNSPACED = regex.compile(
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{M}\p{N}]]+", regex.V1
)


class Analysis:
    """Stop words are indexed, and left out of a query that has other words. So "to be or not to be" is found."""

    def __init__(self, language: str) -> None:
        self.analyzer = _analyzer(language, drop_stop_words=False)
        self._without_stop_words = _analyzer(language, drop_stop_words=language in _WITH_STOP_WORDS)

    def terms(self, query: str) -> list[str]:
        return self.telling_terms(query) or self.analyzer.analyze(spaced(query, singles=False))

    def telling_terms(self, text: str) -> list[str]:
        return self._without_stop_words.analyze(spaced(text, singles=False))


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


def _known(language: str) -> str:
    if (name := language.strip().lower()) not in LANGUAGES:
        raise ValueError(f"one of {', '.join(LANGUAGES)}. Chinese, Japanese, Korean and Thai work under any of them")
    return name


Language = Annotated[str, AfterValidator(_known)]


class CorpusSettings(Settings):
    language: Language = "english"
    chunk_size: int = Field(default=2000, ge=100, le=MAX_CHUNK)
    """The most characters of a chunk that is cut from a document."""


@dataclass(frozen=True, slots=True)
class CorpusInfo:
    id: str
    name: str
    chunks: int
    language: str
    embed: str | None
    revision: str
    """Changes whenever a search could give other results."""


class Manifest(Settings):
    format: Literal[1] = 1
    """Of the whole folder: the index's fields, and how text becomes terms."""
    id: str
    name: str
    settings: CorpusSettings
    embed: EmbeddingModel | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / FILE).read_bytes())
        except ValidationError as error:
            raise EtudeError(
                f"{folder / FILE} is damaged, or from a newer Etude ({explain(error)}). "
                f"Upgrade Etude, or run `etude corpus delete {folder.name}` and ingest again"
            ) from None

    def write(self, folder: Path) -> None:
        write_text(folder / FILE, self.model_dump_json(indent=2))


def revision_of(folder: Path) -> str:
    """tantivy replaces `meta.json` with each commit, and at no other time but a merge that follows one."""
    return digest((folder / FILE).read_bytes().hex(), (folder / INDEX / "meta.json").read_bytes().hex())[:16]
