"""The judge that a `[judge]` table describes."""

import threading
from collections.abc import Sequence
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.errors import EtudeError, InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.sampling import Budget, BudgetSpent
from etude.core.tasks import Task
from etude.judge import rules
from etude.judge.cases import Case, Opinion, Scorer, references
from etude.judge.settings import CHAT_TRIES, REGISTRY_DEFAULT, JudgeSettings
from etude.models.spending import BYTES_PER_TOKEN, Call

_REMEMBERED = 100_000
_INSTRUCTION_TOKENS = 200
_NOT_GOOD_ENOUGH = "The reply was judged not good enough. Check it against all that was asked."


class Judge:
    """Making one loads nothing. It serves several threads, and can be used again after `close`."""

    def __init__(self, settings: JudgeSettings, root: Path, progress: Progress | None = None) -> None:
        self.settings = settings
        self.budget = Budget()
        """Its model's calls count against it. Replace it before the first."""
        self._root, self._progress = root, progress or Progress()
        self._scorer: Scorer | None = None
        self._opinions: dict[str, Opinion] = {}
        self._lock = threading.Lock()

    @property
    def scorer(self) -> Scorer:
        with self._lock:
            self._scorer = self._scorer or _scorer(self.settings, self._root, self._progress, self.budget)
            return self._scorer

    @property
    def version(self) -> str:
        """A digest of all that decides a score or a verdict, apart from the task."""
        settings = self.settings
        model = None if settings.kind == "rules" else self.scorer.version
        return digest(rules.VERSION, model, settings.rubric, settings.threshold)

    @property
    def is_default(self) -> bool:
        """Whether it is the small model that stands in where `[judge]` names none."""
        return (
            self.settings.kind == "decision" and not self.settings.registry and self.settings.name == REGISTRY_DEFAULT
        )

    def call(self, tokens: int) -> Call:
        """What a case of about so many tokens takes."""
        settings = self.settings
        read = min(tokens, settings.max_chars // BYTES_PER_TOKEN) + _INSTRUCTION_TOKENS
        return (
            Call(settings, read, settings.max_tokens, CHAT_TRIES)
            if settings.kind == "chat"
            else Call(settings, read, 0)
        )

    def opinions(self, cases: Sequence[Case]) -> list[Opinion | EtudeError]:
        """The model's, as `Scorer.score` gives them. Cases that read alike are asked once, and so always agree."""
        keys = [case.key for case in cases]
        found: dict[str, Opinion | EtudeError] = {key: one for key in keys if (one := self._opinions.get(key))}
        if new := {key: case for key, case in zip(keys, cases, strict=True) if key not in found}:
            for (key, case), outcome in zip(new.items(), self.scorer.score(list(new.values())), strict=True):
                found[key] = self.remember(case, outcome) if isinstance(outcome, Opinion) else outcome
        return [found[key] for key in keys]

    def knows(self, key: str) -> bool:
        """Whether it has an opinion of the case with that key."""
        return key in self._opinions

    def remember(self, case: Case, opinion: Opinion) -> Opinion:
        """Returns the opinion that stands, which is the first."""
        if len(self._opinions) >= _REMEMBERED:
            self._opinions = {}
        return self._opinions.setdefault(case.key, opinion)

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        """The judge's reason stays out of the feedback, since it can give away the reference or the rubric.

        Raises BudgetSpent, which says nothing of the attempt or of the machinery.
        """
        if ruled := rules.apply_rules(transcript, None):
            return Verdict.failed(
                ruled[1].notes, cause="format" if ruled[0] == "empty" else "wrong", rewards={"judge": 0}
            )
        try:
            [opinion] = self.opinions([self._case(task, transcript)])
        except EtudeError as error:
            opinion = error
        if isinstance(opinion, BudgetSpent):
            raise opinion
        if isinstance(opinion, EtudeError):
            return Verdict.error(f"the judge failed: {opinion}")
        rewards = {"judge": opinion.value or 0.0}
        details = {"judge": self.scorer.name, "notes": opinion.notes, "shortened": opinion.shortened}
        if rewards["judge"] > self.settings.threshold:
            return Verdict.passed(rewards=rewards, details=details, score=rewards["judge"])
        return Verdict.failed(_NOT_GOOD_ENOUGH, rewards=rewards, details=details, score=rewards["judge"])

    def validate(self, task: Task) -> None:
        case = self._case(task, Transcript((), ()))
        if self.scorer.needs_rubric and not (case.rubric or case.reference):
            raise ValueError('the judge has nothing to go by. Set [judge] rubric, or give the task a "rubric" field')

    def close(self) -> None:
        if self._scorer:
            self._scorer.close()

    def _case(self, task: Task, transcript: Transcript) -> Case:
        return Case.of(transcript, self.settings.rubric, task, "\nor: ".join(references(task)))


def _scorer(settings: JudgeSettings, root: Path, progress: Progress, budget: Budget) -> Scorer:
    match settings.kind:
        case "decision":
            from etude.judge.decision import DecisionScorer

            return DecisionScorer(settings, root, budget)
        case "reward":
            from etude.judge.decision import RewardScorer

            return RewardScorer(settings, root, budget)
        case "chat":
            from etude.judge.chat import ChatScorer

            return ChatScorer(settings, root, progress, budget)
    raise InputError('[judge] kind = "rules" has no model, so it cannot grade. Set kind to decision, reward or chat')
