"""Ingesting files into a corpus, which is made if it is new."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.settings import checked, override
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import Corpus
from etude.corpus.errors import NameTaken
from etude.corpus.listing import Listing, list_files
from etude.corpus.settings import CorpusInfo, CorpusSettings
from etude.corpus.sync import Sync, Unreadable
from etude.corpus.vectors import Vectors
from etude.corpus.writer import EMBED_AT_ONCE, writing
from etude.models.embedding import EmbeddingModel, embedder
from etude.models.loading import hub_revision


@dataclass(frozen=True, slots=True)
class Ingested:
    """Counts are of documents."""

    corpus: CorpusInfo
    added: int
    changed: int
    unchanged: int
    removed: int
    empty: int
    unreadable: list[Unreadable]
    skipped: list[str]
    """Files of kinds that Etude does not read."""


def ingest(
    corpora: Corpora, name: str, paths: Sequence[Path], progress: Progress | None = None, **options: object
) -> Ingested:
    """`options` are `embed` and those of `CorpusSettings`. One that is None or left out stays as the corpus has it."""
    progress, listing = progress or Progress(), list_files(paths)
    embed = options.pop("embed", None)
    model = _embedding_model(str(embed)) if embed not in (None, "none") else None
    with suppress(NameTaken):
        corpora.create(name, checked(CorpusSettings, **options))
    with corpora.locked(name) as corpus:
        held = corpus.manifest.embed
        settings = override(corpus.manifest.settings, **options)
        _configure(corpus, settings, held if embed is None or model == held else None)
        sync = _sync(corpora.project, corpora.open(name), listing, progress)
        if wanted := held if embed is None else model:
            _embed_the_rest(corpora.open(name), wanted, progress)
        corpus = corpora.open(name)
    counts = {kind: sync.counts[kind] for kind in ("added", "changed", "unchanged", "removed", "empty")}
    return Ingested(corpus.info, **counts, unreadable=sync.unreadable, skipped=listing.skipped)


def _sync(project: Path, corpus: Corpus, listing: Listing, progress: Progress) -> Sync:
    with writing(corpus) as writer, progress.bar("ingest", len(listing.files)) as advance:
        sync = Sync(project, corpus, writer, listing)
        for path, source in sync.sources().items():
            sync.add(path, source)
            advance()
        sync.remove_the_rest()
    return sync


def _embedding_model(name: str) -> EmbeddingModel:
    """Pinned, since queries must be embedded by the weights that embedded the chunks. Loading it proves the name."""
    folder = Path(name).expanduser()
    model = (
        EmbeddingModel(str(folder.resolve())) if name and folder.is_dir() else EmbeddingModel(name, hub_revision(name))
    )
    embedder(model)
    return model


def _configure(corpus: Corpus, settings: CorpusSettings, embed: EmbeddingModel | None) -> None:
    if settings.language != corpus.info.language:
        raise InputError(
            f"the corpus {corpus.info.name!r} is indexed as {corpus.info.language}. "
            f"For {settings.language}, delete it and ingest again, or choose another name"
        )
    if (manifest := corpus.manifest.model_copy(update={"settings": settings, "embed": embed})) != corpus.manifest:
        manifest.write(corpus.folder)
    if corpus.vectors and embed is None:
        corpus.vectors.path.unlink(missing_ok=True)


def _embed_the_rest(corpus: Corpus, model: EmbeddingModel, progress: Progress) -> None:
    """The model is recorded last, once every chunk has its vector."""
    vectors, keys = Vectors(corpus.folder, model), corpus.keys()
    if not keys <= vectors.keys():
        chunks = corpus.chunks()
        with progress.bar("embed", corpus.info.chunks) as advance:
            while batch := list(islice(chunks, EMBED_AT_ONCE)):
                vectors.add(batch)
                for _ in batch:
                    advance()
    vectors.keep_only(keys)
    if corpus.manifest.embed != model:
        corpus.manifest.model_copy(update={"embed": model}).write(corpus.folder)
