import pytest

from etude.core.errors import InputError
from etude.decide.labelled import Columns, read_labelled, read_states

ASKED = {"instructions": "Well?"}


def labelled(tmp_path, text, asked=ASKED, name="rows.csv", **columns):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_labelled(tmp_path / name, Columns(**columns), asked)


def test_yes_and_no_in_any_spelling_make_a_noul(tmp_path):
    rows = labelled(tmp_path, "\ufeffState;Label;Group\na;Yes;g\n\nb; FALSE;\nc;1;g\n")
    assert [(row.state, row.label, row.group) for row in rows] == [
        ("a", "true", "g"),
        ("b", "false", None),
        ("c", "true", "g"),
    ]


def test_other_labels_make_a_choice_in_which_case_does_not_count(tmp_path):
    rows = labelled(tmp_path, "state,label\na,Tech\nb,billing\nc,TECH\n", {})
    assert ([row.label for row in rows], rows[0].keys) == (["Tech", "billing", "Tech"], ["billing", "Tech"])


def test_a_level_goes_by_name_or_number_unless_its_name_is_a_number(tmp_path):
    named = labelled(tmp_path, "state,label\na,Good\nb,0\n", {"type": "score", "criteria": ["poor", "good"]})
    stars = labelled(tmp_path, "state,label\na,2\nb,1\n", {"type": "score", "criteria": ["1", "2"]})
    assert [row.label for row in named] == [row.label for row in stars] == ["1", "0"]
    with pytest.raises(InputError, match="line 2: the label '0' is not one of: 1, 2"):
        labelled(tmp_path, "state,label\na,0\n", {"type": "score", "criteria": ["1", "2"]})


def test_a_row_may_bring_its_own_question(tmp_path):
    text = (
        '{"state": {"a": 1}, "question": "Is it one?", "label": true}\n'
        '{"state": 5, "question": {"type": "choice", "criteria": {"no": null, "n/a": null}}, "label": "no"}\n'
    )
    first, second = labelled(tmp_path, text, {}, "rows.jsonl")
    assert (first.state, first.question.text, first.label) == ({"a": 1}, "Is it one?", "true")
    assert (second.state, second.keys, second.label) == ("5", ["no", "n/a"], "no")


def test_several_columns_make_one_state(tmp_path):
    (tmp_path / "rows.csv").write_text("subject,body\nHello,There\n")
    assert read_states(tmp_path / "rows.csv", Columns(["subject", "body"])) == [{"subject": "Hello", "body": "There"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,label\na,yes\nb,\n", 'line 3: "label" is empty'),
        ("state,label\n,yes\n", '"state" is empty'),
        ("text,label\na,no\n", 'no "state" column'),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        labelled(tmp_path, text)


def test_a_table_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.decide.labelled._MOST_ROWS", 2)
    assert len(labelled(tmp_path, "state,label\na,yes\nb,no\n")) == 2
    with pytest.raises(InputError, match="more than 2 rows"):
        labelled(tmp_path, "state,label\na,yes\nb,no\nc,no\n")
