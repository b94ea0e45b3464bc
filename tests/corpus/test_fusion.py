import pytest

from etude.corpus.corpus import fuse
from etude.models.embedding import Embedder
from tests.documents import indexed, sources

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = {"vet.txt": "A veterinarian treats ill puppies.", "tax.txt": "Income tax is due in April.", "id.txt": "XK-42"}


def test_scores_are_scaled_and_averaged():
    assert fuse({1: 8.0, 2: 4.0}, {2: 0.75, 3: 0.5, 4: 0.25}) == [(2, 0.75), (1, 0.5), (3, 0.25), (4, 0.0)]


@pytest.mark.real_model
def test_hybrid_search_finds_by_meaning_and_embeds_each_chunk_once(tmp_path, monkeypatch):
    embedded, real = [], Embedder.documents
    monkeypatch.setattr(Embedder, "documents", lambda self, texts: embedded.extend(texts) or real(self, texts))
    indexed(tmp_path, FILES)
    corpus = indexed(tmp_path, {}, embed=MODEL)
    assert sources(corpus, "sick dog", mode="bm25") == []
    assert [sources(corpus, query)[0] for query in ("sick dog", "XK-42")] == ["vet.txt", "id.txt"]
    assert sources(corpus, "sick dog", metadata={"source": "tax.txt"}) == ["tax.txt"]
    assert sources(corpus, "sick dog", metadata={"source": "none"}) == []
    assert sources(corpus, "sick dog", offset=1) == sources(corpus, "sick dog")[1:]

    (tmp_path / "docs/vet.txt").unlink()
    corpus = indexed(tmp_path, {"pets.txt": "Care for an unwell hound."})
    assert sources(corpus, "sick dog")[0] == "pets.txt"
    assert "vet.txt" not in sources(corpus, "sick dog")
    assert len(embedded) == 4
    assert sources(indexed(tmp_path, {}, embed="none"), "sick dog") == []
