from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from etude.core.sampling import Budget, BudgetSpent, Meter, Usage


def test_threads_never_pass_the_cap():
    budget, sent = Budget(), []

    def call(number):
        with suppress(BudgetSpent):
            Meter(f"model {number % 3}", budget).spend()
            sent.append(number)

    with budget.capped(500), ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(2000)))
    assert (len(sent), budget.calls, budget.refused) == (500, 500, True)


def test_one_reply_without_a_count_makes_the_total_unknown_and_a_failed_request_does_not():
    meter = Meter("m")
    meter.spend(4)
    assert meter.budget.usage == [Usage("m", 4, 0, None, None)]
    meter.replied(10, 0)
    assert meter.budget.usage == [Usage("m", 4, 1, 10, 0)]
    meter.replied(None, 5)
    meter.replied(10, 5)
    assert meter.budget.usage == [Usage("m", 4, 3, None, 10)]
