"""A `search` project from the user's documents. A BEIR folder or a SQuAD file brings its questions with it."""

import re
from functools import partial
from pathlib import Path

import tomlkit

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.corpus.listing import beir_corpus, list_files
from etude.corpus.readers import READERS, suffix_of
from etude.files import tables
from etude.files.conll import is_conll
from etude.files.folders import is_saved_dataset, split_files
from etude.ingest.formats import read_source
from etude.ingest.formats.published import Published
from etude.project.config import FILE
from etude.project.starts.start import Start, path_from
from etude.project.templates import template_files

CORPUS = "docs"

_ABOUT_DATA = re.compile(r"readme|licen[cs]e|citation|changelog|dataset_infos?\.json", re.IGNORECASE)


def holds_documents(source: Path) -> bool:
    """Else it is taken for a table of tasks."""
    return not _is_data_set(source) if source.is_dir() else suffix_of(source) in READERS and not is_conll(source)


def _is_data_set(folder: Path) -> bool:
    """Its files of train and test rows are at least as many as its documents, or it has tables and no documents."""
    if is_saved_dataset(folder) or beir_corpus(folder):
        return is_saved_dataset(folder)
    listing, parts = list_files([folder]), split_files(folder, tables.READERS)
    documents = [path for path in listing.files if path not in parts and not _ABOUT_DATA.match(path.name)]
    if parts:
        return len(parts) >= len(documents)
    return not documents and any(suffix_of(Path(name)) in tables.READERS for name in listing.skipped)


def from_documents(folder: Path, source: Path | None, progress: Progress) -> Start:
    if source is None:
        raise InputError("the search template starts from your documents. Name their folder with --from")
    if not list_files([source]).files:
        raise InputError(f"{source} holds no document that Etude reads. docs/reference/search.md lists the formats")
    files, index = template_files("search"), partial(_index, folder, source, progress)
    if not (published := _published(source)):
        return Start(files, prepare=index, has_tasks=False, next=f"corpus questions {CORPUS}")
    settings = tomlkit.parse(files[FILE])
    settings["tasks"]["path"] = path_from(folder, source)
    settings["env"].update(published.options)
    return Start({FILE: tomlkit.dumps(settings)}, published.notes, index)


def _index(folder: Path, source: Path, progress: Progress) -> list[str]:
    from etude.corpus.corpora import Corpora
    from etude.corpus.ingest import ingest

    done = ingest(Corpora(folder), CORPUS, [source], progress)
    notes = [f"The corpus {CORPUS!r} has {done.corpus.chunks:,} chunks of {source}."]
    if done.skipped:
        notes.append(f"Skipped {len(done.skipped):,} file(s) of other kinds, such as {done.skipped[0]}.")
    return notes + [f"Unreadable: {one.reason}" for one in done.unreadable]


def _published(source: Path) -> Published | None:
    if not (source / "qrels").is_dir() and not source.name.lower().endswith((".json", ".json.gz")):
        return None
    found = read_source(source, "search")
    return found if isinstance(found, Published) and found.env == "search" else None
