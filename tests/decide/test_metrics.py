import itertools
import random

import pytest

from etude.decide.evaluation import measure


def test_two_options_by_hand():
    yes, labels = [0.9, 0.9, 0.9, 0.3, 0.55], ["true", "true", "false", "false", "false"]
    found = measure([{"true": share, "false": 1 - share} for share in yes], labels)
    assert found.accuracy == 3 / 5
    assert found.auroc == pytest.approx(5 / 6)  # each of two trues beats two falses and ties one
    assert found.brier == pytest.approx((0.01 + 0.01 + 0.81 + 0.09 + 0.3025) / 5)
    assert found.calibration_error == pytest.approx((3 * (0.9 - 2 / 3) + 0.3 + 0.55) / 5)


def test_auroc_is_the_mean_share_of_pairs_in_order_on_lopsided_classes():
    chance = random.Random(0)
    labels = chance.choices("abc", [20, 4, 1], k=80)
    rows = [{key: round(chance.random() + 0.3 * (key == label), 1) / 4 for key in "abcd"} for label in labels]

    def area(key):
        right, wrong = (
            [row[key] for row, label in zip(rows, labels, strict=True) if (label == key) == side]
            for side in (True, False)
        )
        return (
            sum((one > other) + (one == other) / 2 for one, other in itertools.product(right, wrong))
            / len(right)
            / len(wrong)
        )

    assert measure(rows, labels).auroc == pytest.approx(sum(map(area, "abc")) / 3)


def test_one_label_has_no_auroc():
    found = measure([{"a": 1.0, "b": 0.0, "c": 0.0}], ["b"])
    assert (found.auroc, found.brier, found.calibration_error) == (None, 2, 1)
