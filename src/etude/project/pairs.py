"""Extracting and reviewing pairs. One task's attempts are in memory at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeVar

from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.pairs import PAIR_KINDS, PAIR_STATUSES, Pair, PairKind, PairStatus
from etude.project.parts import Parts
from etude.project.trainable import Trainable
from etude.rows.pairs import find_again, find_pairs, holds
from etude.rows.replies import flaky_texts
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


def extract(parts: Parts, run_ids: Sequence[str], per_task: int, retries: bool, across_policies: bool) -> Extracted:
    if per_task < 1:
        raise InputError("the cap on pairs for a task must be at least 1")
    store, trainable, result = parts.store, Trainable(parts), Extracted()
    named = [store.runs.find(run).id for run in run_ids]
    regraded = renew(parts, trainable)
    runs = [run.id for run in store.runs.all() if run.id not in regraded]
    wanted = {regraded.get(run, run) for run in named} or set(runs)
    grader = parts.grader if parts.has_tasks else None
    outdated = set(_outdated(parts))
    task_ids = store.attempts.task_ids(wanted)
    with parts.progress.bar("pairs", len(task_ids)) as advance:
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


def renew(parts: Parts, trainable: Trainable) -> dict[str, str]:
    """Move each pair of an earlier grader or reference, with its review, to today's attempts if it still holds there.

    Collections are graded again for that. Returns the run that now stands for each of those.
    """
    if not parts.has_tasks:
        return {}
    store, collector, train = parts.store, parts.collector, parts.split("train", required=False)
    stale = [run for run in store.runs.all() if run.kind == "collect" and run.settings["grader"] != collector.grader]
    regraded = {run.id: todays.id for run in stale if (todays := collector.graded_as_now(run, train))}
    runs = [run.id for run in store.runs.all() if run.settings.get("grader") == collector.grader]

    @lru_cache(maxsize=8)
    def tries(task_id: str) -> list[Attempt]:
        return [one for one in store.attempts.of_task(task_id, runs) if not trainable.why_not(one)]

    for pair in map(store.pairs.find, _outdated(parts)):
        for todays_tries in map(tries, sorted(store.reuses.task_ids([pair.chosen.id]))):
            if found := find_again(pair, todays_tries, store.scores.newest(one.id for one in todays_tries)):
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
    return "with feedback that has changed" if pair.chosen.origin == "served" and not holds(pair) else None


def review(store: Store, prefixes: Sequence[str], status: str) -> list[Pair]:
    """All of them, or none if one is not found."""
    [decided] = _among(PAIR_STATUSES, [status], "status")
    with store.transaction():
        pairs = [store.pairs.find(prefix) for prefix in prefixes]
        for pair in pairs:
            store.pairs.set_status(pair.id, decided)
    return [replace(pair, status=decided) for pair in pairs]


def _outdated(parts: Parts) -> list[str]:
    if not parts.has_tasks:
        return []
    return parts.store.pairs.outdated(parts.grader, [task.digest for task in parts.split("train", required=False)])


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
