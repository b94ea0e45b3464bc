from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from etude.envs.sql.grading import fits_ties


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=5), st.data())
def test_ties_allow_exactly_the_orders_that_a_sort_could_give(table, data):
    def shown(rows):
        return tuple((value,) for _, value in rows)

    start = data.draw(st.integers(0, len(table) - 1))
    end = data.draw(st.integers(start + 1, len(table)))
    possible = {shown(sorted(rows, key=lambda row: row[0]))[start:end] for rows in permutations(table)}
    ascending, descending = shown(sorted(table)), shown(sorted(table, key=lambda row: (row[0], -row[1])))
    for rows in {shown(rows)[start:end] for rows in permutations(table)}:
        assert fits_ties(rows, ascending, descending, start) == (rows in possible)
