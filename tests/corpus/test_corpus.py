import pytest

from benchmarks.retrieval import ndcg_at_10, recall_at_5
from etude import InputError
from etude.corpus.chunks import MAX_LIMIT, MAX_OFFSET, MAX_QUERY, Search
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import fuse, key_queries, related
from etude.corpus.ingest import ingest
from etude.models.embedding import Embedder
from tests.documents import indexed, sources

TEXTS = {
    "what": "What's new this year",
    "note": "A note: x marks the spot",
    "cats": "Cats sleeping all day",
    "cpp": "Compilers for C++ projects",
    "mail": "Send an e-mail to support",
    "hamlet": "To be or not to be",
    "cafe": "Le Café Müller",
    "zh": "北京是中华人民共和国的首都。",
    "zh-cat": "我的猫喜欢鱼,用iPhone拍照。",
    "ja": "東京タワーは電波塔です。",
    "ko": "서울은 대한민국의 수도입니다",
    "th": "กรุงเทพเป็นเมืองหลวง",
}

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = {"vet.txt": "A veterinarian treats ill puppies.", "tax.txt": "Income tax is due in April.", "id.txt": "XK-42"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return indexed(tmp_path_factory.mktemp("project"), {"x.jsonl": [{"_id": i, "text": t} for i, t in TEXTS.items()]})


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("what's", "what"),
        ("note: x", "note"),
        ("cats AND", "cats"),
        ("NOT cats", "cats"),
        ("-cats", "cats"),
        ("C++", "cpp"),
        ("e-mail", "mail"),
        ('"compilers for', "cpp"),
        ("words:[cats TO *]^2 (", "cats"),
        ("cat sleeps", "cats"),
        ("to be or not", "hamlet"),
        ("cafe MULLER", "cafe"),
        ("cafe\u0301", "cafe"),
        ("cats \udcb2\0", "cats"),
        ("中国的首都是哪里", "zh"),
        ("猫", "zh-cat"),
        ("iphone", "zh-cat"),
        ("電波塔はどこ", "ja"),
        ("ﾀﾜｰ", "ja"),
        ("대한민국 수도", "ko"),
        ("เมืองหลวง", "th"),
    ],
)
def test_a_query_is_plain_words_in_any_script(corpus, query, best):
    assert sources(corpus, query)[0] == best


@pytest.mark.parametrize("query", ["", "  ", '"', "*", "zebra"])
def test_a_query_that_matches_no_word_finds_nothing(corpus, query):
    found = corpus.search(Search.of(query))
    assert (found.results, found.total) == ([], 0)


def test_stop_words_do_not_match_beside_other_words(corpus):
    assert sources(corpus, "the cats") == ["cats"]


@pytest.mark.parametrize(("language", "found"), [("German", ["a.txt"]), ("none", [])])
def test_stemming_follows_the_language(tmp_path, language, found):
    assert sources(indexed(tmp_path, {"a.txt": "Die alten Häuser"}, language=language), "Haus") == found


def test_pages_follow_each_other_under_one_total(tmp_path):
    corpus = indexed(tmp_path, {"x.jsonl": [{"_id": n, "text": "pear " + "plum " * (n // 2)} for n in range(25)]})
    pages = [corpus.search(Search.of("pear", offset=offset)) for offset in (0, 10, 20, 30, MAX_OFFSET)]
    assert [hit.source for page in pages for hit in page.results] == [str(n) for n in range(25)]
    assert {page.total for page in pages} == {25}


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"limit": MAX_LIMIT + 1}, {"offset": -1}, {"mode": "magic"}, {"query": "x" * (MAX_QUERY + 1)}],
)
def test_limits_are_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Search.of(**{"query": "x"} | options)


def test_hybrid_needs_embeddings(corpus):
    with pytest.raises(InputError, match="--embed"):
        sources(corpus, "cats", mode="hybrid")


def test_an_open_corpus_does_not_change_under_its_user(tmp_path):
    before = indexed(tmp_path, {"a.txt": "apples"})
    after = indexed(tmp_path, {"a.txt": "pears"})
    assert (sources(before, "apples"), sources(after, "apples")) == (["a.txt"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "measure", "least"), [("scifact", ndcg_at_10, 0.67), ("xquad/xquad.en.json", recall_at_5, 0.98)]
)
def test_quality_on_public_data(tmp_path, public_data, name, measure, least):
    ingest(Corpora(tmp_path), "public", [public_data / name])
    assert measure(Corpora(tmp_path).open("public"), public_data / name, "bm25") >= least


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
