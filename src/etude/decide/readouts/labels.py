"""Readouts of what a language model would write next: an option's letter, or its text."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from string import ascii_uppercase
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field, NonNegativeInt

from etude.core.errors import InputError
from etude.decide.plans import Plan
from etude.decide.questions import Noul, Option, Question
from etude.decide.readouts.base import LocalReadout, P, PlannedReadout, in_rounds
from etude.decide.settings import LocalSettings, ReadoutSettings, takes
from etude.models.networks.passes import Array, Ids, Pass

_YES_NO = ("yes", "no")


class Wording(ReadoutSettings):
    template: Annotated[str, takes("state", "instructions", "options")] = (
        "{state}\n\nQuestion: {instructions}\nOptions:\n{options}\nAnswer with one letter:"
    )
    noul_template: Annotated[str, takes("state", "instructions")] = (
        "{state}\n\nQuestion: {instructions}\nAnswer yes or no:"
    )
    orders: Literal["given", "reversed", "rotated"] = "given"
    """Average over the given order and its reverse, or over every rotation."""
    max_options: int = Field(default=26, ge=2, le=26)


W = TypeVar("W", bound=Wording)


class Lettering(PlannedReadout[W, P]):
    """Options that do not fit one prompt are compared in rounds. Where no two fit, each is a yes/no question."""

    letters: Sequence[str] = ascii_uppercase

    @abstractmethod
    def ask(self, prompt: str, labels: Sequence[str]) -> P: ...

    def logits(self, values: Array, labels: Sequence[str]) -> Array:
        """One number for each label, from the values of its pass."""
        return values

    def plan(self, state: str, question: Question) -> Plan[P, Array]:
        if not isinstance(question, Noul):
            most = min(self.settings.max_options, len(self.letters))
            return (
                yield from in_rounds(question.options, partial(self._passes, state, question.text), self._compare, most)
            )
        [values] = yield [self._yes_or_no(state, question.text)]
        return self.logits(values, _YES_NO)

    def _passes(self, state: str, instructions: str, options: Sequence[Option]) -> list[P]:
        if len(options) == 1:
            return [self._yes_or_no(state, f"{instructions} {options[0].text}?")]
        letters = self.letters[: len(options)]
        lists = (
            "\n".join(f"{letter}. {options[index].text}" for letter, index in zip(letters, order, strict=True))
            for order in self._orders(len(options))
        )
        fill = partial(self.fill, self.settings.template, state=state, instructions=instructions)
        return [self.ask(fill(options=listed), letters) for listed in lists]

    def _compare(self, count: int, values: Sequence[Array]) -> Array:
        if count == 1:
            return -np.diff(self.logits(values[0], _YES_NO))
        shown = zip(self._orders(count), values, strict=True)
        each = [self.logits(one, self.letters[:count])[np.argsort(order)] for order, one in shown]
        return np.asarray(np.mean(each, axis=0))

    def _yes_or_no(self, state: str, instructions: str) -> P:
        return self.ask(self.fill(self.settings.noul_template, state=state, instructions=instructions), _YES_NO)

    def _orders(self, count: int) -> list[list[int]]:
        given = list(range(count))
        if self.settings.orders == "rotated":
            return [given[shift:] + given[:shift] for shift in given]
        return [given, given[::-1]] if self.settings.orders == "reversed" else [given]


class LabelSettings(Wording, LocalSettings):
    chat: bool = True
    """Put the prompt in the model's chat template, if it has one."""
    answer_prefix: str = ""
    tokens: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """For a model trained on fixed labels: the token id of each option's key. No letters are shown then."""


class LabelLogits(Lettering[LabelSettings, Pass], LocalReadout[LabelSettings]):
    Settings = LabelSettings
    top = "words"

    def __init__(self, settings: LabelSettings) -> None:
        super().__init__(settings)
        self._spellings = {label: self.vocabulary.spellings(label) for label in (*ascii_uppercase, *_YES_NO)}
        self.letters = [letter for letter in ascii_uppercase if self._spellings[letter]]
        if not settings.tokens and (len(self.letters) < 2 or not all(self._spellings[word] for word in _YES_NO)):
            raise InputError(f'{settings.model} has no single tokens for letters, yes and no. Set "tokens" for it')

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        if not (tokens := self.settings.tokens):
            return (yield from super().plan(state, question))
        if unknown := [option.key for option in question.options if option.key not in tokens]:
            raise InputError(f"the model has no label {unknown[0]!r}, only: {', '.join(tokens)}")
        listed = "\n".join(option.text for option in question.options)
        prompt = self.fill(self.settings.template, state=state, instructions=question.text, options=listed)
        [values] = yield [self._pass(prompt, [tokens[option.key] for option in question.options])]
        return values

    def ask(self, prompt: str, labels: Sequence[str]) -> Pass:
        return self._pass(prompt, [token for label in labels for token in self._spellings[label]])

    def logits(self, values: Array, labels: Sequence[str]) -> Array:
        """A label is as likely as all its spellings together."""
        starts = accumulate((len(self._spellings[label]) for label in labels[:-1]), initial=0)
        return np.logaddexp.reduceat(values, list(starts))

    def _pass(self, prompt: str, labels: Sequence[int]) -> Pass:
        ids = self.vocabulary.prompt(prompt, chat=self.settings.chat, answer_prefix=self.settings.answer_prefix)
        return self.checked(Pass(ids, labels=tuple(labels)))


class LikelihoodSettings(LocalSettings):
    template: Annotated[str, takes("state", "instructions")] = "{state}\n\nQuestion: {instructions}\nAnswer:"
    chat: bool = False
    remove_prior: bool = True


class OptionLikelihood(LocalReadout[LikelihoodSettings]):
    """How likely each option's own text is, less how likely it is without the state.

    Tiny models cannot tie a letter to an option, but they can tell which text follows.
    """

    Settings = LikelihoodSettings
    top = "words"

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        texts = [option.name if isinstance(question, Noul) else option.text for option in question.options]
        replies = [self._reply(text) for text in texts]
        prompts = [self._prompt(shown, question) for shown in ([state, ""] if self.settings.remove_prior else [state])]
        values = yield [self.checked(Pass(prompt, continuation=reply)) for prompt in prompts for reply in replies]
        means = np.array([logprobs.mean() for logprobs in values]).reshape(len(prompts), -1)
        return np.asarray(means[0] - means[1:].sum(axis=0))

    def _prompt(self, state: str, question: Question) -> Ids:
        text = self.fill(self.settings.template, state=state, instructions=question.text)
        return self.vocabulary.prompt(text, chat=self.settings.chat)

    def _reply(self, text: str) -> Ids:
        template = "{option}" if self.settings.chat else " {option}"
        return self.vocabulary.encode(self.fill(template, option=text)) or self.vocabulary.encode("none")
