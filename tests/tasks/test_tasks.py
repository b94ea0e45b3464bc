import json

import pytest

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings

USER = {"role": "user", "content": "Hi"}


@pytest.fixture
def load(tmp_path):
    def load(content, **settings):
        """Text is saved as CSV, and a list as JSON Lines."""
        path = tmp_path / ("t.csv" if isinstance(content, str) else "t.jsonl")
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), encoding="utf-8")
        return load_tasks(TaskSettings(path=path.name, **settings), tmp_path)

    return load


def test_columns_become_fields(load, tmp_path):
    mapping = {"prompt": "question", "reference": "ANSWER", "database": "db"}
    [task] = load("ID, Question ,Answer,Group,Split,DB,Note\n007,Why?,So,g,Validation,a.db,n\n", fields=mapping)
    assert (task.id, task.prompt, task.reference, task.group, task.split) == ("007", "Why?", "So", "g", "dev")
    assert task.fields == {"database": "a.db", "note": "n"}
    assert (task.root, task.source) == (tmp_path, "t.csv, line 2")


def test_a_split_has_the_same_names_in_a_column_as_in_a_files_name(load):
    assert [task.split for task in load("prompt,split\na,eval\nb,Evaluation\nc,training")] == ["dev", "dev", "train"]


def test_only_an_empty_reference_is_none(load):
    rows = [{"prompt": "p", "reference": value} for value in (0, False, [], " ", None)] + [{"prompt": "p"}]
    assert [task.reference for task in load(rows)] == [0, False, [], None, None, None]


def test_numbers_serve_as_ids(load):
    assert [task.id for task in load([{"id": 0, "prompt": "a"}, {"id": 1.0, "prompt": "b"}])] == ["0", "1"]


def test_made_ids_and_groups_survive_order_format_and_wording(load):
    before = load("q,reference,note\na,1,\nb,2,\n", fields={"prompt": "q"})
    after = load([{"reference": 2, "Q": "b"}, {"reference": 1, "Q": "a"}], template="Say {q}", system="Be brief.")
    assert [(task.id, task.group) for task in before] == [(task.id, task.group) for task in reversed(after)]


def test_equal_prompts_share_a_group_but_not_an_id(load):
    tasks = load([{"prompt": "Hi"}, {"prompt": "Hi"}, {"prompt": " hI\n"}, {"messages": [USER]}, {"prompt": "Ho"}])
    assert tasks[1].id == f"{tasks[0].id}-2"
    assert [task.group == tasks[0].group for task in tasks] == [True, True, True, True, False]


def test_accents_share_a_group_however_they_are_encoded(load):
    composed, decomposed = load([{"prompt": "caf\u00e9"}, {"prompt": "cafe\u0301"}])
    assert composed.group == decomposed.group


def test_a_rows_own_system_message_wins(load):
    rows = [{"prompt": [{"role": "system", "content": "Own"}, USER]}, {"prompt": [USER]}]
    assert [task.messages[0].text for task in load(rows, system="Ours")] == ["Own", "Ours"]


def test_a_chats_final_answer_is_the_reference_and_leaves_the_prompt(load):
    [task] = load([{"messages": [USER, {"role": "assistant", "content": "Hello"}]}])
    assert (task.messages, task.reference) == ((Message("user", "Hi"),), "Hello")


def test_a_chat_may_be_json_in_a_cell(load):
    assert load('messages\n"[{""role"": ""user"", ""content"": ""Hi""}]"')[0].messages == (Message("user", "Hi"),)


def test_only_placeholders_are_filled_and_only_once(load):
    template = r'{ Ticket Text } {Price ($)} {"a": {"b": {n}}} \boxed{} {{reference}} {0}'
    [task] = load([{"ticket text": "{reference} \\1", "price ($)": 2.5, "n": 1, "reference": "x"}], template=template)
    assert task.prompt == r'{reference} \1 2.5 {"a": {"b": 1}} \boxed{} {reference} {0}'


def test_choices_come_from_the_row_then_the_settings_then_the_references(load):
    content = 'prompt,reference,choices\na,no,\nb,Yes,\nc,yes,\nd,yes,"[""yes"", 2]"\n'
    derived, listed = load(content, system="{choices}"), load(content, system="{choices}", choices=["x, y", "z"])
    assert [derived[0].fields, derived[3].fields] == [{"choices": ["no", "yes"]}, {"choices": ["yes", "2"]}]
    assert [task.messages[0].text for task in (derived[0], listed[0], listed[3])] == ["no, yes", "x, y\nz", "yes, 2"]
    assert load(content)[0].fields == {}


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("Text,Label\na,b", {}, 'columns are: Text, Label.*fields = { prompt = "Text", reference = "Label" }'),
        ("prompt\na", {"fields": {"reference": "answer"}}, 'fields.reference names "answer".*columns are: prompt'),
        ("id,prompt\n1,a\n2,b\n1,c", {}, 'line 4: the id "1" is also that of t.csv, line 2'),
        ("prompt,reference\na,b\n ,c", {}, "line 3: the row has no prompt"),
        ("prompt,split\na,holdout", {}, 'line 2: "holdout" is not a split'),
        ("prompt,choices\na,x or y", {}, "line 2: choices must be a JSON list"),
        ("prompt,reference\na,x\nb,x", {"system": "{choices}"}, "1 distinct reference"),
        ("body,x\na,b", {"template": "{bdoy}"}, "{bdoy}, which is no column.*body, x"),
        ("body,x\na,b", {"template": "Hello"}, "template uses no {column}"),
        ("body,x\n,b", {"template": "Say {body}"}, "line 2: the row has no body"),
        ("q,a\nx,y", {"template": "{q} {A}", "fields": {"reference": "a"}}, "would see the answer"),
        ("prompt,a\nx,y", {"system": "{reference}", "fields": {"reference": "a"}}, "would see the answer"),
        ("q,a\nx,y", {"fields": {"prompt": "a", "reference": "a"}}, "from one column"),
        ([{"prompt": ["a"]}], {}, "line 1: prompt is neither text nor a chat"),
        ([{"prompt": []}], {}, "nothing to answer"),
        ([{"prompt": "a", "Prompt": "b"}], {}, "used twice"),
        ([{"prompt": "a", "id": [1]}], {}, "id is a list"),
        ([{"prompt": "a", f"c{number}": 1} for number in range(2000)], {}, "line 2000: there are over 2,000 columns"),
        ([{"messages": str([USER])}], {}, "line 1: messages is not valid JSON"),
        ([{"messages": '[{"role": "user", "content": ' + "[" * 700 + "]" * 700 + "}]"}], {}, "nested too deeply"),
    ],
)
def test_faults_are_named(load, content, settings, message):
    with pytest.raises(InputError, match=message):
        load(content, **settings)
