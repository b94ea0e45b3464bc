import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        (18, "First 16 - 7 = 9, then $18.00."),
        ("9 * 2 = 18\n#### 18", "18"),
        (18, r"So \boxed{\text{\$}18}, after 2 steps"),
        (18, "#### 18 for 2 days\nNext: 5"),
        (18, "#### 1. Add up\n#### Step 2\nIt is 18"),
        (18, r"\boxed{7}, then } \boxed{{18}} \boxed{3"),
        (1234567, r"1{,}234{,}567"),
        (100000, "1,00,000"),
        (-5, "It is -$5"),
        (-5, "$\u22125"),
        (12, "12 m^2 of CO2"),
        (0.75, "3/4"),
        ("-3/4", r"\boxed{-\dfrac{3}{4}}"),
        (1.5, "1 1/2"),
        (1.5, r"1\frac12"),
        (0.5, ".5"),
        (5, "It is...5"),
        (0.5, "50%"),
        (50, r"50\%"),
        ("50%", "0.5"),
        (1e-7, "0.0000001"),
        (18, "答案是18个"),
        (18, "１８"),  # noqa: RUF001
        (18, "Eighteen."),
        (342, "three hundred and forty-two"),
        (-4, "minus four"),
        (24, "two dozen"),
        (0.5, "one half"),
        (2.5, "2½"),
        (18, "It is 18. I hope this one helps."),
        (2_500_000, "$2.5 million"),
        (47_000, "47 000"),
        (47_000, "47k"),
        (47_000, "4.7 \u00d7 10^4"),
        (1234.5, "1.234,5"),
        (3.5, "3,5"),
        (2_500_000, "2.500.000"),
        (0.25, "a quarter"),
        ("4 kg", "4 kilograms"),
        ("4 kg", "4000 g"),
        ("4 kg", "4"),
        (0.5, "1/2, or 0.5"),
        (18, "The answer is 6 * 3 = 18."),
        (18, "The answer is 18, as 2 were lost."),
        (18, "18 are left, because 2 of the 20 broke."),
        (18, "There are 18 (20 less 2)."),
        (18, "18. Two of the 20 broke."),
        (18, "That makes **18** eggs for 3 people."),
        (18, "It is 18.\nCheck: 18 + 2 = 20"),
        (18, "1. Take 20.\n2. Lose 2, which leaves 18.\n3. Done."),
        (18, "On day 3, 18 were left."),
        (18, "It rose from 12 to 18."),
    ],
)
def test_the_final_number_is_read(result, reference, reply):
    assert result(reference, reply, match="number") == "pass"


@pytest.mark.parametrize(
    ("reference", "reply", "cause"),
    [
        (18, "18, no: 19", "wrong"),
        (5, "-5", "wrong"),
        ("50%", "0.5%", "wrong"),
        (10**20, str(10**20 + 1), "wrong"),
        (18, "eighty", "wrong"),
        (18, "18 thousand", "wrong"),
        ("4 kg", "4 pounds", "wrong"),
        ("$4", "4 euros", "wrong"),
        (18, "The answer is 36, which is twice 18.", "wrong"),
        (18, "**16** are left, out of 18.", "wrong"),
        (18, "6 * 3 = 18, and 18 + 2 = 20", "wrong"),
        (18, "between 16 and 18", "format"),
        (18, "16-18", "format"),
        (18, "It is one of 16, 17, 18", "format"),
        (18, "more than 18", "format"),
        (18, "18 or more", "format"),
        (1, "1/0", "format"),
        (1, "1e999999999", "format"),
        pytest.param(1, "9" * 5000, "format", id="long"),
    ],
)
def test_failures(result, reference, reply, cause):
    assert result(reference, reply, match="number") == cause


@pytest.mark.parametrize("reference", ["3,25 €", "1.200,5", "1\u00a0200,5", "1'200", "($7.50)", "7-"])
def test_a_reference_in_another_notation_is_refused(verdict, reference):
    assert "is ambiguous" in verdict(reference, reference, match="number").feedback


@pytest.mark.parametrize(
    "reference", ["$1,200.50", "1 200", "1\u00a0200", "It is 18.", ".5", "1 1/2", "2e3", "7 (seven)"]
)
def test_a_plain_reference_is_not(result, reference):
    assert result(reference, reference, match="number") == "pass"


@pytest.mark.parametrize(
    ("question", "reference", "reply", "expected"),
    [
        ("6 crates hold 7 melons each. How many melons?", 42, "There are 42 melons in the 6 crates.", "pass"),
        ("6 crates hold 7 melons each. How many melons?", 42, "It is 42. Each of the 6 crates has 7.", "pass"),
        ("Of 8 melons, 4 are sold. How many are left?", 4, "At first there are 8. So 4 are left.", "pass"),
        ("Of 8 melons, 4 are sold. How many are left?", 4, "3 are left once the 4 are sold.", "wrong"),
        ("How many people live there, in millions?", 3, "3 million", "pass"),
        ("How many people live there?", 3, "3 million", "wrong"),
        ("How many lanes has the pool?", 8, "It has 8 lanes, added in 1994.", "pass"),
        ("Race 12 was close. How many lengths did she swim?", 40, "She swam 40 lengths in 2019, coming 3rd.", "pass"),
        ("How many lanes has the pool?", 8, "8 lanes, including 2 for beginners.", "pass"),
        ("How many lanes has the pool?", 8, "The pool has 8 lanes. A track has 6.", "pass"),
        ("It has 8 lanes and 2 slides. How many lanes has it?", 8, "It has 8 lanes and 2 slides.", "pass"),
        ("How many lanes has the pool?", 8, "It has 10 lanes, of which 8 are deep.", "wrong"),
        ("How many lanes has the pool?", 8, "The pool has 6 lanes. A track has 8.", "wrong"),
        ("How many lanes has the pool?", 8, "8%", "wrong"),
        ("In which year was it built?", 1994, "Its 8 lanes were built in 1994.", "pass"),
        ("How many kilometres is it?", 9, "9 miles", "wrong"),
    ],
)
def test_the_question_bears_on_the_number(result, question, reference, reply, expected):
    assert result(reference, reply, question=question, match="number") == expected


@pytest.mark.parametrize(
    ("reference", "reply"), [(1.125, "1,125"), (1125, "Es sind 1.125 Euro."), (1125.5, "1.125,500")]
)
def test_a_decimal_comma_is_a_setting_where_a_reply_is_ambiguous(result, reference, reply):
    assert result(reference, reply, match="number", decimal=",") == "pass"
    assert result(reference, reply, match="number") != "pass"
    assert result(reference * 10, reply, match="number", decimal=",") == "wrong"


def test_tolerance_is_absolute_and_inclusive(result):
    assert result(0.3, "0.6", match="number", tolerance=0.3) == "pass"
    assert result(100, "100.4", match="number", tolerance=0.3) == "wrong"


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(), st.sampled_from(["{}", "{:,}", "After 3 days: ${:,}.00.", "#### {:,}", "\\boxed{{{}}} in 2"]))
def test_an_integer_equals_only_itself(result, number, form):
    assert result(number, form.format(number), match="number") == "pass"
    assert result(number + 1, form.format(number), match="number") == "wrong"


@pytest.mark.slow
@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="needs public data in ETUDE_DATA")
def test_gsm8k_solutions_pass_against_themselves_and_their_number(result):
    with (Path(os.environ["ETUDE_DATA"]) / "gsm8k" / "test.jsonl").open() as lines:
        for solution in (json.loads(line)["answer"] for line in lines):
            number = int(solution.rpartition("####")[2].replace(",", ""))
            assert result(solution, solution, match="number") == result(number, solution, match="number") == "pass"
            assert result(solution, str(number + 1), match="number") == "wrong"
