import asyncio
import threading

import pytest

from etude.core.errors import InputError
from etude.models.endpoint import BusyError
from etude.serve.decisions import Batcher


class Doubler:
    """Holds its first batch until `go` is set."""

    def __init__(self):
        self.batches, self.go = [], threading.Event()

    def __call__(self, requests, model):
        self.batches.append((model, list(requests)))
        if model == "broken":
            raise InputError("cannot load")
        if model == "slow":
            self.go.wait(10)
        return [InputError("negative") if number < 0 else 2 * number for number in requests]


async def queued(batcher, run, numbers):
    """One request in the model, and these behind it."""
    tasks = [asyncio.create_task(batcher.submit(0, "slow"))]
    while not run.batches:
        await asyncio.sleep(0.001)
    tasks += [asyncio.create_task(batcher.submit(number, "slow")) for number in numbers]
    await asyncio.sleep(0)
    return tasks


def test_requests_are_batched_in_order_and_an_error_stays_with_its_own():
    async def scenario():
        batcher = Batcher(run := Doubler(), batch_size=3, capacity=10)
        tasks = await queued(batcher, run, [1, -2, 3, 4])
        run.go.set()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert [batch for _, batch in run.batches] == [[0], [1, -2, 3], [4]]
        assert [str(outcome) for outcome in outcomes] == ["0", "2", "negative", "6", "8"]

    asyncio.run(scenario())


def test_a_full_queue_refuses_and_a_cancelled_request_frees_its_place():
    async def scenario():
        batcher = Batcher(run := Doubler(), batch_size=8, capacity=2)
        first, cancelled, kept = await queued(batcher, run, [1, 2])
        with pytest.raises(BusyError):
            await batcher.submit(3, "slow")
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert batcher.waiting == 1
        run.go.set()
        assert await asyncio.gather(first, kept) == [0, 4]
        assert [batch for _, batch in run.batches] == [[0], [2]]

    asyncio.run(scenario())


def test_a_slow_or_broken_model_holds_up_no_other():
    async def scenario():
        batcher = Batcher(run := Doubler(), batch_size=8, capacity=8)
        [slow] = await queued(batcher, run, [])
        with pytest.raises(InputError, match="cannot load"):
            await batcher.submit(1, "broken")
        assert await batcher.submit(5, "quick") == 10
        assert not slow.done()
        run.go.set()
        await slow

    asyncio.run(scenario())
