"""What a dev set can show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from etude.core.power import detectable_gain, fewest_groups
from etude.core.tasks import Task
from etude.loop.tries import level


@dataclass(frozen=True, slots=True)
class Reach:
    tasks: int
    groups: int
    number: int
    """Of the test."""
    open_groups: int
    """Those in which the baseline leaves something to gain."""
    smallest_gain: float | None
    """That is promoted four times in five. None if no gain is."""

    @classmethod
    def of(cls, dev: Sequence[Task], number: int, open_groups: int) -> Self:
        sizes = list(Counter(task.group for task in dev).values())
        return cls(len(dev), len(sizes), number, open_groups, detectable_gain(sizes, level(number)))

    @property
    def attainable(self) -> bool:
        return self.open_groups >= fewest_groups(level(self.number))

    def sentence(self) -> str:
        size = f"Dev has {self.tasks} tasks in {self.groups} groups"
        if self.smallest_gain is None:
            return f"{size}: too few for the gate to detect any gain."
        points = round(100 * self.smallest_gain)
        return f"{size}: the smallest gain that the gate can reliably detect is about {points} points."

    def unattainable(self) -> str:
        """Why no candidate can win, and what would help."""
        needed = fewest_groups(level(self.number))
        left = "dev has" if self.open_groups == self.groups else "the baseline leaves room for one in"
        again = ". The count of tests starts again once most dev tasks are new" if self.number > 1 else ""
        return (
            f"No win is attainable: test {self.number} against this baseline needs a gain in at least {needed} groups, "
            f"and {left} {self.open_groups}. Add dev tasks from new groups{again}. "
            "`etude policy promote` takes a candidate without proof."
        )
