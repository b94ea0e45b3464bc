import gzip
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from etude import EtudeError, InputError
from etude.corpus import corpora as corpora_module
from etude.corpus.chunks import Busy, NotFound
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest
from tests.documents import DOCUMENTS, indexed, sources, write


@pytest.fixture
def run(tmp_path):
    def run(*paths, **options):
        return ingest(Corpora(tmp_path), "docs", [tmp_path / path for path in paths or ["docs"]], **options)

    return run


def held(project):
    return sorted((chunk.source, chunk.position, chunk.content) for chunk in Corpora(project).open("docs").chunks())


def names(project):
    return sorted({source for source, *_ in held(project)})


def counts(done):
    return done.added, done.changed, done.unchanged, done.removed


def test_chunks_follow_headings_and_keep_their_place(tmp_path):
    text = "---\nteam: ops\nsource: wiki\n---\n# Guide\nIntro.\n## Install\n" + "Run the thing. " * 10 + "\n# FAQ\nAsk."
    chunks = sorted(indexed(tmp_path, {"sub/g.md": text}, chunk_size=100).chunks(), key=lambda chunk: chunk.position)
    assert [chunk.heading for chunk in chunks] == ["Guide", "Guide > Install", "Guide > Install", "FAQ"]
    assert chunks[3].metadata == {
        "team": "ops",
        "own_source": "wiki",
        "source": "sub/g.md",
        "position": 3,
        "headings": ["FAQ"],
    }
    assert chunks[1].content == ("Run the thing. " * 6).strip()


@pytest.mark.slow
def test_a_very_long_line_is_cut_between_words_and_loses_none(tmp_path):
    words = [f"w{number}" for number in range(70_000)]
    indexed(tmp_path, {"long.txt": "A short line.\n" + " ".join(words)})
    assert [word for *_, content in held(tmp_path) for word in content.split()][3:] == words


def test_ids_come_from_content(tmp_path):
    def ids(project, text):
        return {chunk.id for chunk in indexed(tmp_path / project, {"a.md": text}).chunks()}

    twice = "# A\nsame\n# A\nsame\n"
    assert len(ids("one", twice)) == 2
    assert ids("one", twice) < ids("two", "# New\nfirst\n" + twice)


def test_ingesting_again_touches_only_what_changed(tmp_path, run):
    write(tmp_path / "docs", DOCUMENTS | {"rows.jsonl": [{"_id": n, "text": f"row {n}"} for n in range(3)]})
    first, second = run(), run()
    assert (counts(first), counts(second)) == ((6, 0, 0, 0), (0, 0, 6, 0))
    assert first.corpus.revision == second.corpus.revision

    (tmp_path / "docs/ferries.txt").unlink()
    rows = [{"_id": 0, "text": "row 0"}, {"_id": 1, "text": "other"}]
    write(tmp_path / "docs", {"a/index.md": "Rebuilt.", "new.txt": "New.", "rows.jsonl": rows})
    third = run()
    assert counts(third) == (1, 2, 2, 2)
    assert third.corpus.revision != first.corpus.revision
    shutil.copytree(tmp_path / "docs", tmp_path / "fresh/docs")
    indexed(tmp_path / "fresh", {})
    assert held(tmp_path) == held(tmp_path / "fresh")


def test_another_chunk_size_cuts_again_and_is_remembered(tmp_path, run):
    write(tmp_path / "docs", {"a.txt": "A sentence here. " * 20})
    assert [done.corpus.chunks for done in (run(), run(chunk_size=100), run())] == [1, 4, 4]


def test_an_emptied_file_leaves_the_corpus(tmp_path, run):
    indexed(tmp_path, {"a.txt": "words"})
    write(tmp_path / "docs", {"a.txt": "\n"})
    assert (run().empty, held(tmp_path)) == (1, [])


def test_unreadable_files_are_listed_and_the_rest_go_in(tmp_path, run):
    bad = {"a.pdf": "not a PDF", "b.docx": "not a zip", "c.txt": b"caf\xe9", "d.jsonl": "{", "e.md.gz": "not gzip"}
    ignored = {".git/x.md": "x", "node_modules/x.md": "x", "~$lock.docx": "x"}
    write(tmp_path / "docs", bad | ignored | {"good.md.gz": gzip.compress(b"Fine."), "logo.png": "x"})
    done = run()
    assert [one.file for one in done.unreadable] == list(bad)
    assert all(one.file in one.reason for one in done.unreadable)
    assert (done.skipped, names(tmp_path)) == (["logo.png"], ["good.md.gz"])


def test_a_link_is_read_by_its_own_name_or_listed_as_broken(tmp_path, run):
    write(tmp_path, {"blob": "Linked.", "docs/a.txt": "Plain."})
    (tmp_path / "link.md").symlink_to("blob")
    (tmp_path / "docs/broken.md").symlink_to("nowhere")
    assert [one.file for one in run("docs", "link.md").unreadable] == ["broken.md"]
    assert names(tmp_path) == ["a.txt", "link.md"]


def test_a_file_that_turns_unreadable_keeps_its_chunks(tmp_path, run):
    indexed(tmp_path, {"a.txt": "words", "b.jsonl": [{"_id": "row", "text": "more"}]})
    write(tmp_path / "docs", {"a.txt": b"\xff", "b.jsonl": "{"})
    assert (len(run().unreadable), names(tmp_path)) == (2, ["a.txt", "row"])


def test_bad_rows_and_repeated_ids_are_listed(tmp_path, run):
    rows = [{"_id": 1, "text": "one"}, {"_id": 1, "text": "again"}, {"_id": 2}, {"_id": "a\nb", "text": "x"}]
    write(tmp_path / "docs", {"x.jsonl": [*rows, {"_id": 3, "text": "three"}]})
    reasons = [one.reason for one in run().unreadable]
    assert ["already" in reasons[0], "line 3" in reasons[1], "line 4" in reasons[2]] == [True] * 3
    assert held(tmp_path) == [("1", 0, "one"), ("3", 0, "three")]


@pytest.mark.parametrize("paths", [("a", "b"), ("a/index.md", "b/index.md")])
def test_equal_paths_in_two_folders_are_two_sources(tmp_path, run, paths):
    write(tmp_path, DOCUMENTS)
    run(*paths)
    assert names(tmp_path) == ["a/index.md", "b/index.md"]
    assert counts(run("a")) == (0, 0, 1, 0)


def test_a_later_folder_is_added_beside_the_first(tmp_path, run):
    write(tmp_path, DOCUMENTS)
    run("a"), run("b"), run("b", "a")
    assert names(tmp_path) == ["b/index.md", "index.md"]


def test_a_moved_folder_keeps_its_sources(tmp_path, run):
    indexed(tmp_path)
    (tmp_path / "docs").rename(tmp_path / "moved")
    run("moved")
    assert names(tmp_path) == sorted(DOCUMENTS)


def test_a_beir_folder_gives_its_documents_alone(tmp_path):
    rows = [{"_id": "d1", "title": "Bees", "text": "They dance.", "metadata": {"year": 1}}]
    corpus = indexed(tmp_path, {"corpus.jsonl": rows, "queries.jsonl": [{"_id": "q1", "text": "bees"}]})
    [chunk] = corpus.chunks()
    assert chunk.metadata == {"title": "Bees", "year": 1, "source": "d1", "position": 0, "headings": ["Bees"]}
    assert sources(corpus, "bees") == ["d1"]


KILLED = """
import os, signal, sys
from pathlib import Path
from etude.corpus import writer
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest

def dying(chunk, stamp, real=writer.to_document):
    if (chunk.source, chunk.position) == ("2.md", 1):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(chunk, stamp)

writer.COMMIT_SECONDS, writer.to_document = 0, dying
ingest(Corpora(Path(sys.argv[1])), "docs", [Path(sys.argv[1], "docs")])
"""


@pytest.mark.slow
def test_a_kill_leaves_whole_documents_and_the_next_run_does_the_rest(tmp_path, run):
    indexed(tmp_path, {f"{n}.md": "# A\nold\n# B\nold" for n in range(4)})
    write(tmp_path / "docs", {f"{n}.md": "# A\nnew\n# B\nnew" for n in range(4)})
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -signal.SIGKILL
    assert [content for *_, content in held(tmp_path)] == ["new"] * 4 + ["old"] * 4
    assert counts(run()) == (0, 2, 2, 0)
    assert [content for *_, content in held(tmp_path)] == ["new"] * 8


def test_one_writer_at_a_time_and_readers_meanwhile(tmp_path, run, monkeypatch):
    indexed(tmp_path)
    monkeypatch.setattr(corpora_module, "WAIT_SECONDS", 0.05)
    with Corpora(tmp_path).locked("docs"):
        assert names(tmp_path) == sorted(DOCUMENTS)
        with pytest.raises(Busy):
            run()


@pytest.mark.parametrize(
    ("name", "path", "options", "says"),
    [
        ("../out", "docs", {}, "cannot name"),
        ("new", "nowhere", {}, "does not exist"),
        ("new", "docs", {"language": "klingon"}, "one of arabic"),
        ("new", "docs", {"chunk_size": 5}, "chunk_size"),
        ("new", "docs", {"embed": "not a model!"}, "neither a folder nor"),
        ("docs", "docs", {"language": "french"}, "indexed as english"),
    ],
)
def test_bad_arguments_change_nothing(tmp_path, name, path, options, says):
    before = indexed(tmp_path).info
    with pytest.raises(InputError, match=says):
        ingest(Corpora(tmp_path), name, [tmp_path / path], **options)
    assert Corpora(tmp_path).all() == [before]


def test_ingesting_under_an_id_makes_no_second_corpus(tmp_path):
    before = indexed(tmp_path).info
    ingest(Corpora(tmp_path), before.id, [tmp_path / "docs"])
    assert Corpora(tmp_path).all() == [before]


def test_two_ingests_into_one_new_corpus_take_turns(tmp_path, run):
    write(tmp_path, {"one/a.md": "Ash.", "two/b.md": "Beech."})
    with ThreadPoolExecutor() as threads:
        assert [done.added for done in threads.map(run, ["one", "two"])] == [1, 1]
    assert names(tmp_path) == ["a.md", "b.md"]


def test_a_table_whose_name_is_not_utf8_can_be_reported(tmp_path, run):
    write(tmp_path / "docs", {"caf\udce9.jsonl": [{"other": 1}]})
    assert run().unreadable[0].reason.startswith("caf?.jsonl, line 1")


def test_a_corpus_is_found_by_id_or_name_and_deleted_even_when_damaged(tmp_path):
    corpus, corpora = indexed(tmp_path), Corpora(tmp_path)
    assert corpora.open("DOCS").info == corpora.open(corpus.info.id).info == corpus.info
    (corpus.folder / "index/meta.json").write_text("{")
    with pytest.raises(EtudeError, match="corpus delete docs"):
        corpora.open("docs")
    corpora.delete("docs")
    with pytest.raises(NotFound):
        corpora.open("docs")
    assert (tmp_path / "docs/ferries.txt").exists()
