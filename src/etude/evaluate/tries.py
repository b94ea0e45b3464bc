"""How many candidates a baseline has faced on a dev set, and what the next test can still show."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from etude.collect.collector import Collector
from etude.core.policy import Policy
from etude.core.statistics import detectable_gain, fewest_groups
from etude.core.tasks import Task, task_set, wording
from etude.store.policies import Trial

ALPHA = 0.05

_MADE_ID = re.compile(r"[0-9a-f]{12}(-\d+)?")


def level(number: int) -> float:
    """These add up to ALPHA, however many there are."""
    return ALPHA / (number * (number + 1))


@dataclass(frozen=True)
class Tries:
    collector: Collector
    baseline: Policy
    dev: Sequence[Task]

    def next_number(self) -> int:
        """A test counts unless most of today's dev tasks are new since."""
        trials, dev_set = self.collector.store.gates.against(self._names()), task_set(self.dev)
        runs = {trial.dev_set: trial.baseline_run for trial, _ in trials}
        alike = {then for then, run in runs.items() if then == dev_set or self._mostly_in(run)}
        numbers = [number for trial, number in trials if trial.dev_set in alike]
        return max([len(numbers), *numbers]) + 1

    def number(self, trial: Trial, metric: str) -> int:
        """The one that the trial had before, or else the next."""
        return self.collector.store.gates.number(trial, metric) or self.next_number()

    def first_number(self, candidate: Policy) -> int:
        """That of the candidate's first test on this dev set, or else the next. Asking again does not change it."""
        trials, wanted = self.collector.store.gates.against([self.baseline.id]), (candidate.id, task_set(self.dev))
        own = (number for trial, number in trials if (trial.candidate, trial.dev_set) == wanted)
        return next(own, None) or self.next_number()

    def open_groups(self) -> int:
        """Those in which a candidate can gain: all, but for those that the baseline is known to do perfectly."""
        store, dev_set, groups = self.collector.store, task_set(self.dev), {task.id: task.group for task in self.dev}
        if not self.collector.provider.is_served(self.baseline):
            for trial, _ in reversed(store.gates.against([self.baseline.id])):
                run = store.runs.find(trial.baseline_run)
                if trial.dev_set == dev_set and run.settings.get("grader") == self.collector.grader:
                    made = store.attempts.summaries(run.id)
                    return len(
                        {groups[one.task_id] for one in made if one.outcome != "pass" or one.score not in (None, 1)}
                    )
        return len(set(groups.values()))

    def _names(self) -> set[str]:
        """A served model is one current policy at any address, and with its `weights`, though each has an id."""
        provider, policies = self.collector.provider, {self.baseline}
        if provider.model.weights:
            served = self.baseline.on(provider.policy(provider.model))
            if policies <= (both := {served, provider.trainable(served)}):
                policies = both
        stored = (one.policy for one in self.collector.store.policies.all() if one.policy.base_url)
        moved = {one for one in stored for own in policies if replace(one, base_url=own.base_url) == own}
        return {policy.id for policy in policies | moved}

    def _mostly_in(self, run: str) -> bool:
        attempts = (one for one in self.collector.store.attempts.of_run(run) if one.transcript.prompt)
        asked = ((one.task_id or "", one.transcript.prompt[-1].text) for one in attempts)
        known = {sign for signs in _signs(asked) for sign in signs}
        return 2 * sum(not known.isdisjoint(signs) for signs in self._dev_signs) >= len(self.dev)

    @cached_property
    def _dev_signs(self) -> list[set[tuple[str, str]]]:
        return _signs((task.id, task.prompt) for task in self.dev)


@dataclass(frozen=True, slots=True)
class GatePower:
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


def _signs(asked: Iterable[tuple[str, str]]) -> list[set[tuple[str, str]]]:
    """For each (id, prompt), what it can be known by later.

    An id that was made from a row changes with its wording. There, the words that most rows lack stand in for it.
    """
    rows = [(task_id, prompt, re.findall(r"\w+", prompt.casefold())) for task_id, prompt in asked]
    counts = Counter(word for _, _, words in rows for word in set(words))
    found = []
    for task_id, prompt, words in rows:
        own = " ".join(word for word in words if 2 * counts[word] <= len(rows)) if _MADE_ID.fullmatch(task_id) else ""
        found.append({("id", task_id), ("prompt", wording([prompt])), *([("words", own)] if own else [])})
    return found
