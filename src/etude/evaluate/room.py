"""Room for the baseline to finish its replies, so that no candidate wins by being short.

A few of the replies that were cut off are tried under rising limits. If any of them ends, both policies get that limit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from etude.collect.collector import Collector
from etude.core.attempts import Attempt, is_stuck
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.sampling import Decoding
from etude.core.statistics import gain_p
from etude.core.tasks import Task, shuffled
from etude.evaluate.comparison import SideBySide, side_by_side
from etude.project.config import Metric
from etude.rollout.grading import REFUSED
from etude.rollout.settings import Plan
from etude.store.runs import PROBE

_PROBES = 12
_STUCK_ON_A_SERVER = 2
_LEAST_TOKENS = 128
_FAIR_TOKENS = 256
_MOST_TOKENS = 16_384
_BEYOND_DOUBT = 1e-4
_TELLING, _HARDLY_ANY = 50, 0.05
_MANY_CUT_OFF, _SAMPLE = 100, 64


def with_limit(plan: Plan, max_tokens: int | None) -> Plan:
    return replace(plan, decoding=replace(plan.decoding, max_tokens=max_tokens)) if max_tokens else plan


def sample_with_room(
    collector: Collector,
    before: Policy,
    after: Policy,
    tasks: Sequence[Task],
    plan: Plan,
    tags: Mapping[str, object],
    alpha: float = _BEYOND_DOUBT,
) -> tuple[SideBySide, int | None]:
    """With the token limit of both sides, if that had to be more than the plan's. `alpha` is the level of the test."""
    sides, room = side_by_side(collector, before, after, tasks, plan, tags), None
    search = _Search(collector, before, plan, tags if collector.provider.is_served(before) else {}, alpha)
    first = sides
    while not before.command and (more := search.more_room(sides, room or plan.decoding.max_tokens)):
        room = more
        collector.progress.note(f"The baseline needs up to {room} tokens to finish, so both sides get that many.")
        sides = side_by_side(collector, before, after, tasks, with_limit(plan, room), tags, earlier=sides)
        if not collector.provider.is_served(before) and _in_vain(first, sides):
            break
    return sides, room


@dataclass(frozen=True)
class _Search:
    collector: Collector
    baseline: Policy
    plan: Plan
    tags: Mapping[str, object]
    alpha: float
    _probed: set[str] = field(default_factory=set, init=False)

    def more_room(self, sides: SideBySide, limit: int) -> int | None:
        """The highest limit that a probe needed in order to end. None if none did."""
        cut = {mark.id: task for task, mark, _ in sides.rows if mark.cause == "cut_off" and task.id not in self._probed}
        tried = (self.collector.store.attempts.get(one) for one in sorted(cut, key=lambda one: digest(cut[one].id)))
        going: Iterable[Attempt] = (one for one in tried if self._may_end(one, limit))
        probes = [replace(cut[one.id], split=None) for one in islice(going, _PROBES)]
        self._probed.update(task.id for task in probes)
        if probes and not self.collector.provider.is_served(self.baseline) and _wins_anyway(sides, self.alpha):
            return _FAIR_TOKENS if limit < _FAIR_TOKENS else None  # long replies are slow in process

        if probes and len(cut) >= _MANY_CUT_OFF and self._is_hopeless(sides, list(cut.values()), limit):
            return None

        needed, refused, most = None, None, most_tokens(self.plan.decoding)
        while probes and (higher := next_limit(limit, refused, most)):
            made = self._probe(probes, higher)
            if all(map(_refused, made)):
                refused = higher
                continue
            limit = higher
            if any(one.transcript.finish in ("stop", "turns") for one in made):
                needed = limit
            going = [one for one in made if self._may_end(one, limit)]
            stuck = [one for one in going if is_stuck(one.transcript)][_STUCK_ON_A_SERVER:]
            probes = [task for task in probes if any(one.task_id == task.id and one not in stuck for one in going)]
        return needed

    def _is_hopeless(self, sides: SideBySide, cut: Sequence[Task], limit: int) -> bool:
        """Whether a sample of the cut-off replies shows that room for all would change neither the rate nor the win."""
        from scipy.special import betaincinv

        if self.collector.provider.is_served(self.baseline) or not _wins_anyway(sides, _BEYOND_DOUBT, _HARDLY_ANY):
            return False
        sample = [replace(task, split=None) for task in shuffled(cut)[:_SAMPLE]]
        made = self._probe(sample, higher := max(2 * limit, _FAIR_TOKENS))
        right = sum(one.outcome != "fail" for one in made)
        open_ended = sum(self._may_end(one, higher) for one in made if one.outcome == "fail")
        if right >= _HARDLY_ANY * len(made) or 2 * open_ended > len(made):
            return False
        at_most = float(betaincinv(right + open_ended + 1, len(made) - right - open_ended, 1 - _BEYOND_DOUBT))
        if not _wins_anyway(sides, min(self.alpha, _BEYOND_DOUBT), at_most):
            return False
        self.collector.progress.note(f"{right} of those were right, so the others are not given more room.")
        return True

    def _probe(self, tasks: Sequence[Task], limit: int) -> list[Attempt]:
        quiet, plan = replace(self.collector, progress=Progress()), with_limit(self.plan, limit)

        def collect(only: Sequence[Task]) -> list[Attempt]:
            run = quiet.collect(PROBE, self.baseline, tasks, plan, PROBE, only, tags=self.tags).run
            return list(quiet.store.attempts.of_run(run))

        settled = {one.task_id for one in collect([]) if one.outcome != "error" or _refused(one)}
        if owed := [task for task in tasks if task.id not in settled]:
            self.collector.progress.note(f"Trying {len(owed)} of the baseline's cut-off replies with {limit} tokens.")
        made = collect(owed)
        if all(one.transcript.finish == "error" for one in made) and not all(map(_refused, made)):
            reason = next(one.verdict.feedback for one in made if one.verdict and not _refused(one))
            raise EtudeError(
                f"the baseline's replies were cut off, and asking again with {limit} tokens failed: {reason}. "
                "The same command goes on from here"
            )
        return made

    def _may_end(self, attempt: Attempt, limit: int) -> bool:
        """In process, a reply that is stuck, or that the model's window ended, will not. A server may do otherwise."""
        said = attempt.transcript
        if said.finish not in ("length", "error") or _refused(attempt):
            return False
        if self.collector.provider.is_served(self.baseline):
            return True
        return (said.completion_tokens or limit) >= limit and not is_stuck(said)


def _in_vain(first: SideBySide, now: SideBySide) -> bool:
    """Whether many of the baseline's replies have ended with more room, and hardly any was right."""
    rows = zip(first.rows, now.rows, strict=True)
    ended = [late for (_, early, _), (_, late, _) in rows if early.cause == "cut_off" != late.cause]
    graded = [mark.outcome == "pass" for mark in ended if mark.outcome != "error"]
    return len(graded) >= _TELLING and sum(graded) < _HARDLY_ANY * len(graded)


def _wins_anyway(sides: SideBySide, alpha: float, share: float = 1) -> bool:
    """Even if that share of the baseline's replies that were cut off had ended well."""

    def p_value(metric: Metric) -> float:
        rows = zip(sides.rows, sides.paired(metric), strict=True)
        pairs = (replace(pair, before=share) if one.cause == "cut_off" else pair for (_, one, _), pair in rows)
        return gain_p((pair.group, pair.least_gain) for pair in pairs)

    return max(p_value("pass"), p_value("score")) <= alpha


def most_tokens(decoding: Decoding) -> int:
    return max(_MOST_TOKENS, 4 * decoding.max_tokens)


def next_limit(taken: int, refused: int | None, most: int) -> int | None:
    """Twice the last. Once a server has refused one, as too much for its window, it closes in on that window."""
    if refused:
        return (taken + refused) // 2 if refused - taken > max(1, refused // 16) else None
    return min(max(2 * taken, _LEAST_TOKENS), most) if taken < most else None


def _refused(attempt: Attempt) -> bool:
    return attempt.outcome == "error" and attempt.verdict is not None and REFUSED in attempt.verdict.details
