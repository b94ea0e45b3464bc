"""What a release stored opens whole in every later one. `stored/` has projects that each release wrote."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from etude import Verdict
from etude.corpus.corpora import Corpora
from etude.corpus.vectors import Vectors
from etude.models.provider import ModelProvider
from etude.store.store import Store
from etude.viewer.app import viewer_app
from tests.projects import etude
from tests.promises.write import STORED, read
from tests.serving import crawl, listening

pytestmark = pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda path: path.name)


def as_far_as(now, then):
    """What is there now, without the keys that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_far_as(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_far_as, now, then))
    return then if isinstance(then, float) and now == pytest.approx(then, abs=1e-3) else now


@pytest.fixture
def copy(release, tmp_path, monkeypatch):
    def copy(name):
        monkeypatch.chdir(folder := shutil.copytree(release / name, tmp_path / name))
        return folder

    return copy


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weights", "words"])
def test_every_record_reads_as_it_did_and_has_its_page(copy, name):
    folder = copy(name)
    for command, then in map(json.loads, (folder / "results.jsonl").read_text().splitlines()):
        assert as_far_as(read(folder, command), then) == then, command
    with listening(viewer_app(folder)) as client:
        pages = crawl(client)
    assert {f"/runs/{run['id']}" for run in etude(folder, "runs", "list")["runs"]} < pages.keys()


@pytest.mark.slow
def test_the_adapter_answers_and_ships_as_proven(copy):
    folder = copy("weights")
    assert (
        etude(folder, "ask", "dev 0?")["reply"] == "yes" != etude(folder, "ask", "dev 0?", "--policy", "base")["reply"]
    )
    assert etude(folder, "policy", "export", folder / "shipped")["proven"]


@pytest.mark.parametrize("commands", [("collect", "train --seed 1"), ("train --seed 1", "collect")], ids=" then ".join)
def test_finished_work_is_not_done_again(copy, monkeypatch, commands):
    """The attempts may be graded again, since a grader may have changed."""
    folder = copy("weights")

    def trained():
        return {path: path.stat().st_mtime_ns for path in folder.glob(".etude/cache/train/*/manifest.json")}

    before = trained()
    assert len(before) == 2
    monkeypatch.setattr(ModelProvider, "open", lambda *_, **__: pytest.fail("a model was asked"))
    results = {command: etude(folder, *command.split()) for command in commands}
    assert (trained(), results["collect"]["attempts"], results["collect"]["errors"]) == (before, 4 * 2, 0)


def test_the_index_keeps_its_embeddings_and_takes_more(copy):
    folder = copy("weights")
    corpus = Corpora(folder).open("docs")
    assert len(Vectors(corpus.folder, corpus.manifest.embed).keys()) == 3
    (folder / "docs/bees.txt").write_text("Bees swarm in May.")
    assert etude(folder, "corpus", "ingest", "docs", "docs", "--embed", "none")["corpus"]["chunks"] == 4


def test_an_applied_skill_can_be_rolled_back(copy):
    folder = copy("words")
    etude(folder, "skill", "rollback")
    assert (folder / "polite/SKILL.md").read_text().endswith("Be brief.\n")


def test_stored_attempts_have_no_score_and_new_ones_keep_theirs(copy):
    with closing(Store(copy("words") / ".etude")) as store:
        attempts = [one for run in store.runs.all() for one in store.attempts.of_run(run.id)]
        assert {one.verdict.score for one in attempts} == {None}
        store.attempts.add(scored := replace(attempts[0], chain=99, verdict=Verdict.passed(score=0.5)))
        assert store.attempts.get(scored.id) == scored
