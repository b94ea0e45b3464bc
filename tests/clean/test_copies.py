import random

import pytest

from etude.clean.copies import near_copies
from tests.help_desk import requests, with_copies

LONG = "The parcel that I ordered for my sister last week has still not left your warehouse."
PASSAGE = (
    "The ferry leaves the north pier at dawn and calls at three islands before noon. It carries mail, sheep and "
    "a few walkers, and in winter it often stays in port for days on end because of the wind."
)
OTHERS = [(row["prompt"], row["reference"]) for row in requests(40)]


def sets(rows):
    return near_copies([[text] for text, _ in rows], [answer for _, answer in rows])


@pytest.mark.parametrize("text", [LONG, "Refund?", "What is 12 times 7?", "我的银行卡还没有寄到", "カードが届きません"])
@pytest.mark.parametrize(
    "form",
    [
        "Hi, {}",
        "hey {}",
        "Dear Support Team,\n{}",
        "RE: Fwd: {}",
        "你好\N{FULLWIDTH COMMA}{}",
        "#48213 {}",
        "Ticket 977 - {}",
        "[HELP-2041] {}",
        "{} (case no. 5512)",
        "{}!!",
        '"{}"',
        "{} Thanks, Sam",
        "{}\n\nBest regards,\nSam\nAccounts",
        "{}\n-- \nSent from the road",
        "One more thing: {}",
        "{}\nRoom 12, second floor",
    ],
)
def test_a_request_sent_again_is_a_near_copy(text, form):
    rows = [(text, "a"), (form.format(text), "a")]
    assert sets(rows) == sets(rows + OTHERS) == [[0, 1]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (LONG, LONG.replace("ordered", "orderd")),
        (LONG, LONG.replace("warehouse", "warehuose").replace("last week", "lastweek")),
        (LONG, LONG.replace("that ", "")),
        ("reset my password", "reset my pasword"),
        ("我上周订的包裹到现在还没有发货", "我上周定的包裹到现在还没有发货"),
        (f"Ticket #1001: {LONG}", f"Ticket #2002: {LONG}"),
        (f"48213 {LONG}", f"77120 {LONG}"),
        (f"Urgent: {LONG}", f"{LONG}\nNorth depot"),
        (f"{LONG}\nNorth depot", f"{LONG}\nHarbour office"),
    ],
)
def test_two_changed_copies_find_each_other_without_the_original(one, other):
    assert sets([(one, "a"), (other, "a"), *OTHERS]) == [[0, 1]]


@pytest.mark.parametrize("copy", [f"Hi, {LONG}", LONG.replace("sister", "sistre"), f"{LONG}\nNorth depot"])
def test_copies_with_different_references_are_copies(copy):
    assert sets([(LONG, "a"), (copy, "b"), *OTHERS]) == [[0, 1]]


@pytest.mark.parametrize("count", [4, 12, 300])
@pytest.mark.parametrize(
    "row",
    [
        lambda n: (f"What is {n % 17} times {n // 17}?", str(n % 17 * (n // 17))),
        lambda n: (f"Is {10000 + n} an even number?", str(n % 2)),
        lambda n: (f"Where is order #{10000 + n}?", "tracking"),
        lambda n: (f"Summarise ticket {n}", f"summary {n}"),
        lambda n: (f"{PASSAGE} How many sheep are left if {n} leave?", "some"),
        lambda n: (f"{n}加7等于多少", str(n + 7)),
    ],
)
def test_rows_that_differ_in_a_number_within_one_template_stay_apart(row, count):
    assert sets([row(number) for number in range(count)]) == []


def test_operators_and_rows_of_punctuation_alone_tell_rows_apart():
    assert sets([(f"What is 2 {sign} 2?", "4") for sign in "+*^"] + [("5 - 3", "2"), ("5 3", "2")]) == []
    brackets = [f"{n:06b}".translate(str.maketrans("01", "()")) for n in range(64)]
    assert sets([(f"Is {one} balanced", str(n % 3)) for n, one in enumerate(brackets)]) == []


def test_different_questions_on_one_passage_stay_apart():
    asked = {"Does it carry mail?": "yes", "Does it carry sheep?": "yes", "When does it leave?": "dawn"}
    asked |= {"Name the pier.": "north", "Name the season.": "winter"}
    rows = [(f"{PASSAGE}\n{question}", answer) for question, answer in asked.items()]
    assert sets(rows + OTHERS) == sets([(f"{one}\n{PASSAGE}", asked[one]) for one in asked] + OTHERS) == []


@pytest.mark.parametrize("frame", ["{}", f"{PASSAGE} Sort this message: {{}}\nReply with one word."])
def test_five_copies_of_each_row_are_found_in_any_order_and_inside_an_instruction(frame):
    rows = [(frame.format(row["prompt"]), row["reference"]) for row in with_copies(requests(60))]
    order = random.Random(0).sample(range(300), 300)
    found = sorted(sorted(order[place] for place in alike) for alike in sets([rows[number] for number in order]))
    assert found == sets(rows) == [list(range(start, start + 5)) for start in range(0, 300, 5)]


def test_long_texts_are_compared_to_their_middle():
    clauses = [row["prompt"] for row in requests(120, seed=3)]
    text, other = " ".join(clauses), " ".join([*clauses[:60], PASSAGE, *clauses[61:]])
    assert sets([(text, "a"), (f"One more thing: {text}", "a"), (other, "b"), *OTHERS]) == [[0, 1]]


def test_each_cell_may_have_its_own_greeting():
    rows = [("Late parcel", LONG), ("RE: Late parcel", f"Hello, {LONG}"), ("Late parcel", "Where is it?")]
    assert near_copies(rows, ["a"] * 3) == [[0, 1]]


def test_a_chain_of_small_changes_makes_no_giant_group():
    clauses = [row["prompt"] for row in requests(204)]
    rows = [(" ".join(clauses[start : start + 5]), "a") for start in range(200)]
    assert 1 < max(map(len, sets(rows))) <= 30
