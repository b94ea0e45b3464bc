"""How a corpus is cut and indexed, and the manifest, `corpus.json`, that records it beside the index."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError

from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.settings import Settings, explain
from etude.files.writing import write_text
from etude.models.embedding import EmbeddingModel

MAX_CHUNK = 100_000
"""Characters."""
FILE, INDEX = "corpus.json", "index"
WITH_STOP_WORDS = (
    *("danish", "dutch", "english", "finnish", "french", "german", "hungarian", "italian", "norwegian"),
    *("portuguese", "russian", "spanish", "swedish"),
)

_LANGUAGES = (*sorted([*WITH_STOP_WORDS, "arabic", "greek", "romanian", "tamil", "turkish"]), "none")


def _known(language: str) -> str:
    if (name := language.strip().lower()) not in _LANGUAGES:
        raise ValueError(f"one of {', '.join(_LANGUAGES)}. Chinese, Japanese, Korean and Thai work under any of them")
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
