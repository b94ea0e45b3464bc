import json
import os
from pathlib import Path

import pytest

from etude.core.errors import InputError
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.tasks.starting import draft_for

QUESTIONS = [f"What do you make of case {number}?" for number in range(6)]
LABELS = ["refund", "card"] * 3
QUERIES = [f"SELECT a FROM t WHERE a > {number}" for number in range(6)]
SCHEMAS = ["CREATE TABLE t (a INTEGER)"] * 6


@pytest.fixture
def drafted(tmp_path):
    def drafted(columns, **flags):
        """The draft, and the first task that it gives."""
        path = tmp_path / "t.json"
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        path.write_text(json.dumps(rows))
        result = draft_for(path, **flags)
        return result, load_tasks(TaskSettings(path=path.name, **result.tasks), tmp_path)[0]

    return drafted


@pytest.mark.parametrize(
    ("name", "references", "match"),
    [
        ("category", LABELS, "choice"),
        ("label", [0, 1] * 3, "choice"),
        ("answer", [0, 1] * 3, "number"),
        ("answer", ["1.2E+03", "\u22123", "$1,200.50", ".5", "0.25", "7%"], "number"),
        ("answer", [f"Add them.\n#### {number},200" for number in range(1, 7)], "number"),
        ("solution", [rf"So \boxed{{x^{number}}}" for number in range(6)], "math"),
        ("output", [json.dumps({"total": number}) for number in range(6)], "json"),
        ("summary", [f"It is about the case numbered {number}" for number in range(6)], "text"),
        ("answer", [f"00{number}" for number in range(6)], "text"),
    ],
)
def test_the_match_fits_the_references(drafted, name, references, match):
    result, task = drafted({"id": range(6), "Question": QUESTIONS, name: references})
    assert result.env == {"match": match}
    assert (task.prompt, task.reference) == (QUESTIONS[0], references[0])


def test_labels_are_offered_and_unknown_columns_are_not_shown(drafted):
    result, task = drafted({"Subject": ["Help"] * 6, "Body": QUESTIONS, "Queue": LABELS, "Why": QUESTIONS})
    assert result.tasks["choices"] == ["card", "refund"]
    assert task.messages[0].text.endswith("card, refund")
    assert task.prompt == f"Subject: Help\n\nBody: {QUESTIONS[0]}"
    assert any('does not see "Why"' in note for note in result.notes)


def test_unusual_names_are_told_apart_by_their_data(drafted):
    result, _ = drafted({"Abteilung": LABELS, "Anfrage": QUESTIONS})
    assert result.tasks["fields"] == {"prompt": "Anfrage", "reference": "Abteilung"}


def test_a_first_row_is_not_taken_for_a_header(drafted):
    with pytest.raises(InputError, match="no header"):
        drafted({"Where is my new card?": QUESTIONS, "card": LABELS})


def test_a_file_in_etudes_own_words_needs_no_fields(drafted):
    assert drafted({"prompt": QUESTIONS, "reference": QUESTIONS[::-1]})[0].tasks == {}


def test_a_fine_tuning_file_keeps_its_own_system_text(drafted):
    turns = [
        {"system": "Sort.", "user": text, "assistant": label} for text, label in zip(QUESTIONS, LABELS, strict=True)
    ]
    result, task = drafted({"messages": [[{"role": r, "content": c} for r, c in turn.items()] for turn in turns]})
    assert (result.tasks, task.reference) == ({"layout": "chat", "choices": ["card", "refund"]}, "refund")


@pytest.mark.parametrize(("name", "env"), [("schema", {"show_schema": True}), ("context", {})])
def test_queries_with_a_schema_are_sql_and_show_it_once(drafted, name, env):
    result, task = drafted({"question": QUESTIONS, "query": QUERIES, name: SCHEMAS})
    assert (result.tasks["env"], result.env) == ("sql", env)
    assert (task.reference, task.fields["schema"]) == (QUERIES[0], SCHEMAS[0])
    assert (SCHEMAS[0] in task.prompt) != bool(env)


def test_the_token_limit_follows_the_references(drafted):
    assert drafted({"text": QUESTIONS, "label": LABELS})[0].max_tokens == 32
    assert drafted({"text": QUESTIONS, "summary": ["word " * 300] * 6})[0].max_tokens == 1024


def test_doubt_is_settled_by_the_flags(drafted):
    columns = {"text": QUESTIONS, "category": LABELS, "sentiment": LABELS[::-1]}
    with pytest.raises(InputError, match=r"could be category or sentiment.*--reference"):
        drafted(columns)
    _, task = drafted(columns, prompt=["Category", "text"], reference="Sentiment")
    assert (task.prompt, task.reference) == (f"Category: refund\n\nText: {QUESTIONS[0]}", "card")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"reference": "x"}, '--reference names "x"'),
        ({"prompt": ["text"], "reference": "text"}, "both name"),
    ],
)
def test_faults_are_named(drafted, flags, message):
    with pytest.raises(InputError, match=message):
        drafted({"text": QUESTIONS}, **flags)


@pytest.mark.slow
@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="set ETUDE_DATA to the folder of public data")
@pytest.mark.parametrize(
    ("name", "match", "count"), [("banking77/train.csv", "choice", 10_003), ("gsm8k/test.jsonl", "number", 1319)]
)
def test_public_data(name, match, count):
    folder = Path(os.environ["ETUDE_DATA"])
    result = draft_for(folder / name)
    assert result.env == {"match": match}
    assert len(load_tasks(TaskSettings(path=name, **result.tasks), folder)) == count


@pytest.mark.parametrize("name", ["ticket\ntext", "text {raw}"])
def test_a_column_that_no_template_can_show_is_refused(drafted, name):
    with pytest.raises(InputError, match="Give it a plain name"):
        drafted({"subject": QUESTIONS, name: QUESTIONS, "label": LABELS}, prompt=["subject", name])
