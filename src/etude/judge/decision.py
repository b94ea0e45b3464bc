"""The judges whose model is an entry of a registry: a decision model, or a reward model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from scipy.special import expit

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.hashing import digest
from etude.core.sampling import Budget, BudgetSpent, Meter
from etude.decide.decider import Decider, Reward
from etude.decide.labelled import QUESTION_ID, Labelled
from etude.decide.plans import first_fitting
from etude.decide.questions import Decision, Noul, NoulAnswer, Question, Request, ScoreAnswer, parse_request
from etude.decide.readouts.servers import ServerSettings
from etude.decide.registry import Registry
from etude.judge.cases import Case, Opinion, Shown, cut, indented, limits, show
from etude.judge.settings import JudgeSettings
from etude.models.endpoint import UpstreamError


class _RegisteredScorer(ABC):
    producer: ClassVar[str]
    """Change it when the same model would give a case another score."""
    readout: ClassVar[str | None] = None
    """For a hub id or a path, which has no entry to name one."""
    batch_size = 32

    def __init__(self, settings: JudgeSettings, root: Path, budget: Budget) -> None:
        registry = Registry.load(root / Path(settings.registry).expanduser() if settings.registry else None)
        readout = None if settings.name in registry.entries else self.readout
        try:
            self.decider = Decider(registry.including(settings.name, readout, root))
            self.model = self.decider.registry.entry(settings.name).name
        except InputError as error:
            raise InputError(f"[judge] {error}. Check name and registry in etude.toml") from None
        self.meter = self.decider.meter = Meter(settings.name, budget)
        self.name = f"{settings.kind}:{self.model}"
        self.max_chars = settings.max_chars
        self.version = digest(settings.kind, self.producer, self.decider.version(self.model), self.max_chars)

    def score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        """A server's client counts its requests. In this process, each case is one call."""
        if isinstance(self.decider.settings(self.model), ServerSettings):
            return _confined(self._score(cases))
        for paid in range(len(cases)):
            try:
                self.meter.spend()
            except BudgetSpent as error:
                return [*(_confined(self._score(cases[:paid])) if paid else ()), *[error] * (len(cases) - paid)]
        return _confined(self._score(cases))

    def close(self) -> None:
        return

    @abstractmethod
    def _score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        """Tells the meter of each reply."""


class DecisionScorer(_RegisteredScorer):
    """The score is the probability that the attempt is good.

    Without a rubric, an entry that was fitted on one question is asked that. It is never shown a reference.
    """

    producer = "1"

    def __init__(self, settings: JudgeSettings, root: Path, budget: Budget) -> None:
        super().__init__(settings, root, budget)
        self._fitted = self.decider.fitted_question(self.model)
        if self._fitted and self._fitted.type == "choice":
            raise InputError(f"[judge] {self.model} was fitted on a choice, which gives no score. Fit it on yes and no")
        self.needs_rubric = self._fitted is None

    def _score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        found = first_fitting(
            map(self._requests, cases), lambda some: self.decider.ask_many([one for one, _ in some], self.model)
        )
        for _, one in found:
            if isinstance(one, Decision):
                self.meter.replied(one.input_tokens, None if one.input_tokens is None else one.output_tokens)
        return [one if isinstance(one, EtudeError) else _opinion(one, shown) for (_, shown), one in found]

    def _requests(self, case: Case) -> Iterator[tuple[Request, Shown]]:
        case = replace(case, reference="") if self._fitted else case  # as in the rows that it was fitted on
        asked: Question = self._fitted if self._fitted and not case.rubric else _question(case)
        return ((parse_request(one.text, {QUESTION_ID: asked}), one) for one in _states(case, self.max_chars))


class RewardScorer(_RegisteredScorer):
    """The score is the sigmoid of the reward over the entry's temperature."""

    producer = "1"
    readout = "classifier"
    needs_rubric = False

    def _score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        found = first_fitting(
            map(self._exchanges, cases), lambda some: self.decider.rewards([one for one, _ in some], self.model)
        )
        return [one if isinstance(one, EtudeError) else self._opinion(one, less) for (_, less), one in found]

    def _exchanges(self, case: Case) -> Iterator[tuple[tuple[str, str], bool]]:
        """The last reply and all that came before it, ever shorter, and whether either was cut."""
        last = max((index for index, message in enumerate(case.messages) if message.role == "assistant"), default=None)
        before, whole = case.messages[:last], "" if last is None else case.messages[last].answer
        for limit in limits(case.messages, self.max_chars):
            prompt = show(before, max(limit // 2, limit - len(whole)))
            reply = cut(whole, limit - len(prompt.text))
            bare = len(before) == 1 and not prompt.shortened  # as reward models are trained
            yield (before[0].text if bare else prompt.text, reply), prompt.shortened or reply != whole

    def _opinion(self, reward: Reward, shortened: bool) -> Opinion:
        self.meter.replied(reward.input_tokens, 0)
        value = float(expit(reward.value / self.decider.settings(self.model).temperature))
        return Opinion(value, f"Its reward is {reward.value:.2f}.", reward.input_tokens, shortened)


def labelled(case: Case, passed: bool, group: str, max_chars: int) -> Labelled:
    """A row for `fit` and `eval` that holds just what the judge would be asked."""

    def texts() -> Iterator[str]:
        return (shown.text for shown in _states(case, max_chars))

    return Labelled(next(texts()), _question(case), "true" if passed else "false", group, forms=texts)


def _confined(outcomes: Sequence[Opinion | EtudeError]) -> Sequence[Opinion | EtudeError]:
    """An error is about its case alone, unless the server behind the model failed on every one."""
    if all(isinstance(one, UpstreamError) for one in outcomes):
        return outcomes
    return [one if isinstance(one, Opinion | BudgetSpent) else AttemptError(str(one)) for one in outcomes]


def _question(case: Case) -> Noul:
    if case.rubric.endswith("?") and "\n" not in case.rubric:
        return Noul(instructions=case.rubric)
    if case.rubric:
        return Noul(instructions=f"Does the assistant's reply meet all of this rubric?\n{case.rubric}")
    if case.reference:
        return Noul(instructions="Does the assistant give the same answer as the reference?")
    return Noul(instructions="Did the assistant do what the user asked, correctly and completely?")


def _states(case: Case, max_chars: int) -> Iterator[Shown]:
    """Ever shorter."""
    for limit in limits(case.messages, max_chars):
        shown, reference = show(case.messages, limit), cut(case.reference, limit)
        text = f"{shown.text}\nReference answer: {indented(reference)}" if reference else shown.text
        yield Shown(text, shown.shortened or reference != case.reference)


def _opinion(decision: Decision, shown: Shown) -> Opinion | EtudeError:
    match decision.answers[QUESTION_ID]:
        case NoulAnswer(noul=value):
            notes = f"The judge gives it a probability of {value:.0%} of being good."
        case ScoreAnswer(score=level, legend=legend):
            value, notes = level / max(1, len(legend) - 1), f"Nearest to the level {legend[str(round(level))]}."
        case _:
            return InputError(f"{decision.model} answers no yes/no questions; see question_types in its entry")
    tokens = None if decision.input_tokens is None else decision.input_tokens + decision.output_tokens
    return Opinion(value, notes, tokens, shown.shortened or decision.shortened)
