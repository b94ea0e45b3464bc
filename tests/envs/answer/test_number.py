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
        (18, r"\boxed{7} or } \boxed{\boxed{9} + {18}} \boxed{3"),
        (1234567, r"1{,}234{,}567"),
        (100000, "1,00,000"),
        (3, "1,2,3"),
        (-5, "It is -$5"),
        (-5, "$\u22125"),
        (5, "pages 3-5"),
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
        (18, "eighteen", "format"),
        (18, r"18 \boxed{}", "format"),
        (1, "1/0", "format"),
        (1, "1e999999999", "format"),
        pytest.param(1, "9" * 5000, "format", id="long"),
    ],
)
def test_failures(result, reference, reply, cause):
    assert result(reference, reply, match="number") == cause


@pytest.mark.parametrize("reference", ["3,25 €", "1.200,5", "1 200", "1\u00a0200,5", "1'200", "($7.50)", "7-"])
def test_a_reference_in_another_notation_is_refused(verdict, reference):
    assert "is ambiguous" in verdict(reference, reference, match="number").feedback


@pytest.mark.parametrize("reference", ["$1,200.50", "1\u00a0200", "It is 18.", ".5", "1 1/2", "2e3", "7 (seven)"])
def test_a_plain_reference_is_not(result, reference):
    assert result(reference, reference, match="number") == "pass"


def test_tolerance_is_absolute_and_inclusive(result):
    assert result(0.3, "0.6", match="number", tolerance=0.3) == "pass"
    assert result(100, "100.4", match="number", tolerance=0.3) == "wrong"


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(), st.sampled_from(["{}", "{:,}", "After 3 days: ${:,}.00.", "#### {:,}", "\\boxed{{{}}} in 2"]))
def test_an_integer_equals_only_itself(result, number, form):
    assert result(number, form.format(number), match="number") == "pass"
    assert result(number + 1, form.format(number), match="number") == "wrong"


@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="needs public data in ETUDE_DATA")
def test_gsm8k_solutions_pass_against_themselves_and_their_number(result):
    with (Path(os.environ["ETUDE_DATA"]) / "gsm8k" / "test.jsonl").open() as lines:
        for solution in (json.loads(line)["answer"] for line in lines):
            number = int(solution.rpartition("####")[2].replace(",", ""))
            assert result(solution, solution, match="number") == result(number, solution, match="number") == "pass"
            assert result(solution, str(number + 1), match="number") == "wrong"
