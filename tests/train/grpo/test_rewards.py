import random
from itertools import permutations

import numpy
import pytest

from etude import Verdict
from etude.train.grpo.rewards import EpisodeResult, metrics, rewards, uses

CRASH = Verdict.failed(cause="crash")


def passed(part, score=None):
    return Verdict.passed(rewards={"part": part}, score=score)


def failed(part, score=None):
    return Verdict.failed(rewards={"part": part}, score=score)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3, 1e30, 1e308])
def test_every_pass_earns_more_than_every_fail_and_parts_order_the_rest(size):
    chance = random.Random(0)
    for _ in range(100):
        parts = [{name: chance.randint(-4, 4) / 4 * size for name in "abc"} for _ in range(6)]
        verdicts = [chance.choice([Verdict.passed, Verdict.failed])(rewards=one) for one in parts]
        earned = numpy.float32(rewards(verdicts))  # as TRL holds them
        merits = [round(sum(part / size for part in one.values()), 6) for one in parts]
        for one, two in permutations(range(6), 2):
            if (verdicts[one].outcome == "pass", merits[one]) > (verdicts[two].outcome == "pass", merits[two]):
                assert earned[one] > earned[two]


def test_small_parts_that_agree_with_the_outcome_are_paid_as_they_are():
    assert rewards([failed(0), failed(0.3), passed(0.8), passed(1)]) == pytest.approx([0, 0.3, 1.8, 2])


def test_a_score_orders_attempts_within_an_outcome():
    earned = rewards([failed(0), failed(0, 0.4), failed(0, 1), passed(0, 0), passed(0, 0.7), passed(0)])
    assert earned == sorted(set(earned))


def test_running_into_the_limit_does_not_dodge_a_penalty():
    cut_off, *answered = rewards([Verdict.failed(cause="cut_off"), failed(-5), failed(-2), passed(-9)])
    assert cut_off < min(answered[:2])


def test_a_crash_has_no_reward_and_is_a_fail_in_the_pass_rate():
    verdicts = [passed(0), CRASH, Verdict.error("down"), passed(0)]
    found = uses(verdicts, [True] * 4, keep_equal=False)
    assert (rewards(verdicts), found) == ([1, None, None, 1], ["equal_rewards", "crash", "error", "equal_rewards"])
    assert (
        metrics([EpisodeResult(one, use, 0, 0) for one, use in zip(verdicts, found, strict=True)])["pass_rate"] == 2 / 3
    )
