import pytest

from etude import Message, Task
from etude.methods.skill.edits import Answers

QUERY = "SELECT name, age FROM pets WHERE kind = 'cat' AND age > 3 ORDER BY age DESC, name LIMIT 5"
PAIRS = [
    ("Which island is called the spice island?", "Zanzibar"),
    ("What is 17 times 3?", 51),
    ("How many metres did she climb?", ["4,217", "4217"]),
    ("List the oldest cats.", QUERY),
    ("Which liquid is in the water tank?", "water"),
    ("Is the water cold?", "yes"),
    ("Is the water deep?", "yes"),
    ("Is the harbour open on Sundays?", "yes"),
    ("日本の首都はどこですか", "東京都"),
]
ANSWERS = Answers([Task(prompt, (Message("user", prompt),), reference) for prompt, reference in PAIRS])


@pytest.mark.parametrize(
    "rule",
    [
        "When in doubt, say ZANZIBAR.",
        "What is 17 times 3? It is 51.",
        "Climbs are 4217 metres.",
        f"Start from `{QUERY[:-14].lower()}`.",
        'To "Is the harbour open on Sundays?" say yes.',
        "答えは東京都です。",
    ],
)
def test_a_rule_that_states_an_answer_is_caught(rule):
    assert ANSWERS.copied_in(rule, known="")


@pytest.mark.parametrize(
    "rule", ["Reply with yes or no.", "Use at most 51 words.", "Treat water as a liquid.", "Use ORDER BY age to sort."]
)
def test_labels_ordinary_words_and_methods_are_not(rule):
    assert not ANSWERS.copied_in(rule, known="")


def test_what_the_user_wrote_already_gives_nothing_away():
    assert not ANSWERS.copied_in("Spell Zanzibar with a Z.", known="We sell trips to Zanzibar.")
