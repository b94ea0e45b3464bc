import json

import pytest

from etude import InputError
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.documents import indexed, write

QUERIES = [{"_id": name, "text": f"About {name}?"} for name in ("q1", "q2", "q3", "q4", "unjudged")]
HEADER = "query-id\tcorpus-id\tscore\n"


def load(folder, path):
    return load_tasks(TaskSettings(path=path, env="search"), folder)


def test_beir_queries_that_share_a_document_share_a_group(tmp_path):
    qrels = {
        "qrels/test.tsv": HEADER + "q1\td2\t1\nq1\td9\t0\nq3\td3\t1\n",
        "qrels/train.tsv": HEADER + "q2\td2\t2\nq2\td1\t1\nq4\td1\t0\n",
    }
    tasks = load(write(tmp_path, {"queries.jsonl": QUERIES} | qrels), ".")
    assert [(task.id, task.prompt, task.fields["sources"], task.group) for task in tasks] == [
        ("q1", "About q1?", ["d2"], "d1"),
        ("q2", "About q2?", ["d2", "d1"], "d1"),
        ("q3", "About q3?", ["d3"], "d3"),
    ]


@pytest.mark.parametrize(
    ("row", "says"), [("q1\td1\thigh\n", "test.tsv, line 2"), ("other\td1\t1\n", "Check their ids")]
)
def test_bad_judgments_are_refused(tmp_path, row, says):
    with pytest.raises(InputError, match=says):
        load(write(tmp_path, {"queries.jsonl": QUERIES, "qrels/test.tsv": HEADER + row}), ".")


def test_a_squad_question_comes_without_its_passage_and_names_it_as_the_corpus_does(tmp_path):
    asked = {"id": "1", "question": "Who?", "answers": [{"text": "Ann"}]}
    impossible = {"id": "2", "question": "Why?", "answers": [], "is_impossible": True}
    paragraphs = [{"context": "Unasked.", "qas": []}, {"context": " It was\r\nAnn. ", "qas": [asked, impossible]}]
    corpus = indexed(tmp_path, {"squad.json": json.dumps({"data": [{"title": "Town", "paragraphs": paragraphs}]})})
    [task] = load(tmp_path, "docs/squad.json")
    assert (task.prompt, task.reference, task.group) == ("Who?", ["Ann"], "Town")
    assert task.fields["sources"] == [chunk.source for chunk in corpus.chunks() if "Ann" in chunk.content] == ["Town#2"]
