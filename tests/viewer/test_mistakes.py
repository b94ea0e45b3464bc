"""From a result to the rows behind it."""

import json

import numpy as np
import pytest

from etude.core.tasks import hold_back
from etude.decide import regression
from etude.decide.regression import Examples, fit_head
from etude.methods.head import EncoderHead
from etude.viewer.app import viewer_app
from tests.evaluate.test_breakdown import evaluated
from tests.eventful import named, with_tools
from tests.loopback import ChatServer
from tests.projects import etude
from tests.racing import TOPICS, imitate, race_project, tickets
from tests.records import task
from tests.serving import listening, read, texts

TREE = {"kind": "oak", named("age"): 90}


def rows_by_link(folder, run):
    with listening(viewer_app(folder)) as client:
        links = read(client, f"/runs/{run}").css(".misses a")
        return {link.text(): texts(read(client, link.attributes["href"]), ".task") for link in links}


def test_each_confusion_of_several_labels_has_as_many_rows_as_it_counts(tmp_path):
    cases = [(["oak", "elm"], "oak"), (["oak"], "oak, elm"), (["oak", "elm"], "ash"), (["elm"], "ash"), (["elm"], "?")]
    result, _ = evaluated(tmp_path, cases, tasks={"choices": ["oak", "elm", "ash"]}, env={"match": "set"})
    rows = rows_by_link(tmp_path, result["run"])
    counts = {f"{one['label']} as {one['given'] or 'no label'}": one["n"] for one in result["confusions"]}
    assert {link: len(own) for link, own in rows.items()} == counts
    assert (rows["elm as ash"], rows["elm as no label"]) == (["dev 2?", "dev 3?"], ["dev 0?", "dev 4?"])


def test_a_field_leads_to_the_rows_in_which_it_was_wrong(tmp_path):
    cases = [(TREE, json.dumps(TREE)), (TREE, '{"kind": "oak"}'), (TREE, "No."), ({"kind": "elm"}, "{}")]
    result, _ = evaluated(tmp_path, cases, env={"match": "json"})
    assert rows_by_link(tmp_path, result["run"]) == {named("age"): ["dev 1?", "dev 2?"], "kind": ["dev 2?", "dev 3?"]}


def test_only_a_verdict_of_the_grader_can_be_called_wrong(client, runs):
    failed, *_, error = (f"/attempts/{one.id}" for one in with_tools(runs["tools"]))
    sent = [(error, "pass"), (failed, "fail"), (failed, "pass")]
    assert [client.post(path, data={"outcome": word}).status_code for path, word in sent] == [400, 400, 303]
    assert len(read(client, "/verdicts").css("article")) == 1


def test_an_old_page_undoes_nothing(client, folder):
    first, second, _ = (link.attributes["href"] for link in read(client, "/pairs").css("td a"))
    client.post(first, data={"status": "rejected"})
    undo = read(client, first).css_first(".undo").attributes["action"]
    client.post(second, data={"status": "approved"})
    assert client.post(undo).status_code == 409
    assert [pair["status"] for pair in etude(folder, "pairs", "list")["pairs"]] == ["rejected", "approved", "pending"]


def test_many_rows_all_get_logits_from_a_line_that_did_not_see_them(monkeypatch):
    monkeypatch.setattr(regression, "_ENOUGH_HELD_BACK", 1)
    truth = np.arange(100) % 2
    features = np.random.default_rng(0).normal(size=(100, 300)).astype(np.float32)
    examples = Examples(features, np.tile([0, 1], (100, 1)), truth)
    _, trial, *_ = fit_head(examples, np.arange(100) % 5, every_fold=True)
    assert sorted(trial.rows) == list(range(100))
    assert (trial.logits.argmax(axis=1) == truth[trial.rows]).mean() < 0.7  # the rows are noise, and easily learned


@pytest.mark.slow
@pytest.mark.parametrize(("match", "rounds"), [("choice", 2), ("set", 1)])
def test_the_mislabelled_rows_of_train_are_disputed_and_no_others(tmp_path, tiny_encoder, monkeypatch, match, rounds):
    """A winner on a tuned encoder finds the held-back one itself. The others are found out of fold."""
    monkeypatch.setattr(EncoderHead, "rounds", rounds)
    rows, topics = tickets(90, 9, 0), list(TOPICS)
    parts = hold_back([task(at, group=f"train-{at}") for at in range(90)], 0.2)
    spoiled = [int(one.id) for one in (*parts[0][:2], parts[1][0])]
    for at in (*spoiled, 90):  # the last is in dev
        rows[at]["reference"] = topics[(at + 1) % 3]
    with ChatServer(imitate) as server:
        result = etude(race_project(tmp_path, server, tiny_encoder, rows, match, methods=["head"]), "improve")
    assert len(result["rounds"]) == rounds
    with listening(viewer_app(tmp_path)) as client:
        listed = [texts(row, "bdi")[1:] for row in read(client, "/labels").css("tr")[1:]]
    wanted = [[f"train-{at}", f"tasks.jsonl, line {at + 1}", topics[(at + 1) % 3], topics[at % 3]] for at in spoiled]
    assert sorted(listed) == sorted(wanted)


@pytest.mark.slow
def test_answers_without_a_confidence_give_no_all_clear(tmp_path, tiny_encoder):
    with ChatServer(imitate) as server:
        assert etude(race_project(tmp_path, server, tiny_encoder, tickets(30, 9, 0), methods=["examples"]), "improve")
    with listening(viewer_app(tmp_path)) as client:
        assert "No row was examined" in client.get("/labels").text
