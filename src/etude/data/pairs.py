"""Finding, storing and reviewing pairs: two attempts on one byte-identical prompt, one of them better."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, cycle, islice
from typing import TypeVar

from etude.collect.collector import note_uneven
from etude.collect.solutions import on_first_prompt
from etude.core.attempts import PAIR_KINDS, PAIR_STATUSES, Attempt, Pair, PairKind, PairStatus, Score
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.data.targets import by_task, flaky_texts, grouped, sort_replies
from etude.data.trainable import Trainable
from etude.project.context import ProjectContext
from etude.store.store import Store

T = TypeVar("T", bound=str)


@dataclass(slots=True)
class Extracted:
    created: int = 0
    existing: int = 0
    kinds: dict[PairKind, int] = field(default_factory=lambda: dict.fromkeys(PAIR_KINDS, 0))
    """Of those created."""
    over_cap: int = 0
    flaky: list[str] = field(default_factory=list)
    """Tasks on which one text both passed and failed. That text is in no pair."""
    left_out: dict[str, int] = field(default_factory=Counter)
    """Attempts, by reason."""


@dataclass(frozen=True, slots=True)
class PairFilter:
    statuses: Sequence[PairStatus]
    kinds: Sequence[PairKind]
    runs: Sequence[str]

    @classmethod
    def of(cls, store: Store, statuses: Sequence[str], kinds: Sequence[str], runs: Sequence[str]) -> "PairFilter":
        """What is empty does not filter."""
        found = [store.runs.find(run).id for run in runs]
        return cls(_among(PAIR_STATUSES, statuses, "status"), _among(PAIR_KINDS, kinds, "kind"), found)

    def pairs(self, store: Store) -> Iterator[Pair]:
        return store.pairs.matching(self.statuses, self.kinds, self.runs)


def extract(
    context: ProjectContext, run_ids: Sequence[str], per_task: int, retries: bool, across_policies: bool
) -> Extracted:
    """One task's attempts are in memory at a time."""
    if per_task < 1:
        raise InputError("the cap on pairs for a task must be at least 1")
    store, trainable, result = context.store, Trainable(context), Extracted()
    named = [store.runs.find(run).id for run in run_ids]
    regraded = renew(context, trainable)
    runs = [run.id for run in store.runs.all() if run.id not in regraded]
    wanted = {regraded.get(run, run) for run in named} or set(runs)
    grader = context.grader if context.has_tasks else None
    note_uneven(store, sorted(wanted), context.progress)
    outdated = set(_outdated(context))
    task_ids = store.attempts.task_ids(wanted)
    with context.progress.bar("pairs", len(task_ids)) as advance:
        for task_id in task_ids:
            # All runs are read even where some are named, so that naming them changes no pair but only picks some.
            versions = defaultdict(list)
            for attempt in store.attempts.of_task(task_id, runs):
                if not (reason := trainable.why_not(attempt)):
                    versions[attempt.task_digest].append(attempt)
                elif attempt.run in wanted:
                    result.left_out[reason] += 1
            for tries in versions.values():
                scores = store.scores.newest(attempt.id for attempt in tries)
                found = list(find_pairs(tries, scores, within=wanted, retries=retries, across_policies=across_policies))
                for pair in (pair for pair in found if pair.id in outdated):  # it was a pair of another kind
                    store.pairs.move(pair)
                _keep(store, task_id, grader, found, per_task, result)
            if any(map(flaky_texts, versions.values())):
                result.flaky.append(task_id)
            advance()
    return result


def renew(context: ProjectContext, trainable: Trainable) -> dict[str, str]:
    """Move each pair of an earlier grader or reference, with its review, to today's attempts if it still holds there.

    Collections are graded again for that. Returns the run that now stands for each of those.
    """
    if not context.has_tasks:
        return {}
    store, collector, train = context.store, context.collector, context.split("train", required=False)
    stale = [run for run in store.runs.all() if run.kind == "collect" and run.settings["grader"] != collector.grader]
    regraded = {run.id: todays.id for run in stale if (todays := collector.graded_as_now(run, train))}
    runs = [run.id for run in store.runs.all() if run.settings.get("grader") == collector.grader]

    @lru_cache(maxsize=8)
    def tries(task_id: str) -> list[Attempt]:
        return [one for one in store.attempts.of_task(task_id, runs) if not trainable.why_not(one)]

    for pair in map(store.pairs.find, _outdated(context)):
        for todays_tries in map(tries, sorted(store.reuses.task_ids([pair.chosen.id]))):
            if found := _find_again(pair, todays_tries, store.scores.newest(one.id for one in todays_tries)):
                store.pairs.move(found)
                break
    return regraded


def why_not_exported(store: Store, trainable: Trainable, pair: Pair) -> str | None:
    """A pair may have become unfit since it was extracted."""
    if reason := trainable.why_not(pair.chosen):
        return reason
    scores = store.scores.newest([pair.rejected.id]).values()
    if pair.rejected.outcome == "error" or pair.rejected.crashed or any(score.environment_fault for score in scores):
        return "with a failure that the environment caused"
    return "with feedback that has changed" if pair.chosen.origin == "served" and not _holds(pair) else None


def review(store: Store, prefixes: Sequence[str], status: str) -> list[Pair]:
    """All of them, or none if one is not found."""
    [decided] = _among(PAIR_STATUSES, [status], "status")
    with store.transaction():
        pairs = [store.pairs.find(prefix) for prefix in prefixes]
        for pair in pairs:
            store.pairs.set_status(pair.id, decided)
    return [replace(pair, status=decided) for pair in pairs]


def make_pairs(
    attempts: Iterable[Attempt], scores: Mapping[str, Score], rejected: Set[str], per_task: int
) -> list[Pair]:
    """At most `per_task` of each kind for a task, without those whose id is in `rejected`."""
    pairs = []
    for tries in by_task(attempts):
        taken: Counter[str] = Counter()
        for pair in find_pairs(tries, scores):
            if pair.id not in rejected and taken[pair.kind] < per_task:
                taken[pair.kind] += 1
                pairs.append(pair)
    return pairs


def find_pairs(
    tries: Sequence[Attempt],
    scores: Mapping[str, Score],
    *,
    within: Set[str] | None = None,
    retries: bool = False,
    across_policies: bool = False,
) -> Iterator[Pair]:
    """The distinct pairs among one task's attempts. Their number is linear in the attempts.

    Each run's own pairs come before those between runs, so keeping `within` some runs only picks among the pairs.
    """
    sound = _sound(tries, scores)

    def prompt(attempt: Attempt) -> str:
        return digest(None if across_policies else attempt.policy, attempt.transcript.prompt, attempt.transcript.tools)

    prompts = grouped(sound, prompt)
    runs = [run for alike in prompts for run in grouped(alike, lambda attempt: attempt.run)]
    found = chain(
        *map(_by_verdict, runs if len(runs) == len(prompts) else [*runs, *prompts]),
        *(_by_rank(alike, scores) for alike in prompts),
        _by_retry(sound) if retries else (),
    )
    seen = set()
    for pair in found:
        if (within is None or {pair.chosen.run, pair.rejected.run} <= within) and pair.id not in seen:
            seen.add(pair.id)
            yield pair


def _holds(pair: Pair) -> bool:
    """Whether the verdicts of its two attempts make it a pair of its kind."""
    beaten = "pass" if pair.kind == "ranked" else "fail"
    return pair.rejected.graded and (pair.chosen.outcome, pair.rejected.outcome) == ("pass", beaten)


def _find_again(pair: Pair, tries: Sequence[Attempt], scores: Mapping[str, Score]) -> Pair | None:
    """The pair of the same texts among other attempts on its task, if their verdicts still make it one."""
    sound, asked = _sound(tries, scores), pair.rejected.transcript

    def like(side: Attempt) -> Iterator[Attempt]:
        same = (side.policy, side.retry, side.transcript.written)
        return (one for one in sound if (one.policy, one.retry, one.transcript.written) == same)

    chosen = next((one for one in like(pair.chosen) if one.outcome == "pass"), None)
    for rejected in like(pair.rejected):
        if chosen and (rejected.transcript.prompt, rejected.transcript.tools) == (asked.prompt, asked.tools):
            found = replace(pair, chosen=chosen, rejected=rejected)
            if _holds(found):
                return found
    return None


def _sound(tries: Sequence[Attempt], scores: Mapping[str, Score]) -> list[Attempt]:
    """Without errors, crashes, repairs, failures that were not the model's, and texts that both passed and failed."""
    graded = [
        attempt
        for attempt in tries
        if attempt.graded
        and attempt.origin != "repair"
        and not (attempt.id in scores and scores[attempt.id].environment_fault)
    ]
    flaky = flaky_texts(graded)
    return sorted((one for one in graded if one.transcript.written not in flaky), key=lambda one: one.retry)


def _by_verdict(alike: Sequence[Attempt]) -> Iterator[Pair]:
    """Every reply is used, and the shorter list goes round again: linear in the replies, not their product."""
    replies = sort_replies(alike)
    return islice(map(Pair, cycle(replies.passes), cycle(replies.fails)), max(len(replies.passes), len(replies.fails)))


def _by_rank(alike: Sequence[Attempt], scores: Mapping[str, Score]) -> Iterator[Pair]:
    """The best pass of a judging against each that it beat, the worst first."""
    ranks = {one.id: rank for one in alike if one.id in scores and (rank := scores[one.id].rank) is not None}
    ranked = [one for one in alike if one.outcome == "pass" and one.id in ranks]
    for judged in grouped(ranked, lambda attempt: scores[attempt.id].judging):
        best, *others = sorted(judged, key=lambda attempt: ranks[attempt.id])
        for other in reversed(others):
            if ranks[other.id] > ranks[best.id] and other.transcript.written != best.transcript.written:
                yield Pair(best, other, "ranked")


def _by_retry(tries: Sequence[Attempt]) -> Iterator[Pair]:
    for first, *later in grouped(tries, lambda attempt: (attempt.run, attempt.chain)):
        passed = later and later[-1].outcome == "pass"
        if passed and first.retry == 0 and first.transcript.written != later[-1].transcript.written:
            yield Pair(on_first_prompt(later[-1], [first]), first, "retry")


def _outdated(context: ProjectContext) -> list[str]:
    if not context.has_tasks:
        return []
    return context.store.pairs.outdated(
        context.grader, [task.digest for task in context.split("train", required=False)]
    )


def _keep(
    store: Store, task_id: str, grader: str | None, pairs: Sequence[Pair], per_task: int, result: Extracted
) -> None:
    """Rejected pairs count towards the cap, or extracting again would replace each with a near copy."""
    with store.transaction():
        held = store.pairs.of_task(task_id, grader)
        for pair in pairs:
            key = (pair.chosen.task_digest, pair.chosen.policy, pair.kind)
            if store.pairs.has(pair.id):
                result.existing += 1
            elif held[key] >= per_task:
                result.over_cap += 1
            else:
                store.pairs.add(pair)
                held[key] += 1
                result.created += 1
                result.kinds[pair.kind] += 1


def _among(known: Sequence[T], given: Sequence[str], what: str) -> list[T]:
    names = {name.strip().lower() for name in given}
    if unknown := sorted(names - {*known, "all"}):
        raise InputError(f"a pair's {what} is one of {', '.join(known)}, not {unknown[0]!r}")
    return [name for name in known if not names or names & {name, "all"}]
