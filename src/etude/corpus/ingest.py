"""Brings a corpus in line with files: adds what is new, replaces what changed, and removes what is gone."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import chain, islice
from pathlib import Path

from semantic_text_splitter import TextSplitter

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.settings import checked, override
from etude.corpus.chunks import Chunk, NameTaken, check_metadata
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import Corpus
from etude.corpus.index import Stamp
from etude.corpus.readers import READERS, TABLES, Document, read_documents
from etude.corpus.readers.outline import Outline
from etude.corpus.settings import CorpusInfo, CorpusSettings
from etude.corpus.vectors import Vectors
from etude.corpus.writer import EMBED_AT_ONCE, Writer, writing
from etude.files.text import suffix_of
from etude.models.embedding import EmbeddingModel, embedder
from etude.models.loading import hub_revision

_VERSION = 3
"""Raise it when a file would be read or cut differently, so that ingesting again does so."""
_PLACE = ("source", "position", "headings")
_LONGEST_LINE = 200_000
_ERRORS_LISTED = 20  # for each file
_splitter = lru_cache(TextSplitter)


@dataclass(frozen=True, slots=True)
class Unreadable:
    file: str
    reason: str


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
    """A corpus that is new is made.

    `options` are `embed` and those of `CorpusSettings`. One that is None or left out stays as the corpus has it.
    """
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


@dataclass(frozen=True, slots=True)
class Listing:
    """The files that some paths stand for."""

    roots: list[Path]
    files: dict[Path, str] = field(default_factory=dict)
    """Each with its path from the folder that was named."""
    skipped: list[str] = field(default_factory=list)
    """Files of other kinds."""
    closed: dict[Path, str] = field(default_factory=dict)
    """Folders that cannot be listed, each with the reason."""


def list_files(paths: Sequence[Path]) -> Listing:
    if not paths:
        raise InputError("name at least one file or folder to ingest")
    if missing := [path for path in paths if not path.expanduser().exists()]:
        raise InputError(f"{missing[0]} does not exist. Check the path")
    listing = Listing(list(dict.fromkeys(_absolute(path.expanduser()) for path in paths)))
    bases = _bases(listing.roots)
    for root in listing.roots:
        base = bases[root]
        for path in _walk(root, listing) if root.is_dir() else [root]:
            name = path.relative_to(base).as_posix().encode(errors="replace").decode()
            if path == root or (suffix_of(path) in (*READERS, *TABLES) and not path.is_fifo()):
                listing.files.setdefault(path, name)
            else:
                listing.skipped.append(name)
    return listing


def beir_corpus(folder: Path) -> Path | None:
    """The documents of a BEIR folder, whose queries must not be taken for documents too."""
    if any(folder.glob("queries.jsonl*")):
        return next(iter(sorted(folder.glob("corpus.jsonl*"))), None)
    return None


class _Sync:
    """One pass over a listing. What a file that is unreadable now gave earlier stays in the corpus."""

    def __init__(self, project: Path, corpus: Corpus, writer: Writer, listing: Listing) -> None:
        self.counts: Counter[str] = Counter()
        """Documents that were added, changed, unchanged, empty or removed."""
        self.unreadable = [Unreadable(folder.name, reason) for folder, reason in listing.closed.items()]
        self._project, self._writer, self._listing = project, writer, listing
        self._size = corpus.manifest.settings.chunk_size
        self._unseen = {stamp.source: stamp for stamp in corpus.stamps() if stamp.file}
        self._seen: dict[str, str] = {}
        self._failed = set(listing.closed)
        self._path = cache(lambda file: Path(os.path.normpath(project / file)))
        self._is_left_alone = cache(self._left_alone)

    def sources(self) -> dict[Path, str]:
        """The files to add. One that is gone gives up its source, so a folder can move."""
        held = {self._path(stamp.file): source for source, stamp in self._unseen.items()}
        documents = {path: source for path, source in held.items() if suffix_of(path) in READERS and path.exists()}
        return _name_sources(self._listing.files, documents)

    def add(self, path: Path, name: str) -> None:
        file = Path(os.path.relpath(path, self._project)).as_posix()
        errors = []
        try:
            for document in read_documents(path, name):
                if error := document if isinstance(document, InputError) else self._put(document, file, name):
                    errors.append(str(error))
        except InputError as error:
            errors.insert(0, str(error))
        if errors:
            self._failed.add(path)
            more = [f"{name}: {len(errors) - _ERRORS_LISTED:,} more rows."] if len(errors) > _ERRORS_LISTED else []
            self.unreadable += [Unreadable(name, reason) for reason in (*errors[:_ERRORS_LISTED], *more)]

    def remove_the_rest(self) -> None:
        for stamp in self._unseen.values():
            if not self._is_left_alone(stamp.file) and self._failed.isdisjoint(self._and_above(stamp.file)):
                self._writer.remove(stamp)
                self.counts["removed"] += 1

    def _put(self, document: Document, file: str, name: str) -> InputError | None:
        source, old = document.source, self._unseen.get(document.source)
        if owner := self._seen.get(source) or (old.file if old and self._is_left_alone(old.file) else None):
            return InputError(f'{name}: the source "{source}" is already in {owner}. Give each document its own id.')
        stamp = Stamp(file, source, digest(document.version, self._size, _VERSION)[:16])
        if stamp == old:
            self.counts["unchanged"] += 1
        else:
            try:
                chunks = _cut(source, document.read(), self._size)
            except InputError as error:
                return error
            if chunks or old:
                self._writer.put(stamp, chunks, replacing=old)
                self._writer.checkpoint()
            self.counts["empty" if not chunks else "changed" if old else "added"] += 1
        self._seen[source] = file
        self._unseen.pop(source, None)
        return None

    def _left_alone(self, file: str) -> bool:
        """Whether the file is still there, and outside the paths that were named."""
        return self._path(file).exists() and self._and_above(file).isdisjoint(self._listing.roots)

    def _and_above(self, file: str) -> set[Path]:
        return {self._path(file), *self._path(file).parents}


def _sync(project: Path, corpus: Corpus, listing: Listing, progress: Progress) -> _Sync:
    with writing(corpus) as writer, progress.bar("ingest", len(listing.files)) as advance:
        sync = _Sync(project, corpus, writer, listing)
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


def _cut(source: str, outline: Outline, size: int) -> list[Chunk]:
    """No chunk spans two sections. A long one is cut at paragraphs, or else at sentences, or else at words."""
    check_metadata(outline.metadata, source)
    own = {f"own_{name}" if name in _PLACE else name: value for name, value in outline.metadata.items()}
    chunks: list[Chunk] = []
    copies: Counter[object] = Counter()
    for section in outline.sections():
        page = {} if section.page is None else {"page": section.page}
        for content in chain.from_iterable(map(_splitter(size).chunks, _parts(section.text))):
            place = {"source": source, "position": len(chunks), "headings": list(section.headings)}
            copies[section.headings, content] += 1
            chunk_id = digest(source, section.headings, content, copies[section.headings, content])[:16]
            chunks.append(Chunk(chunk_id, content, {**own, **page, **place}))
    return chunks


def _parts(text: str) -> Iterator[str]:
    """Cut only within very long lines, at a space if possible: the splitter takes quadratic time on such a sentence."""
    start = line = 0
    while (end := line + _LONGEST_LINE) < len(text):
        if (newline := text.rfind("\n", line, end)) >= 0:
            line = newline + 1
        else:
            line = text.rfind(" ", line, end) + 1 or end
            yield text[start:line]
            start = line
    yield text[start:]


def _name_sources(files: Mapping[Path, str], held: Mapping[Path, str]) -> dict[Path, str]:
    """A file keeps the source that it has. One whose path is taken gets the names of the folders above it."""
    taken = set(held.values())
    sources = {}
    for path, name in files.items():
        above = list(path.parts[1 : -len(Path(name).parts)])
        while path not in held and name in taken and above:
            name = f"{above.pop()}/{name}"
        sources[path] = held.get(path, name)
        taken.add(sources[path])
    return sources


def _absolute(path: Path) -> Path:
    """A link to a file keeps its own name, which tells its format."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _bases(roots: Sequence[Path]) -> dict[Path, Path]:
    """Where paths start: in a lone folder, above each of several, and for files in the folder that has them all."""
    folders, files = [root for root in roots if root.is_dir()], [root for root in roots if not root.is_dir()]
    common = Path(os.path.commonpath([file.parent for file in files]) if files else "")
    return dict.fromkeys(files, common) | {folder: folder.parent if folders[1:] else folder for folder in folders}


def _walk(root: Path, listing: Listing) -> Iterator[Path]:
    """Leaves out what is hidden, Word's lock files, `node_modules`, and folders behind symbolic links."""

    def note(error: OSError) -> None:
        listing.closed[Path(error.filename)] = f"{error.filename} cannot be listed: {error.strerror}."

    for folder, folders, names in os.walk(root, onerror=note):
        if corpus := beir_corpus(Path(folder)):
            folders[:], names = [], [corpus.name]
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$")))
