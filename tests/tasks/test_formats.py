import json
import os
from pathlib import Path

import pytest

from etude.core.errors import InputError
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.tasks.starting import draft_for

WHO = {"id": "q1", "question": "Who rows?", "answers": [{"text": "Ada"}, {"text": "Ada Byrne"}, {"text": "Ada"}]}
WHY = {"id": "q2", "question": "Why?", "answers": [], "is_impossible": True, "plausible_answers": [{"text": "Ada"}]}
HUMANEVAL = {
    "task_id": "Own/0",
    "prompt": '\ndef twice(x):\n    """Double {x}."""\n',
    "entry_point": "twice",
    "canonical_solution": "    return 2 * x\n",
    "test": "def check(candidate):\n    assert candidate(21) == 42\n",
}
MBPP = {
    "task_id": 7,
    "code": "def add(a, b):\r\n\treturn a + b\r\ndef twice(x, by = 2) : \r\n\treturn add(x, x)",
    "test_list": ["assert math.isclose(twice(21), 42)"],
}


def squad(*questions, title="Boats"):
    return {
        "version": "2",
        "data": [{"title": title, "paragraphs": [{"context": "Ada Byrne rows.", "qas": questions}]}],
    }


@pytest.fixture
def load(tmp_path):
    def load(document, **settings):
        (tmp_path / "t.json").write_text(json.dumps(document))
        return load_tasks(TaskSettings(path="t.json", **settings), tmp_path)

    return load


def test_squad_needs_no_mapping(load):
    [task] = load(squad(WHO))
    assert (task.id, task.group, task.reference) == ("q1", "Boats", ["Ada", "Ada Byrne"])
    assert task.prompt.startswith("Passage: Ada Byrne rows.\n\nQuestion: Who rows?")
    assert "unanswerable" not in task.prompt
    flat = WHO | {"title": "Boats", "context": "Ada Byrne rows.", "answers": {"text": ["Ada", "Ada Byrne"]}}
    assert load([flat]) == [task]


def test_every_prompt_offers_unanswerable_if_one_question_is(load, tmp_path):
    who, why = load(squad(WHO, WHY, title=None))
    assert why.reference == ["unanswerable"]
    assert who.prompt.replace("Who rows?", "Why?") == why.prompt
    assert "unanswerable" in who.prompt
    assert who.group == why.group
    guessed = draft_for(tmp_path / "t.json")
    assert guessed.env == {"match": "text"}
    assert "1 have no answer" in guessed.notes[1]
    assert load(squad(WHO, WHY, title=None), **guessed.tasks) == [who, why]


def test_own_settings_come_first(load):
    [task] = load(squad(WHO), system="On {title}.", template="{question} {context}", fields={"group": "id"})
    assert [message.text for message in task.messages] == ["On Boats.", "Who rows? Ada Byrne rows."]
    assert task.group == "q1"
    assert load(squad(WHO), fields={"prompt": "question"})[0].prompt == "Who rows?"
    with pytest.raises(InputError, match="would see the answer"):
        load(squad(WHO), template="{answers}")


def test_humaneval(load, tmp_path):
    [task] = load([HUMANEVAL])
    assert (task.id, task.reference) == ("Own/0", "    return 2 * x\n")
    assert HUMANEVAL["prompt"] in task.prompt
    assert "42" not in task.prompt
    assert task.fields["tests"].endswith("\ncheck(twice)\n")
    assert draft_for(tmp_path / "t.json").tasks["env"] == "code"


@pytest.mark.parametrize(
    "own",
    [
        {"text": "Double it.", "test_setup_code": "import math", "challenge_test_list": ["assert False"]},
        {"prompt": "Double it.", "test_imports": ["import math"], "source_file": "a.ipynb"},
    ],
)
def test_mbpp_shows_the_signature_of_the_tested_function(load, own):
    [task] = load([MBPP | own])
    assert (task.id, task.fields["entry_point"]) == ("7", "twice")
    assert task.prompt == "Double it.\n\n```python\ndef twice(x, by=2):\n```"
    assert task.fields["tests"] == "import math\nassert math.isclose(twice(21), 42)"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (squad(WHO, {"question": "What?"}), "row 1, paragraph 1, question 2: answers must be a list"),
        (squad(WHO | {"question": " "}), 'question 1: "question" must be text'),
        (squad(WHO | {"answers": [{"answer_start": 0}]}), "an answer has no text"),
        (squad(), "has no questions"),
        ([HUMANEVAL | {"test": None}], 'row 1: "test" must be text'),
        ([MBPP | {"text": "a", "code": "def ("}], "row 1: the code or a test is not Python"),
        ([MBPP | {"text": "a", "test_list": []}], "calls no function"),
    ],
)
def test_a_damaged_file_is_named_with_its_place(load, document, message):
    with pytest.raises(InputError, match=message):
        load(document)


@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="needs the public data")
@pytest.mark.parametrize(
    ("path", "count", "groups"),
    [("xquad/xquad.en.json", 1190, 48), ("humaneval/HumanEval.jsonl.gz", 164, 164), ("mbpp/mbpp.jsonl", 974, 972)],
)
def test_the_published_files(path, count, groups):
    tasks = load_tasks(TaskSettings(path=path), Path(os.environ["ETUDE_DATA"]))
    assert (len(tasks), len({task.group for task in tasks})) == (count, groups)
