import random
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from etude import EtudeError
from etude.corpus.chunks import NotFound
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest
from etude.corpus.writer import NewChunk, Writer, upload
from tests.documents import indexed, sources, write
from tests.full_disk import disk_full_beyond
from tests.log_files import etude
from tests.troubled import as_a_user, in_a_child

INGEST = """
from etude.cli.app import app
app(["corpus", "ingest", "docs", "docs"])
"""


@pytest.fixture
def before(tmp_path):
    """The corpus, before one of its files changed and a large one came."""
    info = indexed(tmp_path).info
    write(tmp_path / "docs", {"a/index.md": "Rebuilt.", "large.txt": random.Random(0).randbytes(90_000).hex(" ", 4)})
    return info


def assert_nothing_is_lost(project, before):
    assert Corpora(project).all() == [before]
    assert sources(Corpora(project).open("docs"), "lighthouse") == ["a/index.md"]
    assert sources(indexed(project, {}), "rebuilt") == ["a/index.md"]


@pytest.mark.parametrize(("name", "room"), [("docs", 20_000), ("new", 0)])
def test_an_ingest_on_a_full_disk_loses_nothing(tmp_path, before, name, room):
    with disk_full_beyond(room):
        said = etude("-C", tmp_path, "corpus", "ingest", name, tmp_path / "docs", status=1)
    assert "the disk has room" in said["error"]
    assert_nothing_is_lost(tmp_path, before)


def test_an_upload_on_a_full_disk_loses_nothing(tmp_path, before):
    large = NewChunk(content=(tmp_path / "docs/large.txt").read_text()[:100_000])
    with pytest.raises(EtudeError, match="the disk has room") as refusal, disk_full_beyond(20_000):
        upload(Corpora(tmp_path), "docs", [large])
    assert refusal.type is EtudeError
    assert_nothing_is_lost(tmp_path, before)


def test_ctrl_c_in_an_ingest_loses_nothing(tmp_path, before, monkeypatch):
    put = Writer.put
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "put", lambda *given, **named: (put(*given, **named), signal.raise_signal(signal.SIGINT)))
        said = etude("-C", tmp_path, "corpus", "ingest", "docs", tmp_path / "docs", status=130)
    assert "interrupted" in said["error"]
    assert_nothing_is_lost(tmp_path, before)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["docs/index", "docs/index/*", "**/*"])
def test_a_read_only_corpus_is_not_called_damaged(tmp_path, before, pattern):
    user = as_a_user()
    root = tmp_path / ".etude/corpora"
    for path in root.glob(pattern):
        path.chmod(0o555)
    status, said = in_a_child(tmp_path, INGEST, user)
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
