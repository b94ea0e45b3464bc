"""A decision model as the judge: the score is its probability that the attempt is good."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from etude.core.budget import Budget
from etude.core.errors import EtudeError, InputError
from etude.decide.answers import Decision, NoulAnswer, ScoreAnswer
from etude.decide.fitting.labelled import QUESTION_ID, Labelled
from etude.decide.questions import Noul, Question, Request, parse_request
from etude.decide.shrinking import first_fitting
from etude.judge.cases import Case, Opinion
from etude.judge.scorers.registered import RegisteredScorer
from etude.judge.settings import JudgeSettings
from etude.judge.shortening import Shown, cut, indented, limits, show


class DecisionScorer(RegisteredScorer):
    """Without a rubric, an entry that was fitted on one question is asked that. It is never shown a reference."""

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
        asked: Question = self._fitted if self._fitted and not case.rubric else question(case)
        return ((parse_request(one.text, {QUESTION_ID: asked}), one) for one in states(case, self.max_chars))


def question(case: Case) -> Noul:
    if case.rubric.endswith("?") and "\n" not in case.rubric:
        return Noul(instructions=case.rubric)
    if case.rubric:
        return Noul(instructions=f"Does the assistant's reply meet all of this rubric?\n{case.rubric}")
    if case.reference:
        return Noul(instructions="Does the assistant give the same answer as the reference?")
    return Noul(instructions="Did the assistant do what the user asked, correctly and completely?")


def states(case: Case, max_chars: int) -> Iterator[Shown]:
    """Ever shorter."""
    for limit in limits(case.messages, max_chars):
        shown, reference = show(case.messages, limit), cut(case.reference, limit)
        text = f"{shown.text}\nReference answer: {indented(reference)}" if reference else shown.text
        yield Shown(text, shown.shortened or reference != case.reference)


def labelled(case: Case, passed: bool, group: str, max_chars: int) -> Labelled:
    """A row for `fit` and `eval` that holds just what the judge would be asked."""

    def texts() -> Iterator[str]:
        return (shown.text for shown in states(case, max_chars))

    return Labelled(next(texts()), question(case), "true" if passed else "false", group, forms=texts)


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
