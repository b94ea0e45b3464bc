from contextlib import closing
from dataclasses import replace

from etude import Verdict
from etude.store import store as transfer
from etude.store.database import FILE
from etude.store.store import Store
from tests.records import attempt


def test_news_comes_home_in_portions_with_replaced_errors_and_never_twice(store, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_PORTION", 3)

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
