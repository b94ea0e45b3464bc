from dataclasses import replace

import pytest

from etude import Verdict
from etude.store import search
from tests.records import attempt


@pytest.fixture
def add(store):
    with store.runs.working_on("collect", {}, print) as run:

        def add(*arguments, origin="collected", **options):
            store.attempts.add(made := replace(attempt(*arguments, run=run, **options), origin=origin))
            return made.id

        yield add


def found(store, words, outcome=None, task=None):
    return [(match.attempt, match.count) for match in store.search.find(words, outcome, task, 10, 0)]


def test_each_task_comes_once_with_its_newest_match(store, add, monkeypatch):
    monkeypatch.setattr(search, "_PORTION", 2)
    failed = add("Oaks.", "fail", task="a", prompt="Which\ncafé?")
    passed, other = add("Elms.", task="a", chain=1, prompt="Which\ncafé?"), add("An oak, surely.", task="b")
    assert found(store, "CAFE which") == [(passed, 2)]
    assert found(store, "cafe", task="a") == [(passed, 1), (failed, 1)]
    assert found(store, "cafe", "fail") == found(store, "no") == [(failed, 1)]  # the second is its feedback
    assert found(store, "oak") == [(other, 1), (failed, 1)]
    assert found(store, "oak elm") == found(store, "assistant") == []


def test_what_is_added_replaced_or_changed_after_a_search_is_found_as_it_is_now(store, add):
    add("first", "error")
    served = add("kept", task="s", origin="served")
    assert found(store, "first")
    again = add("second")
    store.attempts.set_verdict(served, Verdict.failed("rude"))
    assert [found(store, word) for word in ("first", "second", "rude")] == [[], [(again, 1)], [(served, 1)]]


def test_a_word_is_found_in_a_script_without_spaces(store, add):
    one, _ = add("我的银行卡丢了"), add("行银", task="other")
    assert found(store, "银行") == [(one, 1)]


@pytest.mark.parametrize("words", ['"oak', "oak NOT elm", "text:oak", "oak* (elm", "oak\x00", "oak ? -", "oak\ud800"])
def test_nothing_in_a_query_is_an_operator(store, add, words):
    one = add("The text: oak, not elm.")
    assert found(store, words) == [(one, 1)]
    assert found(store, "oak OR ash") == found(store, '" ') == []
