from etude.corpus.corpus import key_queries, related
from tests.documents import indexed


def chunk_at(corpus, source, position=0):
    return next(chunk for chunk in corpus.chunks() if (chunk.source, chunk.position) == (source, position))


def test_order_is_matching_queries_then_other_files_then_score(tmp_path):
    own = "".join(f"# Part\n{text}\n" for text in ("oak elm", "oak elm", "oak elm", "oak oak oak", "oak elm ash ash"))
    corpus = indexed(tmp_path, {"own.md": own, "weak.txt": "oak and much else besides", "strong.txt": "oak too"})
    found = related(corpus, chunk_at(corpus, "own.md", 1), ["oak", "elm", "oak"])
    assert [(one.chunk.source, one.chunk.position, one.queries) for one in found] == [
        ("own.md", 4, ("oak", "elm")),
        ("strong.txt", 0, ("oak",)),
        ("weak.txt", 0, ("oak",)),
        ("own.md", 3, ("oak",)),
    ]
    assert found[3].chunk.score > found[1].chunk.score


def test_key_queries_use_the_telling_words_that_other_chunks_share(tmp_path):
    corpus = indexed(tmp_path)
    assert key_queries(corpus, chunk_at(corpus, "a/index.md")) == ["ines okafor"]
