"""Dealing groups of tasks to train, dev and test."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from etude.core.hashing import digest
from etude.core.tasks import SPLITS, Split, Task

Part = TypeVar("Part", bound=str)


def first_of(splits: Iterable[Split | None]) -> Split | None:
    """Where tasks go that must share a split: what was trained on cannot be held out, nor what has decided be test."""
    return min(filter(None, splits), key=SPLITS.index, default=None)


def assign_splits(
    sizes: Mapping[str, int], shares: Mapping[Split, float], known: Mapping[str, Split]
) -> dict[str, Split]:
    """The split of each group of `sizes`. Those that are not `known` are dealt."""
    return _deal(sizes, shares, {group: known[group] for group in sizes if group in known}, salt="split")


def hold_back(tasks: Sequence[Task], share: float) -> tuple[list[Task], list[Task]]:
    """The tasks to learn from, and about `share` of them, in whole groups, to choose among candidates on."""
    parts = _deal(Counter(task.group for task in tasks), {"learn": 1 - share, "held": share}, {}, salt="hold back")
    return [t for t in tasks if parts[t.group] == "learn"], [t for t in tasks if parts[t.group] == "held"]


def _deal(
    sizes: Mapping[str, int], shares: Mapping[Part, float], settled: Mapping[str, Part], salt: str
) -> dict[str, Part]:
    """In hash order, each open group goes to the part that is least full for its share."""
    parts = dict(settled)
    filled: Counter[Part] = Counter()
    for group, part in settled.items():
        filled[part] += sizes[group]
    wanted = [part for part in shares if shares[part] > 0]
    for group in sorted(sizes.keys() - settled.keys(), key=lambda group: digest(salt, group)):
        parts[group] = min(wanted, key=lambda part: filled[part] / shares[part])
        filled[parts[group]] += sizes[group]
    return parts
