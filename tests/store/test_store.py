import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from etude import EtudeError, Message, Verdict
from etude.core.messages import ToolCall, ToolSpec
from etude.store.database import FILE
from etude.store.store import Store
from tests.records import attempt


@pytest.fixture
def run(store):
    with store.runs.working_on("collect", {}, print) as run:
        yield run


def test_an_attempt_comes_back_whole(store, run):
    turns = [
        Message("assistant", " é\x00\r\n", "why", (ToolCall("c1", "look", '{"q": '),)),
        Message("tool", "found", call_id="c1"),
        Message("user", "More.", speaker="environment"),
    ]
    made = attempt(turns, run=run, tools=(ToolSpec("look", "Looks.", {"type": "object"}),), prompt_tokens=0)
    made = replace(made, verdict=Verdict.failed("No.", cause="guard", rewards={"f1": 0.5}, details={"guard": ("x",)}))
    store.attempts.add(made)
    assert list(store.attempts.of_run(run)) == [made]


def test_a_lone_surrogate_is_replaced(store, run):
    store.attempts.add(attempt("a\udcb2b", run=run))
    assert next(store.attempts.of_run(run)).transcript.reply == "a?b"


def test_a_prompt_is_stored_once(store, run, tmp_path):
    for chain in range(50):
        store.attempts.add(attempt("reply", run=run, chain=chain, prompt="a long prompt"))
    with closing(sqlite3.connect(tmp_path / ".etude/etude.db")) as connection:
        assert "".join(connection.iterdump()).count("a long prompt") == 1


def test_only_an_error_can_be_replaced(store, run):
    store.attempts.add(attempt("", "error", run=run))
    store.attempts.add(attempt("first", "fail", run=run))
    with pytest.raises(EtudeError):
        store.attempts.add(attempt("second", run=run))
    assert [one.transcript.reply for one in store.attempts.of_run(run)] == ["first"]


@pytest.mark.slow
def test_writers_and_a_reader_share_a_new_database(tmp_path):
    def work(number):
        with closing(Store(tmp_path)) as store, store.runs.working_on("collect", {"n": number}, print) as run:
            for chain in range(150):
                store.attempts.add(attempt("reply", run=run, chain=chain))
                store.runs.all()
            return store.tallies.totals(run).passed

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [150] * 4


def test_a_reader_of_a_run_can_write_after_another_process_has(store, run, tmp_path):
    with store.transaction():
        for number in range(600):
            store.attempts.add(attempt("yes", run=run, task=f"{599 - number:03}"))
    reading = store.attempts.of_run(run)
    first = next(reading)
    with closing(Store(tmp_path / ".etude")) as other:
        other.objections.put(first.id, "pass", "")
    store.objections.remove(first.id)
    assert [one.task_id for one in (first, *reading)] == [f"{number:03}" for number in range(600)]


def test_a_run_shows_how_it_ended(store):
    for error in (KeyboardInterrupt, EtudeError):
        with pytest.raises(error), store.runs.working_on(error.__name__, {}, print):
            raise error
    with store.runs.working_on("abandoned", {}, print):
        assert store.runs.all()[-1].status == "running"
    assert [run.status for run in store.runs.all()] == ["interrupted", "failed", "interrupted"]


def test_a_newer_database_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "etude.db")) as connection:
        connection.execute("PRAGMA user_version = 999")
        with pytest.raises(EtudeError, match="newer Etude"):
            Store(tmp_path)
        assert connection.execute("SELECT * FROM sqlite_master").fetchall() == []


def test_a_corrupt_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "etude.db").write_text("not a database" * 100)
    with pytest.raises(EtudeError, match=r"etude\.db.*backup"):
        Store(tmp_path)
    assert (tmp_path / "etude.db").read_text() == "not a database" * 100


def test_a_runs_work_is_transferred_in_portions_with_replaced_errors_and_never_twice(store, tmp_path, monkeypatch):
    monkeypatch.setattr("etude.store.store._PORTION", 3)

    def catch_up(bookmark):
        while True:
            store.transfer.take(delta := away.transfer.delta(launch, bookmark))
            assert len(delta.attempts) <= 3
            if delta.bookmark == bookmark:
                return bookmark
            bookmark = delta.bookmark

    (tmp_path / "away").mkdir()
    with store.runs.working_on("launch", {}, print) as launch:
        start = store.transfer.copy(tmp_path / "away" / FILE)
        with closing(Store(tmp_path / "away")) as away, away.runs.working_on("launch", {}, print):
            with away.runs.working_on("collect", {}, print) as run:
                for chain in range(8):
                    away.attempts.add(attempt("a", "error" if chain in (2, 7) else "pass", run=run, chain=chain))
                away.metrics.record(run, 1, {"loss": 2})
                bookmark = catch_up(start)
                assert (store.tallies.totals(run).errors, store.runs.find(run).status) == (2, "running")
                for chain in (7, 2):
                    away.attempts.add(attempt("b", "fail", run=run, chain=chain))
                away.metrics.record(run, 1, {"loss": 1})
                away.runs.finish(run, {"made": 8})
            for since in (bookmark, start):
                catch_up(since)
                assert list(store.attempts.of_run(run)) == list(away.attempts.of_run(run))
                assert store.metrics.steps(run) == away.metrics.steps(run)
                assert store.runs.parts(launch) == away.runs.parts(launch)


def test_a_score_comes_home_and_so_does_an_attempt_that_was_made_again_beside_another(store, tmp_path):
    (tmp_path / "away").mkdir()
    with store.runs.working_on("launch", {}, print) as launch:
        start = store.transfer.copy(tmp_path / "away" / FILE)
    with (
        closing(Store(tmp_path / "away")) as away,
        away.runs.working_on("launch", {}, print),
        away.runs.working_on("eval", {"beside": "another policy"}, print) as run,
    ):
        for score in (0.25, 0.75):
            away.attempts.put([replace(attempt("a", run=run), verdict=Verdict.failed(score=score))])
            store.transfer.take(away.transfer.delta(launch, start))
            assert [one.verdict.score for one in store.attempts.of_run(run)] == [score]
