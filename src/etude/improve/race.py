"""The race: every method that applies, cheapest first, on one held-back part of train and within a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from etude.collect.forecast import chains
from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.settings import override
from etude.core.tasks import Task, hold_back, shuffled
from etude.improve.contest import Contest, Handled
from etude.improve.search import Found
from etude.methods import METHODS
from etude.methods.method import Method, Options
from etude.models.spending import Step
from etude.project.context import ProjectContext

_HELD_BACK, _MOST_HELD_BACK = 0.2, 500
_WINNERS_CHECKS = 3
"""The two points of its curve, and its try without a constraint."""


class Race:
    """All start from the model that `etude.toml` names, since a promoted policy has seen the held-back rows."""

    def __init__(self, context: ProjectContext, options: Options, names: Sequence[str] | None) -> None:
        self._context, self._options, self._check = context, options, True
        self.minutes = override(context.config.train, minutes=options.minutes).minutes
        wanted = {name.strip().lower() for name in names or METHODS} - {"commonest"}
        if (unknown := wanted - METHODS.keys()) or not wanted:
            raise InputError(f"[train] methods takes some of {', '.join(METHODS)}, not {min(unknown or names or ())!r}")
        reasons = {name: kind.why_not(context) for name, kind in METHODS.items() if name in wanted}
        self.skipped = {name: reason for name, reason in reasons.items() if reason}
        if self.skipped.keys() == wanted:
            why = "; ".join(f"not {name}, as {reason}" for name, reason in self.skipped.items())
            raise InputError(f"no method applies to this project: {why}. Choose another")
        self.names = [name for name in reasons if name not in self.skipped]

    @cached_property
    def _methods(self) -> dict[str, Method]:
        return self._make_methods(())

    def _make_methods(self, held_back: Sequence[Task]) -> dict[str, Method]:
        """Beside `references`, the model's own attempts need no repairs from them."""
        repair = self._options.repair or self._context.config.train.repair
        repair = "none" if repair == "reference" and "references" in self.names else repair
        options = replace(self._options, rounds=1, repair=repair, compared_on=held_back)
        return {name: METHODS[name](self._context, replace(options, method=name)) for name in self.names}

    @property
    def identity(self) -> Mapping[str, object]:
        methods = {name: method.identity for name, method in self._methods.items()}
        return {"race": methods, "minutes": self.minutes, "seed": self._options.seed, "from": self._base.id}

    @property
    def trains_weights(self) -> bool:
        return any(method.trains_weights for method in self._methods.values())

    @property
    def _base(self) -> Policy:
        return self._context.lineage.base

    def baseline(self, current: Policy) -> Policy:
        return current

    def prepare(self, start: Policy, *, check: bool) -> None:
        """Each method is checked when its turn comes, and fails alone."""
        self._check = check

    def estimate(self, start: Policy, train: Sequence[Task], seed: int) -> Iterator[Step]:
        """If none drops out early, and costly methods end after their trial. The rest of a pass is `possible`."""
        context, base, (rows, held_back) = self._context, self._base, _parts(train)
        plan = context.config.gate.plan(context.config.collect)
        measure = chains(context.collector, "held_back", base, held_back, plan, len(held_back))
        if self.names != ["head"]:
            yield measure
        for name, method in self._methods.items():
            policy = method.baseline(base)
            first, screen = hold_back(rows[: method.trial], method.held_back_share)
            for step in method.estimate(1, policy, first, screen, seed):
                yield replace(step, possible=step.possible + step.count * len(rows) // len(first) - step.count)
            if name != "head":
                later = math.ceil(math.log2(max(1, len(rows) / method.trial))) if method.trial else 0
                own = chains(context.collector, "held_back", policy, held_back, plan, len(held_back))
                yield replace(own, possible=later * len(held_back))
        if "examples" in self.names:
            yield replace(measure, count=_WINNERS_CHECKS * len(held_back))

    def run(self, start: Policy, train: Sequence[Task], seed: int) -> Found:
        return self.run_on(*_parts(train), seed)

    def run_on(
        self, rows: Sequence[Task], held_back: Sequence[Task], seed: int, handled: Handled | None = None
    ) -> Found:
        self._context.progress.note(
            f"Racing {', '.join(self.names)} for at most {self.minutes:g} minutes: "
            f"they learn from {len(rows):,} train tasks, and are compared on {len(held_back):,} others."
        )
        methods = self._make_methods(held_back)
        contest = Contest(self._context, methods, rows, held_back, self.minutes, seed, self._check, handled)
        cheap = [name for name, method in methods.items() if not method.trial]
        for name in cheap:
            contest.advance(name, briefly="references" in methods)
        for name in sorted(self.names, key=lambda name: not (name == "references" or contest.has_begun(name))):
            while contest.advance(name):
                pass
        return contest.finish(self.skipped)


def _parts(train: Sequence[Task]) -> tuple[list[Task], list[Task]]:
    """The tasks to learn from and those to compare on, each in random order."""
    rows, held_back = hold_back(train, _HELD_BACK, _MOST_HELD_BACK)
    if not held_back:
        raise InputError("a race needs train tasks in two groups or more. Add tasks, or name one method with --method")
    return shuffled(rows), shuffled(held_back)
