import pytest

from etude.core.errors import InputError
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.tasks.starting import CRAFTS, FACTS, chat, read, save

ASKED = FACTS[0][0]
any_format = pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])


def shared(*texts):
    return [{"from": ("human", "gpt")[place % 2], "value": text} for place, text in enumerate(texts)]


@any_format
@pytest.mark.parametrize(
    ("column", "spelled"),
    [
        ("Conversations", shared),
        ("log", chat),
        ("data", lambda *texts: list(texts)),
        ("conversation", lambda *texts: [{"human": texts[at], "assistant": texts[at + 1]} for at in (0, 2)]),
        (
            "text",
            lambda *texts: "".join(f"\n\n{('Human', 'Assistant')[at % 2]}: {one}" for at, one in enumerate(texts)),
        ),
    ],
)
def test_a_chats_last_reply_is_the_reference_however_its_turns_are_spelled(tmp_path, name, column, spelled):
    rows = [{column: spelled("Hello.", "Ask away.", *fact), "category": "towns"} for fact in FACTS]
    reading = read(tmp_path / name, rows)
    assert (reading.said(), reading.references) == (["Hello.", "Ask away.", ASKED], CRAFTS)
    assert reading.asks({column: chat("Hello.", "Ask away.", ASKED)}) == reading.tasks[0].messages


def test_a_line_may_be_a_bare_list_of_turns(tmp_path):
    reading = read(tmp_path / "t.jsonl", [shared(*fact) for fact in FACTS])
    assert (reading.said(), reading.references) == ([ASKED], CRAFTS)


def weighted(*turns):
    texts, weights = turns[::3], turns[2::3]
    made = chat(*(text for pair in zip(texts, turns[1::3], strict=True) for text in pair))
    for turn, weight in zip(made[1::2], weights, strict=True):
        turn["weight"] = weight
    return {"messages": made}


WEIGHTED = [
    weighted("One?", "wrong", 0, "Again.", "right", 1),
    weighted("Two?", "right", 1, "Sure?", "wrong", 0),
    weighted("Three?", "wrong", 0),
    {"messages": chat("Four?", "right", "Thanks.")},
]


def test_a_reply_of_weight_0_is_never_a_reference(tmp_path):
    reading = read(tmp_path / "t.jsonl", WEIGHTED)
    assert [reading.said(number) for number in range(3)] == [["One?", "wrong", "Again."], ["Two?"], ["Four?"]]
    assert reading.references == ["right"] * 3
    assert "Left out 1 of 4 rows, in which every reply has a weight of 0. The first: t.jsonl, line 3." in reading.notes


def test_settings_without_a_layout_train_on_no_bad_reply_either_and_keep_the_other_tasks(tmp_path):
    def load(rows, **settings):
        return load_tasks(TaskSettings(path=save(tmp_path / "t.jsonl", rows).name, **settings), tmp_path)

    [alone], tasks = load(WEIGHTED[:1]), load(WEIGHTED)
    assert (tasks[0].digest, {task.reference for task in tasks}) == (alone.digest, {"right"})
    rated = [{"prompt": ASKED, "completion": reply, "label": reply == "right"} for reply in ("wrong", "right")]
    assert [task.reference for task in load(rated, fields={"reference": "completion"})] == ["right"]
    graded = [{"prompt": asked, "reference": craft, "passed": craft > "m"} for asked, craft in FACTS]
    assert len(load(graded)) == len(FACTS)


@any_format
@pytest.mark.parametrize(
    ("made", "unanswered"),
    [
        (lambda q, a: {"Question": q, "Chosen": a, "Rejected": "No.", "chosen_score": 9, "rejected_score": 1}, None),
        (lambda q, a: {"prompt": chat(q), "chosen": chat(q, a)[1:], "rejected": chat(q, "No.")[1:]}, None),
        (lambda q, a: {"prompt": q, "chosen": chat(q, a), "rejected": chat(q, "No."), "messages": chat(q, a)}, None),
        (lambda q, a: {"conversations": shared(q), "chosen": shared(q, a)[1], "rejected": shared(q, "No.")[1]}, None),
        (lambda q, a: {"input": {"messages": chat(q)}, "preferred_output": a, "non_preferred_output": "No."}, None),
        (lambda q, a: {"chosen": chat(q, a), "rejected": chat(q, "No.")}, {"messages": chat(ASKED)}),
        (lambda q, a: {"chosen": f"{q} {a}", "rejected": f"{q} {a[0]}?"}, {"prompt": ASKED}),
    ],
)
def test_the_chosen_reply_of_a_pair_is_the_reference(tmp_path, name, made, unanswered):
    reading = read(tmp_path / name, [made(*fact) for fact in FACTS])
    assert (reading.said(), reading.references) == ([ASKED], CRAFTS)
    assert reading.asks(unanswered or dict([next(iter(made(*FACTS[0]).items()))])) == reading.tasks[0].messages


@any_format
@pytest.mark.parametrize(
    "made",
    [
        lambda q, a, good: {"prompt": q, "completion": a, "label": good},
        lambda q, a, good: {"Question": q, "Response": a, "Thumbs up": float(good)},
        lambda q, a, good: {"query": q, "reply": a, "verdict": "good" if good else "bad"},
        lambda q, a, good: {"prompt": chat(q), "completion": chat(q, a)[1:], "label": good},
        lambda q, a, good: {"messages": chat(q, a), "kto_tag": good},
    ],
)
def test_only_replies_that_are_marked_good_are_references(tmp_path, name, made):
    rows = [made(asked, reply, reply == craft) for asked, craft in FACTS for reply in ("nothing", craft)]
    rows += [made(ASKED, "pots", True), made(ASKED, "nothing", True), made("And in Oz?", "gems", False)]
    reading = read(tmp_path / name, rows)
    assert (reading.said(), reading.references) == ([ASKED], [["pottery", "pots"], *CRAFTS[1:]])
    assert reading.passes("pots", "pottery", "nothing") == [True, True, False]
    assert "Left out 9 of 19 rows, in which the reply is marked bad" in reading.notes


def test_marks_can_be_learned_and_unclear_ones_are_asked_about(tmp_path):
    rows = [{"prompt": asked, "reply": one, "x": one == craft} for asked, craft in FACTS for one in ("no", craft)]
    with pytest.raises(InputError, match=r'"x" .* does not say which way.*--layout rated'):
        read(tmp_path / "t.jsonl", rows)
    assert read(tmp_path / "t.jsonl", layout="rated").references == CRAFTS
    assert read(tmp_path / "t.jsonl", prompt=["prompt", "reply"], reference="x").references[:2] == [False, True]


@any_format
@pytest.mark.parametrize(("column", "spelled"), [("History", lambda *pair: [list(pair)]), ("before", chat)])
def test_a_history_comes_before_the_question(tmp_path, name, column, spelled):
    rows = [
        {"instruction": asked, "output": craft, "system_prompt": "Be brief.", column: spelled("Hi.", "Hello.")}
        for asked, craft in FACTS
    ]
    rows[1][column] = []
    reading = read(tmp_path / name, rows)
    assert [message.role for message in reading.tasks[0].messages] == ["system", "user", "assistant", "user"]
    assert (reading.said(), reading.said(1), reading.references) == (["Hi.", "Hello.", ASKED], [FACTS[1][0]], CRAFTS)
    assert reading.asks({key: cell for key, cell in rows[0].items() if key != "output"}) == reading.tasks[0].messages
