import pytest

from etude.core.errors import AttemptError

PEAK, BAY, TOOL = "Which peak is the highest in Wales?", "Where does the ferry dock?", "What is the fence made of?"
OPTIONS = "Which is a bird?\n(a) eel\n(b) wren\n(c) vole"


@pytest.fixture
def by_rules(result):
    return lambda question, reference, reply: result(reference, reply, question=question, entailment="none")


@pytest.mark.parametrize(
    ("question", "reference", "reply"),
    [
        (PEAK, "Snowdon", "The highest peak in Wales is Snowdon."),
        (PEAK, "Snowdon", "Snowdon is the highest peak in Wales."),
        (PEAK, "Snowdon", "Snowdon. It rises to 1,085 m, and a railway climbs it."),
        (PEAK, "Snowdon", "Mount Snowdon"),
        (PEAK, "Snowdon", "Snowdon (Yr Wyddfa)"),
        (PEAK, ["Yr Wyddfa", "Snowdon"], "Snowdon, or Yr Wyddfa"),
        (BAY, "Tórshavn", "TORSHAVN"),
        (BAY, "Tromsø", "Tromso"),
        (BAY, "Dover", "Ｄｏｖｅｒ"),  # noqa: RUF001
        (BAY, "St John's", "Saint John\u2019s"),
        (BAY, "Hull", "Hull, England"),
        (BAY, "Hull, England", "Hull"),
        (BAY, "Pier Head in Hull, England", "Hull, England"),
        ("How old is it?", "about 3.5\u00c2\u00a0million years", "3.5 million years"),
        (BAY, "the United States", "U.S."),
        ("Which sea is it?", "the Irish Sea", "Irish"),
        ("Who wrote it?", "Mary Shelley", "Shelley"),
        ("Who wrote it?", "Shelley", "It was written by Mary Shelley."),
        ("Who sang?", "Ann and Bo", "Bo and Ann"),
        (TOOL, "oak planks", "An oak plank."),
        (TOOL, "cast-iron", "cast iron"),
        ("How do I reach you?", "e-mail", "By email."),
        ("Which language?", "C++", "It is written in C++."),
        ("Which operator tests equality?", "==", "Use `==`."),
        ("When did it open?", "9 May 1987", "May 9th, 1987"),
        ("When did it open?", "9 May 1987", "It opened on 1987-05-09."),
        ("When did it open?", "1987", "It opened on May 9, 1987."),
        ("How many masts has it?", "three", "It has 3 masts."),
        ("How many masts has it?", 3, "Three."),
        ("How far is it?", "12 km", "About 12 kilometres."),
        ("How soon?", "within ten working days", "Within 10 working days."),
        ("Which floor?", "the third floor", "3rd floor"),
        ("Is the shop open on Sundays?", "no", "No, it is closed."),
        ("Is the shop open on Sundays?", "no", "The shop is not open on Sundays."),
        ("Is the shop open on Sundays?", True, "Yes, there is no doubt."),
        ("Is the shop open on Sundays?", "yes", "Absolutely!"),
        ("Is the shop open on Sundays?", "no", "That's not true."),
        ("Is the shop open on Sundays?", "no", "The shop isn't open; it rests on that day."),
        (OPTIONS, "B", "b) wren"),
        (OPTIONS, "(B)", "The wren."),
        ("日本の首都はどこですか？", "東京", "首都は東京です。"),  # noqa: RUF001
        ("可以停车吗？", "不可以停车", "这里不可以停车。"),  # noqa: RUF001
        ("수도는?", "서울", "서울입니다."),
        ("Which gate?", "B12", "Ｂ１２"),  # noqa: RUF001
        ("Столица Латвии?", "Рига", "Это Рига."),
    ],
)
def test_rules_pass(by_rules, question, reference, reply):
    assert by_rules(question, reference, reply) == "pass"


@pytest.mark.parametrize(
    ("question", "reference", "reply", "cause"),
    [
        ("Which state?", "Virginia", "West Virginia", "wrong"),
        ("Which state?", "West Virginia", "Virginia", "wrong"),
        ("Which city?", "York", "It is New York.", "wrong"),
        ("Which country?", "Guinea", "Guinea-Bissau", "wrong"),
        ("Which country?", "Niger", "Nigeria", "wrong"),
        ("Which language?", "C", "C++", "wrong"),
        ("Which queue?", "card_lost", "virtual_card_lost", "wrong"),
        ("When did it open?", "1987", "Before 1987.", "wrong"),
        (PEAK, "Snowdon", "Tryfan. Snowdon is second.", "wrong"),
        (PEAK, "Snowdon", "Tryfan, followed by Snowdon.", "wrong"),
        (BAY, "Hull, East Riding", "East Riding", "wrong"),
        ("Which vitamin?", "vitamin A", "vitamin D", "wrong"),
        ("Which command?", "ls -a", "ls", "wrong"),
        (PEAK, "Snowdon", "Tryfan, Cadair Idris, Snowdon", "format"),
        (PEAK, "Snowdon", "Snowdon, Tryfan or Cadair Idris", "format"),
        (PEAK, "Snowdon", "Snowdon and Tryfan", "format"),
        (PEAK, "Snowdon", "Snowdon/Tryfan", "format"),
        (PEAK, "Snowdon", "I don't know.", "format"),
        (PEAK, "Snowdon", "The highest peak in Wales", "format"),
        ("How is it locked?", "turn the key clockwise", "turn the key counterclockwise", "wrong"),
        ("Is it valid?", "valid until noon", "invalid until noon", "wrong"),
        ("When?", "after the first frost", "before the first frost", "wrong"),
        ("Which way?", "from Hull to Ostend", "from Ostend to Hull", "wrong"),
        ("What of cats?", "cats are welcome", "Cats aren't welcome.", "wrong"),
        ("What of cats?", "not welcome", "welcome", "wrong"),
        ("When did it open?", "9 May 1987", "9 May 1978", "wrong"),
        ("When did it open?", "9 May 1987", "9 June 1987", "wrong"),
        ("When did it open?", "1987", "1986 or 1987", "format"),
        ("How soon?", "within 3 days", "within 13 days", "wrong"),
        ("How far is it?", "12 km", "12 miles", "wrong"),
        ("How cold?", "5", "-5", "wrong"),
        ("Is the shop open on Sundays?", "yes", "The shop is not open on Sundays.", "wrong"),
        ("Is the shop open on Sundays?", "yes", "Yes and no.", "format"),
        (OPTIONS, "B", "(b) vole", "wrong"),
        ("可以停车吗？", "可以停车", "不可以停车", "wrong"),  # noqa: RUF001
        ("哪天开会？", "周二上午", "周四上午", "wrong"),  # noqa: RUF001
        ("Hauptstadt?", "Bonn", "Es ist nicht Bonn.", "wrong"),
    ],
)
def test_rules_fail(by_rules, question, reference, reply, cause):
    assert by_rules(question, reference, reply) == cause


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("question", "reference", "reply", "expected"),
    [
        ("What does she ride to work?", "a bicycle", "She rides a bike.", "pass"),
        ("What of cats?", "cats are allowed in the lobby", "They may go into the lobby.", "pass"),
        ("When do I water it?", "before the evening meal", "Before dinner.", "pass"),
        ("What flows through Cairo?", "the Nile", "The Nile River", "pass"),
        (PEAK, "Snowdon", "Wales is hilly. Its highest peak is Snowdon, which stands in the north.", "pass"),
        (PEAK, "Snowdon", "Tryfan is steeper, but the highest peak is Snowdon.", "pass"),
        (PEAK, "Snowdon", "The highest peak is Tryfan, a few miles from Snowdon.", "wrong"),
        (PEAK, "Snowdon", "The highest peak in Wales is Tryfan. Snowdon has a railway.", "wrong"),
        (PEAK, "Snowdon", "Some say Snowdon, but it is Tryfan.", "wrong"),
        ("Which element is in a pencil?", "carbon", "carbon dioxide", "wrong"),
        ("Which gas is exhaled?", "carbon dioxide", "carbon", "wrong"),
        ("What is sown there?", "radishes", "turnips", "wrong"),
        (TOOL, "black iron", "white iron", "wrong"),
        ("What of cats?", "cats are allowed in the lobby", "Cats are banned from the lobby.", "wrong"),
        ("Who paid whom?", "the buyer paid the seller", "the seller paid the buyer", "wrong"),
        ("Who wrote it?", "Mary Shelley", "Percy Shelley", "wrong"),
    ],
)
def test_the_model_decides_what_rules_cannot(result, question, reference, reply, expected):
    assert result(reference, reply, question=question) == expected


def test_a_model_that_cannot_be_had_fails_no_reply(verdict, tmp_path):
    assert verdict("a bicycle", "Bicycles.", entailment=str(tmp_path)).outcome == "pass"
    with pytest.raises(AttemptError, match=r"Set \[env\] entailment"):
        verdict("a bicycle", "a bike", entailment=str(tmp_path))
