import threading

import pytest

from etude.core.errors import AttemptError
from etude.core.interrupts import await_ready, in_threads


def test_results_come_in_order_and_an_error_in_its_place():
    second_is_done = threading.Event()

    def work(item):
        second_is_done.wait() if item == 0 else second_is_done.set()
        return [10, 11][item]

    with in_threads(work, range(3), 2) as results:
        assert [next(results), next(results)] == [10, 11]
        with pytest.raises(IndexError):
            next(results)


def test_ctrl_c_ends_the_waits_and_drops_what_has_not_begun():
    begun, ended, waiting = [], [], threading.Event()

    def work(item):
        begun.append(item)
        waiting.set()
        with pytest.raises(AttemptError):
            await_ready(threading.Event().wait)
        ended.append(item)

    def interrupted():
        with in_threads(work, range(10_000), 1):
            waiting.wait()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert begun == ended == [0]
