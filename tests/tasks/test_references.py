"""What the cells of a plain table mean, and which of its columns the model may see."""

import pytest

from etude.core.errors import InputError
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from tests.tasks.starting import CRAFTS, FACTS, TOWNS, read, save

LABELS = ["north", "south"] * 4
SETS = [["tin"], ["tin", "oak"], ["oak", "wax"], ["wax"], ["wax", "tin"], ["oak"], ["tin", "oak", "wax"], []]


def table(**columns):
    return [
        {"question": asked} | {name: cells[at] for name, cells in columns.items()}
        for at, (asked, _) in enumerate(FACTS)
    ]


def answers(*cells):
    return table(answer=[*cells, *cells[-1:] * 8])[: len(cells)]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1.234", "2,5"], "1234"),
        (["1.234,5 €", "7 €"], "1234.5 €"),
        (["1,234", "0,125"], "1.234"),
        (["1,234", "2.5"], "1,234"),
        (["1.200", "17"], "1200"),
        (["1,200", "17"], "1,200"),
        (["1.125", "4500"], "1.125"),
    ],
)
def test_the_whole_column_decides_on_the_decimal_mark(tmp_path, cells, first):
    reading = read(tmp_path / "t.csv", answers(*cells))
    assert (reading.match, reading.references[0]) == ("number", first)


def test_a_decimal_mark_in_doubt_is_asked_about(tmp_path):
    with pytest.raises(InputError, match=r"both decimal points and decimal commas.*line 3.*line 2"):
        read(tmp_path / "t.csv", answers("1,5", "2.5"))
    with pytest.raises(InputError, match=r"line 2: cannot tell whether the mark in 1\.234 .*--decimal"):
        read(tmp_path / "t.csv", answers("1.234", "5.678"))
    assert read(tmp_path / "t.csv", decimal=",").passes("1234", "1.234,5") == [True, False]
    assert read(tmp_path / "t.csv", decimal=".").passes("1.234", "1234") == [True, False]
    priced = [{"question": f"{count} at 0,5 each?", "answer": "1.234"} for count in range(2)]
    assert read(tmp_path / "t.csv", priced).references[0] == "1234"


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_labels_that_were_saved_as_floats_are_whole(tmp_path, name):
    reading = read(tmp_path / name, table(is_old=[1.0, 0.0] * 3 + [None, 1.0]))
    assert (reading.draft.tasks["choices"], reading.references[:2]) == (["0", "1"], ["1", "0"])
    assert reading.passes("1", "1.0", "0") == [True, True, False]
    assert "Left out 1 of 8 rows, in which there is no reference" in reading.notes


@pytest.mark.parametrize(
    ("name", "spelled"),
    [("t.jsonl", list), ("t.csv", list), ("t.csv", lambda items: str(items).replace(",", ""))]
    + [("t.csv", lambda items, between=between: between.join(items) or "none") for between in (", ", ";", "|")],
)
def test_labels_in_varied_company_are_all_needed(tmp_path, name, spelled):
    reading = read(tmp_path / name, table(Stoffe=[spelled(items) for items in SETS]))
    assert (reading.match, reading.draft.tasks["choices"]) == ("set", ["oak", "tin", "wax"])
    assert reading.passes("oak and tin", "tin", "tin, oak, wax", number=1) == [True, False, False]
    assert reading.passes("none", "tin", number=7) == [True, False]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
def test_of_spellings_any_passes(tmp_path, name):
    reading = read(tmp_path / name, table(answers=[[craft, f"fine {craft}"] for craft in CRAFTS]))
    assert (reading.match, reading.passes("pottery", "silk")) == ("text", [True, False])


@pytest.mark.parametrize(("column", "between"), [("Stoffe", "\u3001"), ("tags", "\n")])
def test_the_choices_are_parted_as_the_grader_parts_a_reference(tmp_path, column, between):
    reading = read(tmp_path / "t.csv", table(**{column: [between.join(items) or "none" for items in SETS]}))
    assert (reading.match, reading.draft.tasks["choices"]) == ("set", ["oak", "tin", "wax"])
    assert reading.passes("oak and tin", "tin", number=1) == [True, False]


def test_lines_that_repeat_are_no_labels_unless_the_columns_name_says_so(tmp_path):
    assert read(tmp_path / "t.csv", table(output=["\n".join(items) or "none" for items in SETS])).match != "set"


def test_a_comma_within_one_answer_parts_no_labels(tmp_path):
    reading = read(
        tmp_path / "t.csv", table(answer=["Lyon, France", "Nice, France", "Bonn, Germany", "Ulm, Germany"] * 2)
    )
    assert reading.match == "choice"


def test_a_list_that_may_mean_all_or_any_is_asked_about(tmp_path):
    with pytest.raises(InputError, match=r'line 1: .* all of \["pottery", "Arles"\] or any one.*--match set'):
        read(tmp_path / "t.jsonl", table(answer=[list(pair) for pair in zip(CRAFTS, TOWNS, strict=True)]))
    assert read(tmp_path / "t.jsonl", match="set").passes("Arles, pottery", "Arles") == [True, False]
    assert read(tmp_path / "t.jsonl", match="text").passes("Arles") == [True]


@pytest.mark.parametrize("names", [("rater_a", "rater_b"), ("label", "second opinion")])
def test_two_columns_of_labels_must_agree(tmp_path, names):
    assert read(tmp_path / "t.csv", table(**dict.fromkeys(names, LABELS))).references == LABELS
    with pytest.raises(InputError, match=r"disagree in 1 of 8 rows.*--reference"):
        read(tmp_path / "t.csv", table(**{names[0]: LABELS, names[1]: ["south", *LABELS[1:]]}))
    assert read(tmp_path / "t.csv", reference=names[1]).references[0] == "south"


@pytest.mark.parametrize(
    ("answer", "column", "cells"),
    [
        (CRAFTS, "Text", [f"<s>[INST] {asked} [/INST] {craft} </s>" for asked, craft in FACTS]),
        (CRAFTS, "prompt", [f"### Task:\n{asked}\n\n### Reply:\n{craft}" for asked, craft in FACTS]),
        (CRAFTS, "context", [f"Think of its guilds. The answer is {craft}." for craft in CRAFTS]),
        (CRAFTS, "title", [craft.title() for craft in CRAFTS]),
        (LABELS, "subject", ["desk 4", "desk 9"] * 4),
        (LABELS, "comment", [f"Sent {label} by {town}" for label, town in zip(LABELS, TOWNS, strict=True)]),
    ],
)
def test_a_column_that_gives_the_answer_away_is_not_shown(tmp_path, answer, column, cells):
    reading = read(tmp_path / "t.csv", table(**{column: cells}, output=answer))
    assert reading.said() == [FACTS[0][0]]
    assert f'does not see "{column}", which gives the answer away' in reading.notes


def test_a_passage_may_hold_the_answer_and_a_short_remark_that_does_is_asked_about(tmp_path):
    passages = [f"{town} lives by its {craft}." for town, craft in zip(TOWNS, CRAFTS, strict=True)]
    assert passages[0] in read(tmp_path / "t.csv", table(context=passages, answer=CRAFTS)).said()[0]
    with pytest.raises(InputError, match=r'"comment" .* nearly always contains the answer.*--prompt'):
        read(tmp_path / "t.csv", table(comment=passages, answer=CRAFTS))
    assert passages[0] in read(tmp_path / "t.csv", prompt=["comment", "question"]).said()[0]


def test_no_setting_shows_a_question_with_its_answer(tmp_path):
    path = save(tmp_path / "t.csv", table(text=[f"Q: {asked} A: {craft}" for asked, craft in FACTS], reference=CRAFTS))
    with pytest.raises(InputError, match=r'\[tasks\] template uses "text", .* would see the answer'):
        load_tasks(TaskSettings(path=path.name, template="{question} {text}"), tmp_path)
    for shown in (["question", "text"], ["text"]):
        with pytest.raises(InputError, match='--prompt uses "text"'):
            read(path, prompt=shown)


@pytest.mark.parametrize("flag", ["match", "layout", "decimal"])
def test_a_flags_unknown_value_is_refused(tmp_path, flag):
    with pytest.raises(InputError, match=flag):
        read(tmp_path / "t.csv", table(answer=CRAFTS), **{flag: "other"})
