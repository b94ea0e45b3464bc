import random
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from etude import EtudeError
from etude.corpus.chunks import NotFound
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest
from tests.documents import indexed, sources, write
from tests.troubled import FULL_DISK, as_a_user, in_a_child

CTRL_C = """
import signal
from etude.corpus import writer
put = writer.Writer.put
writer.Writer.put = lambda *given, **named: (put(*given, **named), signal.raise_signal(signal.SIGINT))
"""
INGEST = """
from etude.cli.app import app
app(["corpus", "ingest", {!r}, "docs"])
"""
UPLOAD = """
from pathlib import Path
from etude.cli.output import working
from etude.corpus.corpora import Corpora
from etude.corpus.upload import NewChunk, upload
try:
    with working(False):
        upload(Corpora(Path()), "docs", [NewChunk(content=Path("docs/large.txt").read_text()[:100_000])])
except Exception as error:
    raise SystemExit(error.exit_code)
"""


@pytest.fixture
def before(tmp_path):
    """The corpus, before one of its files changed and a large one came."""
    info = indexed(tmp_path).info
    write(tmp_path / "docs", {"a/index.md": "Rebuilt.", "large.txt": random.Random(0).randbytes(90_000).hex(" ", 4)})
    return info


@pytest.mark.parametrize(
    ("script", "status", "says"),
    [
        (FULL_DISK.format(20_000) + INGEST.format("docs"), 1, "the disk has room"),
        (FULL_DISK.format(0) + INGEST.format("new"), 1, "the disk has room"),
        (FULL_DISK.format(20_000) + UPLOAD, 1, "the disk has room"),
        (CTRL_C + INGEST.format("docs"), 130, "interrupted"),
    ],
    ids=["full disk", "full disk, new corpus", "full disk, upload", "Ctrl-C"],
)
def test_a_write_that_is_stopped_loses_nothing_and_can_be_repeated(tmp_path, before, script, status, says):
    ended, said = in_a_child(tmp_path, script)
    assert (ended, says in said, Corpora(tmp_path).all()) == (status, True, [before]), said
    assert sources(Corpora(tmp_path).open("docs"), "lighthouse") == ["a/index.md"]
    assert sources(indexed(tmp_path, {}), "rebuilt") == ["a/index.md"]


@pytest.mark.parametrize("pattern", ["docs/index", "docs/index/*", "**/*"])
def test_a_read_only_corpus_is_not_called_damaged(tmp_path, before, pattern):
    user = as_a_user()
    root = tmp_path / ".etude/corpora"
    for path in root.glob(pattern):
        path.chmod(0o555)
    status, said = in_a_child(tmp_path, INGEST.format("docs"), user)
    subprocess.run(["chmod", "-R", "u+w", root], check=True)
    assert (status, "writable" in said, "delete" in said) == (1, True, False), said
    assert Corpora(tmp_path).all() == [before]


@pytest.mark.parametrize("suffix", ["idx", "store", "term"])
def test_damage_that_shows_only_in_a_search_is_named(tmp_path, suffix):
    [path] = indexed(tmp_path).folder.glob(f"index/*.{suffix}")
    with path.open("r+b") as file:
        file.write(bytes((path.stat().st_size - 110) // 2))
    with pytest.raises(EtudeError, match="corpus delete docs"):
        sources(Corpora(tmp_path).open("docs"), "Okafor")


def test_a_newer_corpus_is_left_alone_and_hides_no_other(tmp_path):
    manifest, corpora = indexed(tmp_path).folder / "corpus.json", Corpora(tmp_path)
    other = ingest(corpora, "other", [tmp_path / "docs"]).corpus
    manifest.write_text(newer := manifest.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(EtudeError, match="newer Etude"):
        indexed(tmp_path)
    assert (manifest.read_text(), corpora.open(other.id).info) == (newer, other)
    with pytest.raises(NotFound):
        corpora.open("misspelt")


def test_embeddings_that_are_damaged_or_gone_are_named_and_made_anew(tmp_path, monkeypatch):
    def embed(text):
        return np.array(["ferr" in text.lower() or "boat" in text, 0.1], np.float32)

    model = SimpleNamespace(query=embed, documents=lambda texts: np.array([*map(embed, texts)]))
    for module in ("ingest", "vectors"):
        monkeypatch.setattr(f"etude.corpus.{module}.embedder", lambda _: model)
    path = indexed(tmp_path, embed=str(tmp_path)).vectors.path
    path.write_text("not a database")
    with pytest.raises(EtudeError, match="Delete that file"):
        sources(Corpora(tmp_path).open("docs"), "boat")
    path.unlink()
    with pytest.raises(EtudeError, match="are gone"):
        sources(Corpora(tmp_path).open("docs"), "boat")
    assert sources(indexed(tmp_path, {}), "boat")[0] == "ferries.txt"
    assert sources(indexed(tmp_path, {}, embed="none"), "boat") == []
