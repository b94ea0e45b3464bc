from collections import Counter

import pytest

from etude.core.tasks import assign_splits, hold_back
from tests.records import task

SHARES = {"train": 0.6, "dev": 0.2, "test": 0.2}


def test_groups_are_balanced_by_task_count_whatever_the_order():
    sizes = {f"g{group}": 1 + group % 9 for group in range(100)}
    splits = assign_splits(sizes, SHARES, {})
    totals = Counter(splits[group] for group in Counter(sizes).elements())
    assert {split: size / totals.total() for split, size in totals.items()} == pytest.approx(SHARES, abs=0.02)
    assert assign_splits(dict(reversed(sizes.items())), SHARES, {}) == splits


def test_adding_groups_moves_none(store):
    first, later = (store.groups.assign(Counter(map(str, range(count))), SHARES) for count in (30, 300))
    assert first.items() <= later.items()
    assert Counter(later.values()) == {"train": 180, "dev": 60, "test": 60}


def test_whole_groups_are_held_back():
    learn, held = hold_back([task(number, group=f"g{number % 20}") for number in range(100)], 0.2)
    assert len(held) == 20
    assert not {one.group for one in learn} & {one.group for one in held}
