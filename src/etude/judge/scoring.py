"""Scoring attempts: rules first, then the model, and then ranks among the passes of each prompt.

Each attempt is scored alone, so that the order of attempts cannot sway the judge.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice, pairwise
from typing import Protocol

from etude.core.attempts import Attempt, Score
from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.hashing import digest, short_id
from etude.core.tasks import Task
from etude.judge import rules
from etude.judge.cases import Case, Opinion
from etude.judge.judge import Judge
from etude.models.spending import Forecast, Step, tokens_in

_RULES_BATCH = 256


class ScoreCache(Protocol):
    """Where scores are kept between commands: the store's `scores`."""

    def get(self, attempt: str, scorer: str, version: str) -> Score | None: ...

    def add(self, scores: Iterable[Score]) -> None: ...


@dataclass(slots=True)
class Scoring:
    scores: dict[str, Score] = field(default_factory=dict)
    """By attempt id."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why the judge failed, by attempt id. Such an attempt has no score, and if it passed, its prompt has no ranks."""
    cached: int = 0
    """Of the model's scores, how many were cached."""


def score_attempts(
    judge: Judge,
    attempts: Iterable[Attempt],
    tasks: Iterable[Task] = (),
    cache: ScoreCache | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Scoring:
    """`tasks` are read for their rubrics. Scores reach the cache a batch at a time, and ranks at the end.

    Raises EtudeError when the judge cannot be reached at all.
    """
    work = _Work(judge, {task.digest: task for task in tasks}, cache)
    passes: defaultdict[str, list[str]] = defaultdict(list)
    size, rest = _RULES_BATCH if judge.settings.kind == "rules" else judge.scorer.batch_size, iter(attempts)
    while batch := list(islice(rest, size)):
        work.score(batch)
        for attempt in batch:
            if attempt.outcome == "pass":
                asked = digest(attempt.task_digest, attempt.transcript.prompt, attempt.transcript.tools)
                passes[asked].append(attempt.id)
            advance()
    scores = work.result.scores
    for ids in passes.values():
        if all(one in scores for one in ids):
            scores |= {score.attempt: score for score in _ranked([scores[one] for one in ids], judge.settings.margin)}
    if cache:
        cache.add(scores.values())
    return work.result


def announce_scoring(
    forecast: Forecast,
    judge: Judge,
    attempts: Iterable[Attempt],
    tasks: Iterable[Task] = (),
    cache: ScoreCache | None = None,
) -> None:
    """Tell what `score_attempts` will ask of the model: what no rule scores and no cache holds, alike cases once."""
    if judge.settings.kind == "rules":
        return
    work = _Work(judge, {task.digest: task for task in tasks}, cache)
    cases = {case.key: tokens_in(case.messages) for case in map(work.without_model, attempts) if case}
    if owed := [tokens for key, tokens in cases.items() if not judge.knows(key)]:
        forecast.begin("judge", lambda: [Step("judge", len(owed), [judge.call(sum(owed) // len(owed))])])


def case_of(attempt: Attempt, rubric: str, task: Task | None) -> Case:
    try:
        return Case.of(attempt.transcript, rubric, task)
    except ValueError as error:
        raise InputError(f"{task.source if task else 'a task'}: {error}") from None


def rank(values: Mapping[str, float], margin: float) -> dict[str, int]:
    """1 is the best. A new rank starts at each gap of at least `margin` between neighbours.

    So any two that are closer than the margin tie, and any two of different rank are at least that far apart.
    """
    distinct = sorted(set(values.values()), reverse=True)
    steps = (round(above - below, 9) >= margin for above, below in pairwise(distinct))  # 0.9 - 0.8 is under 0.1
    ranks = dict(zip(distinct, accumulate(steps, initial=1), strict=False))
    return {key: ranks[value] for key, value in values.items()}


@dataclass(frozen=True, slots=True)
class _Work:
    judge: Judge
    tasks: dict[str, Task]
    cache: ScoreCache | None
    result: Scoring = field(default_factory=Scoring)

    def score(self, batch: Sequence[Attempt]) -> None:
        owed = [(attempt, case) for attempt in batch if (case := self.without_model(attempt))]
        outcomes, new = self.judge.opinions([case for _, case in owed]), []
        for (attempt, case), outcome in zip(owed, outcomes, strict=True):
            if isinstance(outcome, EtudeError):
                self.result.errors[attempt.id] = str(outcome)
            else:
                new.append(self._keep(attempt, *self._scorer(case), _blaming_fairly(outcome, attempt)))
        if self.cache and new:
            self.cache.add(new)
        for outcome in outcomes:
            if isinstance(outcome, EtudeError) and not isinstance(outcome, AttemptError):
                raise type(outcome)(f"the judge failed: {outcome}")

    def without_model(self, attempt: Attempt) -> Case | None:
        """Scores the attempt by a rule or from the cache, or else returns what the model must be asked."""
        if ruled := rules.apply_rules(attempt.transcript, attempt.verdict):
            self._keep(attempt, f"rule:{ruled[0]}", rules.VERSION, ruled[1])
            return None
        if self.judge.settings.kind == "rules":
            if attempt.verdict:
                self._keep(attempt, "rule:verdict", rules.VERSION, Opinion(float(attempt.outcome == "pass")))
            return None
        case = case_of(attempt, self.judge.settings.rubric, self.tasks.get(attempt.task_digest or ""))
        known = self.cache.get(attempt.id, *self._scorer(case)) if self.cache else None
        if known is None:
            return case
        self.judge.remember(
            case, Opinion(known.value, known.notes, known.tokens, known.shortened, known.environment_fault)
        )
        self.result.scores[attempt.id] = replace(known, rank=None, judging=None)
        self.result.cached += 1
        return None

    def _scorer(self, case: Case) -> tuple[str, str]:
        return self.judge.scorer.name, digest(self.judge.scorer.version, case.rubric)

    def _keep(self, attempt: Attempt, scorer: str, version: str, opinion: Opinion) -> Score:
        self.result.scores[attempt.id] = score = Score(
            *(attempt.id, scorer, version, opinion.value),
            notes=opinion.notes,
            tokens=opinion.tokens,
            shortened=opinion.shortened,
            environment_fault=opinion.environment_fault,
        )
        return score


def _blaming_fairly(opinion: Opinion, attempt: Attempt) -> Opinion:
    """The environment can be at fault only for an attempt that did not pass, and in which it took part."""
    took_part = any(turn.speaker == "environment" for turn in attempt.transcript.all_turns)
    return replace(opinion, environment_fault=opinion.environment_fault and took_part and attempt.outcome != "pass")


def _ranked(scores: Sequence[Score], margin: float) -> Iterator[Score]:
    ranks = rank({score.attempt: score.value or 0.0 for score in scores}, margin)
    judging = short_id(sorted((score.attempt, score.version) for score in scores), margin)
    return (replace(score, rank=ranks[score.attempt], judging=judging) for score in scores)
