"""One running of the race: whose round it is worth the time, who leads, and what is left to do for the winner."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from etude.core.errors import EtudeError, OutOfTime, gist
from etude.core.policy import Policy
from etude.core.sampling import BudgetSpent
from etude.core.tasks import Task, hold_back, task_set
from etude.core.words import percent
from etude.data.imports import BLITZ, IMPORT
from etude.evaluate.floor import floors
from etude.improve.growth import can_reach, next_rows
from etude.improve.ladder import Point, Rung, Standings
from etude.improve.search import Found, seed_of
from etude.improve.timing import FEWEST_TASKS, Clock, HeldBack, Scores
from etude.methods.fitted import Fitted
from etude.methods.method import Method, Round
from etude.project.context import ProjectContext

_LEVEL = 0.01
_FEWEST_ROWS = 8
_TIME_TO_SPARE = 1.3
"""The pace of a shared machine varies by a fifth, and a round that is cut short is lost whole."""
_MOST_RESERVED = 1 / 3
_NO_TIME = "the time was up"
_LITTLE_LEFT = 0.5

Handled = Callable[[Policy], float]
"""The share of the held-back tasks that a policy could answer as a student. Where given, it picks the winner."""


@dataclass(frozen=True, slots=True)
class _Result:
    """Of a round that gave a candidate."""

    name: str
    number: int
    start: Policy
    made: Round
    policy: Policy
    """The candidate as it was measured, which may be under the constraint."""
    rows: int
    """Those of the method's rounds so far."""
    scores: Scores
    contends: bool
    """Whether it was measured on enough tasks, and was not clearly behind."""


@dataclass(slots=True)
class _Entry:
    results: list[_Result] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """That each round took to learn."""
    built_on: _Result | None = None
    ended: str | None = None
    """Why it gets no further round."""
    error: Exception | None = None


class Contest:
    def __init__(
        self,
        context: ProjectContext,
        methods: Mapping[str, Method],
        rows: Sequence[Task],
        held_back: Sequence[Task],
        minutes: float,
        seed: int,
        check: bool,
        handled: Handled | None,
    ) -> None:
        self._context, self._methods, self._rows, self._seed, self._check = context, methods, rows, seed, check
        self._clock, self._base = Clock(context, minutes), context.lineage.base
        self._held_back = HeldBack(context, held_back, self._clock)
        self._entries = {name: _Entry() for name in methods}
        self._untrained: Scores | None = None
        self._handled = handled

    def advance(self, name: str, briefly: bool = False) -> bool:
        """Give the method its next round, if that may pay. Whatever goes wrong in it ends this method alone.

        `briefly` says that costly methods wait. A round that takes too long to measure is then put off.
        """
        entry, briefly = self._entries[name], briefly and not self._best_of("head")
        try:
            if entry.ended is None and name != "head" and self._head_suffices():
                entry.ended = "the head handles most requests, and a slower student would save little more"
            if entry.ended is None and name != "head" and self._untrained is None:
                self._measure_untrained(2 * FEWEST_TASKS, briefly=True)
            if entry.ended is None:
                entry.ended = self._run_round(name, briefly)
        except OutOfTime as error:
            entry.ended = str(error)
        except BudgetSpent:
            raise
        except Exception as error:
            entry.ended, entry.error = f"failed: {gist(error)}", error
            self._context.progress.warn(f"{name} {entry.ended}. The race goes on.")
        return entry.ended is None

    def has_begun(self, name: str) -> bool:
        return bool(self._entries[name].seconds)

    def finish(self, skipped: Mapping[str, str]) -> Found:
        errors = [entry.error for entry in self._entries.values() if entry.error]
        if errors and not any(entry.results for entry in self._entries.values()):
            raise errors[0] if isinstance(errors[0], EtudeError) else EtudeError(f"no method worked: {errors[0]!r}")
        leader = self._leader()
        if leader and self._untrained is not None:
            with suppress(EtudeError):  # it has been told, and the gate will meet it again
                self._measure_untrained(0)
        if not leader or (why_not := self._no_better(leader)):
            advice = (
                why_not if leader else "No method came to a candidate that beats the untrained model. See the ladder."
            )
            return Found(None, [], self._standings(skipped, None), [str(advice)])
        if self._handled:  # its threshold holds for the very student that was measured, so that is not refitted
            winner = self._best_student(leader, self._handled)
            candidate, curve = winner.policy, []
        else:
            winner = self._without_constraint(leader)
            candidate, curve = self._refitted(winner), self._curve(winner)
        rounds = [replace(one.made, held_back=one.scores.rate) for one in self._entries[winner.name].results]
        return Found(candidate, rounds[: winner.number], replace(self._standings(skipped, winner), curve=curve))

    def _head_suffices(self) -> bool:
        head = self._best_of("head")
        return bool(self._handled and head and self._handled(head.policy) >= _LITTLE_LEFT)

    def _best_student(self, leader: _Result, handled: Handled) -> _Result:
        """Of those that were measured whole. Among level ones, the leader stays."""
        results = (one for entry in self._entries.values() for one in entry.results)
        whole = [one for one in results if len(one.scores.values) == len(self._held_back.tasks)]
        best = max(whole, key=lambda one: handled(one.policy), default=leader)
        return best if handled(best.policy) > handled(leader.policy) + _LEVEL else leader

    def _run_round(self, name: str, briefly: bool) -> str | None:
        """Returns why there will be no other."""
        method, entry = self._methods[name], self._entries[name]
        last = entry.results[-1] if entry.results else None
        if not last and name in ("sft", "dpo", "grpo") and (best := self._best_of("references")):
            entry.built_on = best if best.scores.lead(self._untrained or best.scores) > 0 else None
        if isinstance(count := self._rows_for(name), str):
            return count
        earlier, number, seen = last or entry.built_on, len(entry.seconds) + 1, last.rows if last else 0
        start = earlier.made.candidate.policy if earlier and earlier.made.candidate else method.baseline(self._base)
        tasks = [*self._rows[seen % len(self._rows) :], *self._rows][:count]

        def learn() -> Round:
            if number == 1:
                method.prepare(start, check=self._check)
            return method.run_round(
                number, start, *hold_back(tasks, method.held_back_share), seed_of(number, self._seed)
            )

        made, seconds = self._learn(name, number, start, tasks, learn, self._reserve())
        entry.seconds.append(seconds)
        if made.candidate is None:
            return (made.why_not or "nothing was learned").rstrip(".")
        if (policy := self._under(self._constraint, made)).examples and self._best_of("head"):
            self._tune_head_first(policy, name)
        bar = self._bar()
        scores = self._held_back.measure(policy, name, bar, self._reserve(), briefly=briefly)
        if briefly and policy.examples and not scores.is_telling:
            entry.seconds.pop()
            return None
        contends = scores.is_telling and not scores.is_behind(bar)
        entry.results.append(_Result(name, number, start, made, policy, seen + count, scores, contends))
        if not scores.is_telling:
            return _NO_TIME
        self._context.progress.note(
            f"{name}, round {number}: {percent(scores.mean)} of {len(scores.values)} held back."
        )
        return None

    def _tune_head_first(self, rival: Policy, name: str) -> None:
        """Measuring examples that are close behind can take a whole race, and a tuned head may settle it sooner."""
        first = self._held_back.measure(rival, name, bar := self._bar(), self._reserve(), FEWEST_TASKS)
        if not first.is_behind(bar):
            self.advance("head")

    def _rows_for(self, name: str) -> int | str:
        """How many its next round gets, or why it gets none."""
        method, entry, bar = self._methods[name], self._entries[name], self._bar()
        target, last = bar.mean if bar else 0, entry.results[-1] if entry.results else None
        if not method.trial and len(entry.seconds) == method.rounds:
            return ""
        if (last or method.trial) and target > 1 - _LEVEL:
            return "" if last and last.contends else "the leader left nothing to gain"
        if (left := self._clock.seconds - self._clock.spent - self._reserve()) <= 0:
            return _NO_TIME
        if not method.trial:  # a tuned encoder may halve the errors
            return self._why_outrun(name) if last and (1 + last.scores.mean) / 2 < target else len(self._rows)

        origin = entry.built_on.scores if entry.built_on else self._untrained
        samples = name != "references" and origin is not None and origin.rate
        if last is None:
            hopeless = samples and not samples.value and method.trains_weights and "references" in self._methods
            return "the model passes nothing to learn from" if hopeless else next_rows(method.trial, 0, len(self._rows))
        curve = [Point(one.rows, one.scores.rate) for one in entry.results if one.scores.rate]
        pace = entry.seconds[-1] / (last.rows - (curve[-2].rows if len(curve) > 1 else 0))
        affordable = (left / _TIME_TO_SPARE - (last.scores.pace or 0) * len(self._held_back.tasks)) / pace
        wanted = next_rows(method.trial, last.rows, len(self._rows))
        if affordable < min(wanted, max(_FEWEST_ROWS, last.rows / 10)):
            return _NO_TIME
        # What the model knew counts as half a trial's worth.
        curve = [Point(curve[0].rows // 2, samples), *curve] if samples and curve[0].rows > 1 else curve
        if not can_reach(target, curve, len(self._rows), affordable):
            return self._why_outrun(name)
        return min(wanted, math.ceil(affordable))

    def _why_outrun(self, name: str) -> str:
        if (leader := self._leader()) is None or self._bar() is not leader.scores:
            return "it could not catch the untrained model"
        return "it had levelled off" if leader.name == name else "it could not catch the leader"

    def _learn(
        self, name: str, number: int, start: Policy, tasks: Sequence[Task], work: Callable[[], Round], reserve: float
    ) -> tuple[Round, float]:
        context = self._context

        def holds(made: Round) -> bool:
            folders = context.provider.stored_folders(made.candidate.policy) if made.candidate else ()
            return not made.collection.errors and all(folder.is_dir() for folder in folders)

        asked = (start, context.provider.request_options(start), task_set(tasks), context.collector.grader)
        key = (name, self._methods[name].identity, number, self._seed, asked, self._given_by_people)
        return self._clock.run(key, Round, work, reserve, holds)

    @cached_property
    def _given_by_people(self) -> object:
        """Solutions, logs and rejected pairs, which a round may learn from besides its tasks."""
        store = self._context.store
        runs = (
            run for run in store.runs.all() if run.kind in (IMPORT, BLITZ) or run.settings.get("source") == "person"
        )
        return [(run.id, run.ended) for run in runs], sorted(store.pairs.rejected())

    def _under(self, constraint: str | None, made: Round) -> Policy:
        assert made.candidate
        policy = made.candidate.policy
        if constraint and not policy.head:
            self._context.store.policies.add(policy := replace(policy, constraint=constraint), made.candidate.training)
        return policy

    @property
    def _constraint(self) -> str | None:
        """Other methods are measured under it, unless it does the untrained model harm."""
        own = self._best_of("constrained")
        helps = own and own.scores.is_telling and own.scores.lead(self._untrained or own.scores) >= 0
        return own.policy.constraint if own and helps else None

    def _measure_untrained(self, most: int, briefly: bool = False) -> None:
        rival = leader.scores if (leader := self._leader()) else None
        self._untrained = self._untrained or Scores(self._held_back.tasks)  # so that it fails only once
        scores = self._held_back.measure(self._base, "untrained", rival, self._reserve(), most, briefly)
        self._untrained = max(scores, self._untrained, key=lambda one: len(one.values))

    def _best_of(self, name: str) -> _Result | None:
        """Of its rounds that are level, the last, which has learned the most."""
        results = self._entries[name].results if name in self._entries else []
        rated = [one for one in results if one.contends] or [one for one in results if one.scores.rate]
        return next(reversed(_level_with_the_best(rated)), None)

    def _leader(self) -> _Result | None:
        """Of methods that are level, the cheapest to run, and then the cheapest to learn."""
        bests = [best for name in self._entries if (best := self._best_of(name)) and best.contends]
        level = _level_with_the_best(bests)
        return min(
            level, key=lambda one: (not one.policy.head, bool(one.policy.examples), one.name == "skill"), default=None
        )

    def _bar(self) -> Scores | None:
        untrained = self._untrained if self._untrained and self._untrained.is_telling else None
        leader = self._leader()
        return leader.scores if leader and leader.scores.lead(untrained or leader.scores) >= 0 else untrained

    def _reserve(self) -> float:
        """The seconds that the leader will need at the end. Unless it is a head, the trial of references goes first."""
        if self._handled or (leader := self._leader()) is None:
            return 0
        trial = self._entries.get("references")
        if trial and not trial.results and trial.ended is None and not leader.policy.head:
            return 0
        measuring, method = (leader.scores.pace or 0) * len(self._held_back.tasks), self._methods[leader.name]
        needed = measuring if leader.policy.constraint and leader.name != "constrained" else 0
        if isinstance(method, Fitted) and method.has_curve:
            needed += 2 * (self._entries[leader.name].seconds[0] + measuring)
        return min(needed, _MOST_RESERVED * self._clock.seconds)

    def _no_better(self, leader: _Result) -> str | None:
        rivals = {"the untrained model": self._untrained, "the commonest answer": self._floor}
        for rival, scores in rivals.items():
            if scores and scores.is_telling and leader.scores.lead(scores) <= 0:
                return (
                    f"No method did better than {rival} on held-back train, so dev was not used. "
                    "Add train tasks, give more --minutes, or start from a stronger model."
                )
        return None

    @cached_property
    def _floor(self) -> Scores | None:
        tasks, context = self._held_back.tasks, self._context
        found = floors(context.environment, self._rows, tasks, context.config.gate.metric)
        return max((Scores(tasks, floor.scores) for floor in found), key=lambda one: one.mean, default=None)

    def _without_constraint(self, leader: _Result) -> _Result:
        """If it does as well so, since any engine can then run it."""
        if leader.name != "constrained" and leader.policy.constraint:
            with suppress(EtudeError):
                free = self._under(None, leader.made)
                scores = self._held_back.measure(free, f"{leader.name}, unconstrained", leader.scores, 0)
                if len(scores.values) >= len(leader.scores.values) and scores.lead(leader.scores) > -_LEVEL:
                    return replace(leader, policy=free, scores=scores)
        return leader

    def _refitted(self, winner: _Result) -> Policy:
        """On all of train, and so is its constraint. Time was kept for this, and it is done even if that fell short."""

        def refit(result: _Result) -> Round:
            if not isinstance(method := self._methods[result.name], Fitted):
                return result.made
            work = partial(method.refit, result.number, result.start, self._rows, further := self._held_back.tasks)
            made, _ = self._learn(result.name, result.number, result.start, [*self._rows, *further], work, -math.inf)
            return made if made.candidate else result.made

        constrained = self._best_of("constrained") if winner.policy.constraint else None
        constraint = self._under(None, refit(constrained)).constraint if constrained else None
        return self._under(constraint, refit(winner))

    def _curve(self, winner: _Result) -> list[Point]:
        method, results = self._methods[winner.name], self._entries[winner.name].results
        curve = [Point(one.rows, one.scores.rate) for one in results if one.scores.rate and one.rows <= len(self._rows)]
        with suppress(EtudeError):
            for count in (len(self._rows) // 2, len(self._rows) // 4):
                if isinstance(method, Fitted) and method.has_curve and count >= _FEWEST_ROWS:
                    fit = partial(method.refit, 1, self._base, self._rows[:count], ())
                    if (made := self._learn(winner.name, 1, self._base, self._rows[:count], fit, 0)[0]).candidate:
                        policy = self._under(results[0].policy.constraint, made)
                        scores = self._held_back.measure(policy, f"{winner.name} on {count} rows", None, 0)
                        curve[:0] = [Point(count, scores.rate)] if scores.is_telling and scores.rate else []
        return curve if len(curve) > 1 else []

    def _standings(self, skipped: Mapping[str, str], winner: _Result | None) -> Standings:
        ladder, untried = [_rung("commonest", self._floor)] if self._floor else [], dict(skipped)
        for name, entry in self._entries.items():
            rung = Rung(name, None, sum(entry.seconds), note=entry.ended or "")
            if best := winner if winner and winner.name == name else self._best_of(name):
                combined = ["references"] * bool(entry.built_on)
                combined += ["constrained"] * bool(best.policy.constraint and name != "constrained")
                measured = _rung(name, best.scores)
                rung = replace(measured, seconds=rung.seconds, note=rung.note, policy=best.policy.id, combined=combined)
                if self._handled and (best is winner or len(best.scores.values) == len(self._held_back.tasks)):
                    rung = replace(rung, handled=self._handled(best.policy))
            if entry.seconds or entry.error:
                ladder.append(rung)
            else:
                untried[name] = rung.note
        untrained = self._untrained if self._untrained and self._untrained.values else None
        constrained = self._best_of("constrained")
        return Standings(
            method=winner.name if winner else None,
            ladder=ladder,
            untrained=replace(_rung("untrained", untrained), policy=self._base.id) if untrained else None,
            skipped=untried,
            form=constrained.scores.lead(untrained) if constrained and untrained else None,
        )


def _level_with_the_best(results: Sequence[_Result]) -> list[_Result]:
    """Each is held against the one that was measured on most tasks, on the tasks that they share."""
    fullest = max((one.scores for one in results), key=lambda scores: len(scores.values), default=Scores(()))
    leads = [one.scores.lead(fullest) for one in results]
    return [one for one, lead in zip(results, leads, strict=True) if lead > max(leads) - _LEVEL]


def _rung(name: str, scores: Scores) -> Rung:
    rate, (seconds, cost) = scores.rate, (None if one is None else 1000 * one for one in (scores.pace, scores.cost))
    rung = Rung(name, None, 0, seconds_per_1000=seconds, cost_per_1000=cost)
    return replace(rung, rate=rate.value, n=rate.n, errors=rate.left_out) if rate else rung
