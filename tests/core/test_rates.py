import itertools

import pytest

from etude.core.statistics import grouped_rate, pass_at_k


@pytest.mark.parametrize(("samples", "passes", "k"), [(8, 1, 4), (8, 0, 8), (8, 7, 2), (5, 2, 1), (9, 3, 5)])
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(samples, passes, k):
    subsets = list(itertools.combinations([True] * passes + [False] * (samples - passes), k))
    assert pass_at_k(samples, passes, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_independent_tasks_get_about_wilsons_interval():
    rate = grouped_rate([(str(number), number < 20) for number in range(200)])
    assert rate.value == 0.1
    assert rate.interval == pytest.approx((0.0657, 0.1494), abs=0.001)


def test_tasks_that_agree_within_groups_widen_the_interval():
    low, high = grouped_rate([(str(number // 20), number < 20) for number in range(200)]).interval
    assert low < 0.03
    assert high > 0.4


def test_all_passes_do_not_claim_certainty():
    assert grouped_rate([(str(number), 1) for number in range(10)]).interval[0] < 0.75
