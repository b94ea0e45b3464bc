from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        (r"\frac{1}{2}", "The answer is 0.5", "pass"),
        (r"2\sqrt{3}", r"So we get $\boxed{\sqrt{12}}$.", "pass"),
        (r"\sqrt{12}", r"2\sqrt{3}", "pass"),
        ("$(x+1)^2$", "x^2 + 2x + 1", "pass"),
        ("9 * 2 = 18 and 3 more\n#### 21", "It is $21.", "pass"),
        (1e-7, "0.0000001", "pass"),
        (2, r"2\sqrt{3}", "wrong"),
        (r"5\sqrt{3}", "5√3", "pass"),
        (r"5\sqrt{3}", "The side is 5*sqrt(3) long.", "pass"),
        (r"\frac{\pi}{2}", "π/2", "pass"),
        ("x^2-1", "It expands to x² \u2212 1.", "pass"),
        (4, "So x = 4.", "pass"),
        (4, "Four", "pass"),
        (4, "We have $2x = 8$, so $x = 4$.", "pass"),
        ("2, 3", "x = 3 or x = 2", "pass"),
        ("(1, 2)", "They meet at (1, 2).", "pass"),
        (r"\frac{1}{3}", "0.3333333", "pass"),
        (r"\text{even}", r"So it is $\boxed{\text{even}}$.", "pass"),
        (5, r"It is $5\sqrt(2)$.", "wrong"),
        (r"3^{-40}", r"\boxed{3^{-41}}", "wrong"),
        (1e-9, "0", "wrong"),
        ("(1, 2)", "(2, 1)", "wrong"),
        (2, "x = 2 or x = 3", "format"),
        (2, r"$x \neq 2$", "wrong"),
        (2, "No idea, sorry", "format"),
    ],
)
def test_formulas(result, reference, reply, expected):
    assert result(reference, reply, match="math") == expected


@pytest.mark.slow
def test_a_tower_of_powers_times_out_in_a_thread(result):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(result, 2, "9^{9^{9^9}}", match="math", timeout=1.5).result(60) == "timeout"
