import json

import pytest

from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, quick_learner, served, write_project


def evaluated(folder, cases, **tables):
    """Each case is a reference and the reply that it gets. Returns the JSON result, and the terminal's."""
    rows = [row | {"reference": case[0]} for row, case in zip(questions(0, dev=len(cases)), cases, strict=True)]
    replies = {row["prompt"]: reply for row, (_, reply) in zip(rows, cases, strict=True)}
    with ChatServer(lambda body: replies[body["messages"][-1]["content"]]) as server:
        write_project(folder, rows, model=served(server), **tables)
        return etude(folder, "eval"), invoke(folder, "eval").stdout


def test_precision_recall_and_confusions_by_label(tmp_path):
    cases = [("oak", "oak")] * 3 + [("oak", "It is an elm.")] * 2 + [("elm", "Elm"), ("elm", "?"), ("Elm", "ash")]
    result, shown = evaluated(tmp_path, cases, tasks={"choices": ["oak", "elm", "ash"]}, env={"match": "choice"})
    rows = [(one["label"], one["n"], one["precision"], one["recall"]) for one in result["labels"]]
    assert rows == [("oak", 5, 1, 3 / 5), ("elm", 3, 1 / 3, 1 / 3), ("ash", 0, 0, None)]
    assert result["confusions"][0] == {"label": "oak", "given": "elm", "n": 2}
    assert "oak as elm (2), elm as no label (1), elm as ash (1)" in shown
    assert result["fields"] == []


def test_each_of_several_labels_counts(tmp_path):
    cases = [(["oak", "elm"], "oak"), (["oak"], "oak, elm"), (["elm"], "elm")]
    result, _ = evaluated(tmp_path, cases, tasks={"choices": ["oak", "elm"]}, env={"match": "set"})
    assert [(one["label"], one["precision"], one["recall"]) for one in result["labels"]] == [
        ("elm", 0.5, 0.5),
        ("oak", 1, 1),
    ]


def test_the_rate_by_field(tmp_path):
    tree = {"kind": "oak", "age": 90}
    cases = [(tree, json.dumps(tree)), (tree, '{"kind": "oak", "age": 9}'), (tree, "No."), ({"kind": "elm"}, "{}")]
    result, shown = evaluated(tmp_path, cases, env={"match": "json"})
    assert [(one["field"], one["n"], one["rate"]) for one in result["fields"]] == [
        ("kind", 4, 0.5),
        ("age", 3, pytest.approx(1 / 3)),
    ]
    assert "33.3%" in shown


@pytest.mark.slow
def test_improve_and_the_report_give_recall_before_and_after(tmp_path, tiny_folder):
    tables = quick_learner(tiny_folder, tasks={"choices": ["yes", "<b>no"]}, env={"match": "choice"})
    result = etude(write_project(tmp_path, questions(8, 8, 4), **tables), "improve")
    assert result["labels"] == [{"label": "yes", "n": 4, "precision": 1, "recall": 1, "recall_before": 0}]
    assert result["gate"]["labels"][0]["n"] == 8
    etude(tmp_path, "report", tmp_path / "report.html")
    assert "By label, on test" in (tmp_path / "report.html").read_text()
