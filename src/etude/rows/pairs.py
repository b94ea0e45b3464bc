"""Pairs for preference training: two attempts on one byte-identical prompt, one of them better."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain, cycle, islice

from etude.core.attempts import Attempt
from etude.core.hashing import digest
from etude.core.pairs import Pair
from etude.core.scores import Score
from etude.rows.replies import by_task, flaky_texts, grouped, sort_replies
from etude.rows.targets import on_first_prompt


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


def holds(pair: Pair) -> bool:
    """Whether the verdicts of its two attempts make it a pair of its kind."""
    beaten = "pass" if pair.kind == "ranked" else "fail"
    return pair.rejected.graded and (pair.chosen.outcome, pair.rejected.outcome) == ("pass", beaten)


def find_again(pair: Pair, tries: Sequence[Attempt], scores: Mapping[str, Score]) -> Pair | None:
    """The pair of the same texts among other attempts on its task, if their verdicts still make it one."""
    sound, asked = _sound(tries, scores), pair.rejected.transcript

    def like(side: Attempt) -> Iterator[Attempt]:
        same = (side.policy, side.retry, side.transcript.written)
        return (one for one in sound if (one.policy, one.retry, one.transcript.written) == same)

    chosen = next((one for one in like(pair.chosen) if one.outcome == "pass"), None)
    for rejected in like(pair.rejected):
        if chosen and (rejected.transcript.prompt, rejected.transcript.tools) == (asked.prompt, asked.tools):
            found = replace(pair, chosen=chosen, rejected=rejected)
            if holds(found):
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
