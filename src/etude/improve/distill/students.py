"""From a policy to a student with a fallback: what it may be asked, and how sure it must be."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from etude.clean.redact import PLACEHOLDER
from etude.core.loss import choose_threshold, effective_size
from etude.core.policy import Policy, Training
from etude.core.tasks import Task
from etude.evaluate.loss_gate import Case, LossGate
from etude.methods.fitted import encoder_for
from etude.models.encoder import question_of
from etude.models.fallback import Router, Rule, job_of, odds_of
from etude.project.context import ProjectContext

_UNFAMILIAR = 0.01
"""So many of the held-back questions count as unlike any other."""
_LONGER = 2


class Students:
    """Everything is chosen on the held-back rows, which none of them has learned from."""

    def __init__(
        self,
        context: ProjectContext,
        gate: LossGate,
        rows: Sequence[Task],
        held_back: Sequence[Task],
        dev: Sequence[Task],
    ) -> None:
        self._context, self._gate, self._held_back = context, gate, held_back
        self._alpha, self._size = gate.alpha(dev), effective_size(task.group for task in dev)
        self._router = self._familiar_with(rows)
        self._rules: dict[Policy, Rule] = {}

    def handled(self, policy: Policy) -> float:
        return self._rule(policy).handled

    def with_fallback(self, student: Policy) -> tuple[Policy, Router]:
        store, router = self._context.store, replace(self._router, rule=self._rule(student))
        policy = replace(student, fallback=self._context.provider.learned.write(router.save))
        own = next(store.policies.ancestry(student.id)).training
        rows = own.rows if own else {}
        store.policies.add(policy, Training("distill", student.id, rows, {}, not self._context.is_taught, ()))
        return policy, router

    def _rule(self, policy: Policy) -> Rule:
        if policy not in self._rules:
            gate, cases = self._gate, self._gate.cases(policy, self._router, self._held_back, "held back")
            rows = [(case.task.group, case.confidence, case.gain) for case in cases]
            threshold = choose_threshold(rows, gate.paired, gate.max_loss, self._alpha, self._size)
            handled, (slope, intercept) = fmean(case.is_handled(threshold) for case in cases), _platt(cases)
            self._rules[policy] = replace(
                self._router.rule, threshold=min(threshold, 2), slope=slope, intercept=intercept, handled=handled
            )
        return self._rules[policy]

    def _familiar_with(self, rows: Sequence[Task]) -> Router:
        context, requests = self._context, [self._context.teachers_replies.request(task) for task in rows]
        questions = [question_of(request.prompt) for request in requests]
        encoder = encoder_for(context, questions)
        rule = Rule(
            teacher=self._gate.teacher.model,
            jobs=tuple(sorted({job_of(request.prompt, request.tools) for request in requests})),
            least_likeness=-math.inf,
            longest=_LONGER * max(map(len, questions)),
            redacted=any(_was_redacted(task) for task in rows),
            decoding=context.config.gate.plan(context.config.collect).decoding,
        )
        router = Router(rule, encoder, encoder.embed(questions))
        nearest = [(router.vectors @ vector).max() for vector in self._gate.embed(router, self._held_back)]
        least = float(np.quantile(nearest, _UNFAMILIAR, method="lower")) - 1e-4  # a batch changes the last digits
        return replace(router, rule=replace(rule, least_likeness=least))


def _was_redacted(task: Task) -> bool:
    """Whether its reference repeats a placeholder of its prompt."""
    return any(mark in str(task.reference) for mark in PLACEHOLDER.findall(task.prompt))


def _platt(cases: Sequence[Case]) -> tuple[float, float]:
    """The slope and intercept that turn the log-odds of a student's confidence into those of its passing."""
    from sklearn.linear_model import LogisticRegression

    rows = [(odds_of(one.confidence), one.student.outcome == "pass") for one in cases if one.confidence is not None]
    if not rows:
        return 1, 0
    passes = sum(passed for _, passed in rows)
    targets = np.array([(passes + 1) / (passes + 2) if passed else 1 / (len(rows) - passes + 2) for _, passed in rows])
    odds, truth = [[one] for one, _ in rows] * 2, [1] * len(rows) + [0] * len(rows)
    line = LogisticRegression(C=100).fit(odds, truth, sample_weight=np.concatenate([targets, 1 - targets]))
    return float(line.coef_[0, 0]), float(line.intercept_[0])
