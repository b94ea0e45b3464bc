import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import binom, binomtest, norm

from etude.core.loss import Losses, choose_threshold, effective_size, rows_needed

ALPHA = 0.025


@pytest.mark.parametrize(("lost", "size"), [(0, 20), (3, 200), (81, 2000), (19, 20)])
def test_without_groups_it_is_the_exact_binomial_test(lost, size):
    losses = Losses(size, lost / size)
    assert losses.p_value(0.05) == pytest.approx(binom.cdf(lost, size, 0.05))
    exact = binomtest(lost, size).proportion_ci(1 - 2 * ALPHA).high
    assert losses.bound(ALPHA) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize(("lost", "gained", "size"), [(0, 0, 90), (12, 3, 300), (2, 30, 150), (40, 0, 500)])
def test_paired_it_is_the_score_test_at_the_likeliest_null(lost, gained, size):
    def surprise(gain):
        chances = (gain + 0.05, gain, 1 - 2 * gain - 0.05)
        return -sum(n * math.log(p) for n, p in zip((lost, gained, size - lost - gained), chances, strict=True))

    gain = minimize_scalar(surprise, bounds=(1e-12, 0.47), method="bounded", options={"xatol": 1e-12}).x
    score = (lost - gained - size * 0.05) / math.sqrt(size * (2 * gain + 0.05 * 0.95))
    assert Losses(size, lost / size, gained / size).p_value(0.05) == pytest.approx(norm.cdf(score), rel=1e-4)


@pytest.mark.parametrize("size", [20, 72, 110, 300, 2000])
@pytest.mark.parametrize("gain", [None, 0, 0.03])
@pytest.mark.parametrize("largest", [1, 12])
def test_a_loss_just_over_the_bound_seldom_passes(size, gain, largest):
    """A group's tasks share their fate."""
    dice = np.random.default_rng(size)
    sizes = np.minimum(dice.geometric(0.5, size), largest)
    own = effective_size(str(group) for group, count in enumerate(sizes) for _ in range(count))
    fates = dice.random((1000, size))
    lost, gained = ((mask @ sizes) / sizes.sum() for mask in (fates < 0.0501 + (gain or 0), fates > 1 - (gain or 0)))
    tests = (Losses(own, one, None if gain is None else other) for one, other in zip(lost, gained, strict=True))
    assert sum(test.p_value(0.05) <= ALPHA for test in tests) <= 50


def test_the_rows_needed_are_the_fewest_that_prove_it():
    assert rows_needed(0.05, ALPHA, paired=False) == math.ceil(math.log(ALPHA) / math.log(0.95)) == 72
    assert rows_needed(0.05, ALPHA, paired=False, share=0.5) > 72


def test_copies_of_a_task_add_no_evidence():
    assert Losses.of([(str(at % 30), 0) for at in range(3000)], paired=False) == Losses(30, 0)


def test_a_chosen_threshold_passes_four_times_in_five_or_more_and_wastes_little():
    dice, passed = np.random.default_rng(0), 0

    def draw(size):
        confidence = 1 - dice.random(size) ** 4
        return confidence, dice.random(size) > confidence

    for _ in range(100):
        rows = [(str(at), one, -float(lost)) for at, (one, lost) in enumerate(zip(*draw(400), strict=True))]
        threshold, (confidence, lost) = choose_threshold(rows, False, 0.05, ALPHA, 600), draw(600)
        passed += Losses(600, (lost & (confidence >= threshold)).mean()).p_value(0.05) <= ALPHA
    assert 80 <= passed < 100


def test_a_threshold_never_parts_equal_confidences():
    rows = [(str(at), 1.0, -float(at >= 50)) for at in range(100)]
    assert choose_threshold(rows, False, 0.05, ALPHA, 100) == math.inf
