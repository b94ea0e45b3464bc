import random

import pytest

from etude.rollout.engine import Chain
from etude.rollout.ray.engine import ChainQueue
from etude.rollout.settings import CollectSettings
from tests.records import attempt, task

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(20))
def test_whenever_workers_are_lost_each_attempt_is_made_once_and_in_order(seed):
    chance = random.Random(seed)
    passes_at = {(str(name), number): chance.randrange(5) for name in range(6) for number in range(2)}
    queue = ChainQueue([Chain(task(name), number) for name, number in passes_at], CollectSettings(retries=2).plan(0))
    doing, made = {worker: [] for worker in "abc"}, {key: [] for key in passes_at}
    while queue.unfinished:
        worker = chance.choice("abc")
        doing[worker] += [
            (one.task.id, one.number, one.last.retry + 1 if one.last else 0) for one in queue.lend(worker, 3)
        ]
        assert queue.holds(worker) == len(doing[worker]) <= 3
        if chance.random() < 0.3:
            assert queue.take_back(worker) == len(doing[worker])
            doing[worker] = []
        elif doing[worker]:
            name, number, retry = doing[worker].pop(0)
            outcome = "pass" if retry == passes_at[name, number] else "fail"
            queue.settle(worker, attempt("", outcome, task=name, chain=number, retry=retry))
            made[name, number].append(retry)
            doing[worker] += [(name, number, retry + 1)] if outcome == "fail" and retry < 2 else []
    assert made == {key: list(range(min(at, 2) + 1)) for key, at in passes_at.items()}
