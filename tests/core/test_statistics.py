import itertools
import math
import random

import pytest

from etude.core.statistics import (
    Paired,
    Scenario,
    decide,
    detectable_gain,
    gain_interval,
    gain_p,
    grouped_rate,
    pass_at_k,
    promotion_rate,
    sign_flip_p,
)


def fixed(count, group=None):
    return [Paired(group or f"fixed {number}", False, True) for number in range(count)]


@pytest.mark.parametrize("seed", range(20))
def test_the_p_value_is_the_share_of_all_sign_patterns(seed):
    chance = random.Random(seed)
    totals = [chance.choice([-7, -1, 0, 1, 1, 2, 2, 9]) for _ in range(chance.randint(1, 10))]
    sums = [sum(map(int.__mul__, signs, totals)) for signs in itertools.product((1, -1), repeat=len(totals))]
    assert sign_flip_p(totals) == pytest.approx(sum(one >= sum(totals) for one in sums) / len(sums))


def test_many_wins_in_one_group_are_one_win():
    assert decide(fixed(40, group="one table"), 0.05).decision == "not enough evidence"
    assert decide(fixed(5), 0.05).decision == "better"
    assert decide(fixed(4), 0.05).decision == "not enough evidence"


def test_losses_are_worse_with_the_p_value_of_a_loss():
    evidence = decide([Paired(str(number), True, False) for number in range(5)], 0.05)
    assert (evidence.decision, evidence.p_value) == ("worse", pytest.approx(1 / 32))


@pytest.mark.parametrize("seed", range(10))
def test_real_differences_are_flipped_by_group(seed):
    chance = random.Random(seed)
    hundredths = [[chance.randint(-60, 100) for _ in range(chance.randint(1, 3))] for _ in range(9)]
    totals = list(map(sum, hundredths))
    sums = [sum(map(int.__mul__, signs, totals)) for signs in itertools.product((1, -1), repeat=9)]
    found = gain_p((str(group), one / 100) for group, each in enumerate(hundredths) for one in each)
    assert found == pytest.approx(sum(one >= sum(totals) for one in sums) / len(sums))


@pytest.mark.slow
def test_the_p_value_of_thousands_of_groups_is_that_of_their_binomials():
    """3,000 groups of total 1 and 1,500 of total 3, either way round."""
    ones, threes = ([math.comb(count, up) / 2**count for up in range(count + 1)] for count in (3000, 1500))
    below = list(itertools.accumulate(ones))
    most = 1450 + 3 * 720
    expected = sum(chance * below[min(most - 3 * up, 3000)] for up, chance in enumerate(threes) if 3 * up <= most)
    assert sign_flip_p([1] * 1550 + [-1] * 1450 + [3] * 780 + [-3] * 720) == pytest.approx(expected)


def test_tasks_on_which_both_sides_err_are_left_out():
    errors = [Paired(f"error {number}", None, None) for number in range(20)]
    assert decide(fixed(5) + errors, 0.05) == decide(fixed(5), 0.05)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 1), (1, 0), (0.3, 0.4)])
def test_the_interval_is_no_point_where_all_groups_agree_and_narrows_with_more(before, after):
    few, many = (gain_interval([Paired(str(n), before, after) for n in range(count)], 0.95) for count in (8, 200))
    assert -1 <= few[0] <= many[0] <= after - before <= many[1] <= few[1] <= 1
    assert few[1] - few[0] > 0.3 > many[1] - many[0] > 0.01
    assert (few[0] > 0, few[1] < 0) == (after > before, after < before)


def test_the_interval_of_many_unlike_groups_is_the_normal_one():
    chance = random.Random(0)
    low, high = gain_interval([Paired(str(number), 0, chance.random()) for number in range(3000)], 0.95)
    assert (high - low) / 2 == pytest.approx(1.96 / math.sqrt(12 * 3000), rel=0.05)


@pytest.mark.parametrize(("before", "after"), [(None, False), (True, None)])
def test_errors_count_against_the_candidate_but_never_make_it_worse(before, after):
    errors = [Paired(f"error {number}", before, after) for number in range(20)]
    assert decide(fixed(5) + errors[:1], 0.05).decision == "not enough evidence"
    assert decide(errors, 0.05).decision == "not enough evidence"


@pytest.mark.slow
def test_the_interval_covers_the_true_gain_with_lopsided_groups():
    chance, covered = random.Random(0), 0
    for _ in range(200):
        tasks = []
        for group in range(16):
            knack = chance.uniform(-0.25, 0.25)
            size = 20 if group < 2 else 4
            tasks += [Paired(str(group), chance.random() < 0.4, chance.random() < 0.6 + knack) for _ in range(size)]
        low, high = gain_interval(tasks, 0.9)
        covered += low <= 0.2 <= high
    assert 170 <= covered <= 195


@pytest.mark.parametrize("knack", [0, 0.4])
def test_equally_good_policies_are_promoted_one_time_in_twenty_at_most(knack):
    assert promotion_rate(Scenario(0.4, 0.4, knack=knack), [7] * 15, 0.05, trials=2000) <= 0.05


@pytest.mark.slow
def test_the_detectable_gain_shrinks_with_more_tasks_and_grows_with_a_stricter_test():
    assert detectable_gain([50] * 4, 0.05) is None
    assert detectable_gain([5] * 100, 0.05) < detectable_gain([5] * 20, 0.05) < detectable_gain([5] * 20, 0.005)


@pytest.mark.slow
def test_a_few_huge_groups_show_less_than_as_many_tasks_apart():
    assert detectable_gain([1] * 100_000, 0.025) == 0.01
    assert detectable_gain([25_000] * 4 + [1, 1], 0.025) > 0.5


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
