"""Which requests the teacher is asked, and in what order. A reply that is stored anywhere is never bought again."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

import numpy as np

from etude.collect.forecast import chains
from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.sampling import ROOM_TO_THINK, BudgetSpent
from etude.core.tasks import Task, hold_back, shuffled
from etude.improve.distill.targets import try_teacher
from etude.methods.fitted import encoder_for
from etude.models.encoder import Vectors, question_of
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.store.runs import TEACH

RECHECKED = 40

_HELD_BACK, _MOST_HELD_BACK = 0.25, 2000
_SHARES = {"dev": 0.3, "held_back": 0.2, "test": 0.1}
"""Of a budget. The rest goes to the rows that are learned from."""
_TRIED = 20
_BATCHES = 4
_NEIGHBOURS = 5


@dataclass(frozen=True, slots=True)
class Parts:
    """Each in random order, so that any start of it is a random sample."""

    rows: Sequence[Task]
    held_back: Sequence[Task]
    dev: Sequence[Task]
    test: Sequence[Task]

    @classmethod
    def of(cls, context: ProjectContext) -> Self:
        withheld = context.deal.withheld
        train, dev, test = ([one for one in context.dealt if one.split == name] for name in ("train", "dev", "test"))
        train = [task for task in train if task.id not in withheld]
        rows, held_back = hold_back(train, _HELD_BACK, _MOST_HELD_BACK)
        return cls(*map(shuffled, (rows, held_back, dev, test)))


@dataclass(frozen=True, slots=True)
class Order:
    """What to buy. Of the `rows` of its parts, only so many, which are picked as the replies come in."""

    parts: Parts
    rows: int
    recheck: Sequence[Task]


class Buyer:
    def __init__(self, context: ProjectContext, teacher: Policy, seed: int) -> None:
        self._context, self._teacher, self._replies, self._seed = context, teacher, context.teachers_replies, seed
        plan = context.config.gate.plan(context.config.collect)
        limit = max(plan.decoding.max_tokens, ROOM_TO_THINK)
        self._plan = replace(plan, decoding=replace(plan.decoding, max_tokens=limit))

    def order(self, parts: Parts, budget: int | None, recheck: int | None) -> Order:
        """Unless a `recheck` is asked for, only replies that are bought here are asked a second time."""
        if recheck is not None and recheck < 0:
            raise InputError(f"--recheck is a number of requests, not {recheck}")
        wanted = recheck if recheck is not None else RECHECKED if budget is None else min(RECHECKED, budget // 20)
        own = (one for one in parts.held_back if len(self._replies.to(one)) == len(self._bought(one)))
        again = list(parts.held_back if recheck is not None else own)[:wanted]
        whole = Order(parts, len(self._owed(parts.rows)) if self._context.is_taught else 0, again)
        if budget is None or self.calls(whole) <= budget:
            return whole

        def scaled(total: int) -> Order:
            some = replace(parts, **{name: getattr(parts, name)[: int(total * one)] for name, one in _SHARES.items()})
            rows = int(total * (1 - sum(_SHARES.values()))) - (len(parts.rows) - whole.rows)
            asked = {task.id for task in some.held_back}
            return Order(some, min(max(rows, 0), whole.rows), [task for task in again if task.id in asked])

        totals = range(10 * len(self._context.dealt) + 10)
        return scaled(max(0, bisect_left(totals, True, key=lambda total: self.calls(scaled(total)) > budget) - 1))

    def calls(self, order: Order) -> int:
        parts = order.parts
        owed = self._owed([*parts.dev, *parts.held_back, *parts.test, *self._context.read_guards])
        return len(owed) + order.rows + len(self._owed(order.recheck, 2))

    def steps(self, order: Order) -> list[Step]:
        return [
            chains(self._context.collector, TEACH, self._teacher, self._context.dealt, self._plan, self.calls(order))
        ]

    def buy(self, order: Order) -> Parts:
        """The parts as far as they were asked. Raises BudgetSpent only if dev or held-back is unfinished."""
        parts = order.parts
        self._ask(first := parts.held_back[:_TRIED])
        if len(first) == _TRIED:
            try_teacher(self._context, first)
        self._ask([*parts.dev, *parts.held_back, *self._context.read_guards])
        try:
            self._ask_rows(parts.rows, order.rows)
            self._ask(parts.test)
            self._ask(order.recheck, 2)
        except BudgetSpent:  # on requests that had to be sent again
            return replace(parts, test=list(takewhile(self._replies.to, parts.test)))
        return parts

    def _bought(self, task: Task) -> Sequence[object]:
        return self._replies.bought.get(self._replies.key(task), ())

    def _owed(self, tasks: Sequence[Task], replies: int = 1) -> list[Task]:
        """One for each distinct request with fewer replies, named after that request. A guard's answer is no reply."""
        known = ((task, self._replies.to(task) if task.split else self._replies.stored(task)) for task in tasks)
        owed = {self._replies.key(task): task for task, said in known if len(said) < replies}
        return [replace(task, id=key, reference=None) for key, task in owed.items()]

    def _ask(self, tasks: Sequence[Task], replies: int = 1) -> None:
        if not (owed := self._owed(tasks, replies)):
            return
        plan = replace(self._plan, seed=replies)
        try:
            made = self._context.collector.ungraded().collect(TEACH, self._teacher, owed, plan, "teacher")
        finally:
            self._replies.refresh()
        if not any(map(self._replies.to, self._context.dealt)):
            made.require_verdicts()

    def _ask_rows(self, rows: Sequence[Task], count: int) -> None:
        if count >= len(self._owed(rows)):
            self._ask(rows)
        elif count:
            questions = [question_of(self._replies.request(task).prompt) for task in rows]
            vectors = encoder_for(self._context, questions).embed(questions)
            for batch in np.array_split(range(count), min(count, _BATCHES)):
                said = [
                    next((reply.answer or str(reply.tool_calls) for reply in self._replies.to(one)), None)
                    for one in rows
                ]
                self._ask([rows[at] for at in most_telling(vectors, said, len(batch), self._seed)])


def most_telling(vectors: Vectors, replies: Sequence[str | None], count: int, seed: int) -> list[int]:
    """The places of rows without a reply, drawn as by k-means++, with more weight where their neighbours disagree."""
    known = np.array([at for at, reply in enumerate(replies) if reply is not None], np.intp)
    distance, doubt = np.ones(len(vectors)), np.ones(len(vectors))
    for start in range(0, len(vectors) if len(known) else 0, 1024):
        likeness = vectors[start : start + 1024] @ vectors[known].T
        nearest = known[np.argsort(-likeness, axis=1)[:, :_NEIGHBOURS]]
        distance[start : start + 1024] = 1 - likeness.max(axis=1)
        doubt[start : start + 1024] = [len({replies[at] for at in row}) for row in nearest]
    open_rows, dice, picked = np.array([reply is None for reply in replies]), np.random.default_rng(seed), list[int]()
    while len(picked) < count and open_rows.any():
        weights = open_rows * (doubt * distance.clip(1e-6)) ** 2
        picked.append(at := int(dice.choice(len(vectors), p=weights / weights.sum())))
        open_rows[at], distance = False, np.minimum(distance, 1 - vectors @ vectors[at])
    return picked
