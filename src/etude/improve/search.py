"""How `improve` comes to its one candidate: by the rounds of one method, or by a race.

Rounds are chosen among on train, since gains that are each too small to prove can add up to one that is not.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.tasks import Task, hold_back
from etude.core.words import percent
from etude.improve.ladder import Standings
from etude.methods.method import Method, Round, held_back_rate
from etude.models.spending import Step
from etude.project.context import ProjectContext

_FEW_SOLVED = 0.2
_NEARLY_ALL = 0.95
_MANY_CUT_OFF = 0.25


@dataclass(frozen=True, slots=True)
class Found:
    candidate: Policy | None
    rounds: list[Round]
    """Those of the method that made it."""
    standings: Standings
    advice: list[str] = field(default_factory=list)
    """In case it is not promoted."""


class Search(Protocol):
    """It is given train alone. `baseline` and `prepare` are as a method's."""

    @property
    def identity(self) -> Mapping[str, object]: ...

    @property
    def names(self) -> list[str]: ...

    @property
    def trains_weights(self) -> bool: ...

    def baseline(self, current: Policy) -> Policy: ...

    def prepare(self, start: Policy, *, check: bool) -> None: ...

    def estimate(self, start: Policy, train: Sequence[Task], seed: int) -> Iterable[Step]: ...

    def run(self, start: Policy, train: Sequence[Task], seed: int) -> Found: ...


@dataclass(frozen=True, slots=True)
class OneMethod:
    """Each round builds on the last candidate, and the best on held-back train is gated."""

    context: ProjectContext
    name: str
    method: Method

    @property
    def identity(self) -> Mapping[str, object]:
        return self.method.identity

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def trains_weights(self) -> bool:
        return self.method.trains_weights

    def baseline(self, current: Policy) -> Policy:
        return self.method.baseline(current)

    def prepare(self, start: Policy, *, check: bool) -> None:
        self.method.prepare(start, check=check)

    def estimate(self, start: Policy, train: Sequence[Task], seed: int) -> Iterator[Step]:
        """If each round gives a candidate."""
        tasks, held_back = hold_back(train, self.method.held_back_share)
        for number in range(1, self.method.rounds + 1):
            policy = start if number == 1 else self.method.baseline(start)
            yield from self.method.estimate(number, policy, tasks, held_back, seed_of(number, seed))

    def run(self, start: Policy, train: Sequence[Task], seed: int) -> Found:
        rounds, policy, (tasks, held_back) = [], start, hold_back(train, self.method.held_back_share)
        for number in range(1, self.method.rounds + 1):
            made = self.method.run_round(number, policy, tasks, held_back, seed_of(number, seed))
            if made.candidate and held_back and made.held_back is None:
                made = replace(made, held_back=held_back_rate(self.context, made.candidate.policy, held_back))
            rounds.append(made)
            if made.candidate:
                policy = made.candidate.policy
            elif self.method.stops_without_candidate:
                break
        return Found(_best(rounds), rounds, Standings(method=self.name), list(_about_attempts(rounds[0])))


def seed_of(number: int, seed: int) -> int:
    """The first round takes the seed as it is, so that it finds what `etude collect` has already made."""
    return seed if number == 1 else derive_seed(seed, number)


def _best(rounds: Sequence[Round]) -> Policy | None:
    """By the held-back rate. A tie goes to the later round, which has learned from more."""
    rated = [(one.held_back.value if one.held_back else 0, one.candidate) for one in rounds if one.candidate]
    return max(reversed(rated), key=lambda pair: pair[0])[1].policy if rated else None


def _about_attempts(first: Round) -> Iterator[str]:
    collection = first.collection
    graded = collection.passed + collection.failed
    if first.why_not:
        yield first.why_not
    if not collection.attempts:  # the method samples nothing
        return
    if (cut_off := collection.causes.get("cut_off", 0)) >= _MANY_CUT_OFF * graded:
        yield (
            f"Replies were cut off: {cut_off} of {graded}. "
            "Raise [collect] max_tokens, or ask for shorter replies in [tasks] system."
        )
    if first.solved + first.repaired < _FEW_SOLVED * collection.tasks:
        yield (
            f"Too few passes: {first.solved} of {collection.tasks} train tasks were ever solved. Read some failures "
            f"with `etude runs show {collection.run}`; then raise [collect] k or retries, say more exactly in "
            "[tasks] system what a reply should look like, or start from a stronger model. With SFT or a skill, "
            "--repair reference or --repair teacher learns from solutions to the tasks that stay unsolved."
        )
    if first.sampled and first.sampled.value >= _NEARLY_ALL:
        yield (
            f"{'All' if not collection.failed else 'Nearly all'} attempts pass already "
            f"({percent(first.sampled.value)}), so there is little to learn. "
            "Add harder tasks, or check that the grader is strict enough."
        )
