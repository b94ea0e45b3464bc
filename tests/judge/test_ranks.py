from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from etude.judge.scoring import rank


def test_a_gap_of_just_the_margin_is_no_tie():
    assert rank({"a": 0.8, "b": 0.9, "c": 0.75, "d": 0.1}, 0.1) == {"a": 2, "b": 1, "c": 2, "d": 3}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 100), max_size=8), st.integers(0, 30))
def test_close_scores_tie_and_ranks_ignore_order(marks, margin):
    values = {str(number): mark / 100 for number, mark in enumerate(marks)}
    ranks = rank(values, margin / 100)
    assert ranks == rank(dict(reversed(values.items())), margin / 100)
    for (one, first), (other, second) in combinations(enumerate(marks), 2):
        lead = ranks[str(other)] - ranks[str(one)]
        assert lead * (first - second) >= 0
        assert lead == 0 or abs(first - second) >= max(margin, 1)
