from itertools import accumulate
from types import SimpleNamespace

import pytest

from etude.core.statistics import Rate
from etude.core.tasks import Task
from etude.improve.contest import _level_with_the_best
from etude.improve.growth import can_reach, next_rows
from etude.improve.ladder import Point
from etude.improve.timing import Scores


def curve(*points):
    return [Point(rows, Rate(rate, (rate - 0.03, rate + 0.03), 500)) for rows, rate in points]


@pytest.mark.parametrize(
    ("rows", "totals"),
    [(100, [100, 200]), (180, [180, 360]), (800, [128, 512, 800, 1600]), (9000, [128, 512, 2048, 9000])],
)
def test_rounds_grow_fourfold_and_end_with_a_pass(rows, totals):
    seen = accumulate(totals, lambda seen, _: seen + next_rows(128, seen, rows), initial=0)
    assert list(seen)[1:] == totals


@pytest.mark.parametrize(
    ("points", "affordable", "target", "goes_on"),
    [
        ([(128, 0.2)], 10_000, 0.86, True),
        ([(128, 0.2)], 128, 0.86, False),  # no time
        ([(128, 0.2), (512, 0.7)], 10_000, 0.86, True),
        ([(128, 0.2), (512, 0.25)], 10_000, 0.86, False),  # too flat
        ([(512, 0.7), (2000, 0.8), (4000, 0.84)], 10_000, 0.84, True),
        ([(512, 0.7), (2000, 0.8), (4000, 0.8)], 10_000, 0.8, False),  # the second pass gave nothing
        ([(10_000, 0.8), (12_000, 0.9)], 10_000, 0.9, False),  # six passes
    ],
)
def test_a_method_goes_on_only_while_its_curve_can_reach_the_leader(points, affordable, target, goes_on):
    assert can_reach(target, curve(*points), 2000, affordable) == goes_on


TASKS = [Task(str(number), (), group=str(number)) for number in range(200)]


def test_only_a_clear_loss_on_enough_tasks_puts_a_policy_behind():
    leader = Scores(TASKS, [1] * 200)
    assert Scores(TASKS, [0] * 10 + [1] * 54).is_behind(leader)
    assert not Scores(TASKS, [0] * 3 + [1] * 61).is_behind(leader)
    assert not Scores(TASKS, [0] * 8).is_behind(leader)


def test_errors_stay_out_of_a_rate_and_count_against_a_rank():
    scores = Scores(TASKS, [1, 1, 0, None])
    assert (scores.rate.value, scores.rate.left_out, scores.mean) == (2 / 3, 1, 0.5)


def test_a_policy_that_was_asked_only_the_easy_tasks_does_not_lead_by_that():
    whole = SimpleNamespace(scores=Scores(TASKS, [1] * 64 + [1, 0] * 68))
    cut_short = SimpleNamespace(scores=Scores(TASKS, [1] * 60 + [0] * 4))
    assert cut_short.scores.mean > whole.scores.mean
    assert _level_with_the_best([cut_short, whole]) == [whole]
