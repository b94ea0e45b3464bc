"""What `distill` returns and stores: the loss, the share that the student handles, and what that saves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from pydantic import TypeAdapter

from etude.core.statistics import Rate
from etude.core.words import duration, percent
from etude.evaluate.gate import GateResult
from etude.evaluate.loss_gate import Case
from etude.improve.ladder import Standings
from etude.models.spending import price, tokens_in
from etude.project.context import ProjectContext
from etude.store.database import reading_records
from etude.store.runs import Run

_POINTS = 20
_SAMPLE = 200


@dataclass(frozen=True, slots=True)
class Share:
    """Of a student and its fallback together. The rates are None without tasks."""

    n: int = 0
    agreement: float | None = None
    """With the teacher, over all requests. Where tasks have references, one less the fall in pass rate."""
    handled: float | None = None

    @classmethod
    def of(cls, cases: Sequence[Case], threshold: float) -> Self:
        if not cases:
            return cls()
        gains = [case.gain for case in cases if case.is_handled(threshold)]
        return cls(len(cases), 1 + sum(gains) / len(cases), len(gains) / len(cases))


def tradeoff(cases: Sequence[Case]) -> list[Share]:
    """At ever lower thresholds."""
    ranked = sorted((case.confidence for case in cases if case.confidence is not None), reverse=True)
    thresholds = [ranked[math.ceil(len(ranked) * step / _POINTS) - 1] for step in range(1, _POINTS + 1) if ranked]
    return [Share.of(cases, threshold) for threshold in dict.fromkeys([math.inf, *thresholds]) if cases]


@dataclass(frozen=True, slots=True)
class Savings:
    """For 1,000 requests, before and after. The student is taken to cost nothing but its time."""

    seconds: tuple[float, float] | None
    """At the pace, and so the concurrency, of this project's runs. None if no reply was bought."""
    cost: tuple[float, float] | None
    """In US dollars, where the teacher's price is known."""
    pays_after: int | None
    """Requests, by which as many calls are saved as were bought."""

    @classmethod
    def of(cls, context: ProjectContext, cases: Sequence[Case], handled: float, students: float | None) -> Self:
        """`students` is the student's seconds for 1,000 replies."""
        settings, store = context.config.distill, context.store
        bought = [one for attempts in context.teachers_replies.bought.values() for one in attempts]
        paid = [one for one in bought if store.reuses.original(one).id == one.id]
        saved, cost = handled * (1 - settings.audit), settings.cost_per_1000
        made = [one.transcript for one in paid[:_SAMPLE] or [case.teacher for case in cases[:_SAMPLE]]]
        if cost is None:
            read = fmean(one.prompt_tokens or tokens_in(one.prompt) for one in made)
            written = fmean(one.completion_tokens or tokens_in(one.turns) for one in made)
            each = price(context.provider.required_teacher("to distill"), round(read), round(written))
            cost = None if each is None else 1000 * each
        runs = [run for run in map(store.runs.find, {one.run for one in paid}) if run.seconds]
        asked = sum(store.tallies.totals(run.id).attempts - store.reuses.count(run.id) for run in runs)
        teachers = 1000 * sum(run.seconds for run in runs) / asked if asked else None
        return cls(
            (teachers, students + (1 - saved) * teachers) if teachers and students is not None else None,
            None if cost is None else (cost, (1 - saved) * cost),
            math.ceil(len(paid) / saved) if saved else None,
        )

    def sentences(self) -> Iterator[str]:
        if self.cost:
            yield "1,000 requests cost ${:,.2f} before, and ${:,.2f} after.".format(*self.cost)
        else:
            yield "The teacher's price is not known. Set [distill] cost_per_1000 to see the cost."
        if self.seconds:
            yield "1,000 requests take {} before, and {} after.".format(*map(duration, self.seconds))
        if self.pays_after is not None:
            yield f"It has paid for the teacher's calls after {self.pays_after:,} requests."


@dataclass(frozen=True, slots=True, kw_only=True)
class Distilled(Standings):
    teacher: str
    """Its name."""
    max_loss: float
    paired: bool
    """Whether the tasks have references. Otherwise loss is disagreement with the teacher, not accuracy."""
    teacher_calls: int = 0
    """Made by this invocation. With `--dry-run`, those that it would make."""
    run: str | None = None
    promoted: bool = False
    over: str | None = None
    """The policy that was current."""
    candidate: str | None = None
    """The student with its fallback."""
    gate: GateResult | None = None
    dev: Share = Share()
    test: Share = Share()
    """It decides nothing."""
    tradeoff: list[Share] = field(default_factory=list)
    """On test, or else on dev."""
    self_agreement: Rate | None = None
    """The teacher's, over the requests that it has answered twice."""
    savings: Savings | None = None
    advice: list[str] = field(default_factory=list)

    @property
    def measure(self) -> str:
        return "pass rate kept" if self.paired else "agreement"

    def findings(self) -> Iterator[str]:
        for name, one in (("Dev", self.dev), ("Test", self.test)):
            if one.agreement is not None:
                kept = f"pass rate falls by {100 * (1 - one.agreement):.1f} points"
                kept = kept if self.paired else f"agreement with {self.teacher} is {percent(one.agreement)}"
                yield f"{name}: the student handles {percent(one.handled)} of {one.n:,} requests; over all, {kept}."
        if own := self.self_agreement:
            noise = "" if self.paired or own.value == 1 else " Its own noise counts as loss."
            yield f"The teacher agrees with itself on {percent(own.value)} of {own.n} requests asked twice.{noise}"
        elif self.candidate:
            yield "How often the teacher agrees with itself is not known: --recheck N asks it N requests again."
        yield from self.savings.sentences() if self.savings else ()


@reading_records()
def stored_distillation(run: Run) -> Distilled:
    return TypeAdapter(Distilled).validate_python(run.result)
