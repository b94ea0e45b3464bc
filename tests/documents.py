"""A few documents on disk, and short ways to index and search them."""

import json

from etude.corpus.chunks import Search
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest

DOCUMENTS = {
    "a/index.md": "# Harbour\n\nThe Velmar lighthouse was built by Ines Okafor in 1887.",
    "b/index.md": "# People\n\nInes Okafor grew up in Tromso and kept bees.",
    "ferries.txt": "Ferries leave the north pier every forty minutes in summer.",
}


def write(folder, files):
    """A list is written as JSON Lines."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def indexed(project, files=DOCUMENTS, **options):
    """The corpus `docs`, after ingesting the project's folder `docs` with the files in it."""
    ingest(Corpora(project), "docs", [write(project / "docs", files)], **options)
    return Corpora(project).open("docs")


def sources(corpus, query, **options):
    return [hit.source for hit in corpus.search(Search.of(query, **options)).results]
