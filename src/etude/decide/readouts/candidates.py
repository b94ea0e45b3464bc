"""Readouts under which every option makes a text of its own, and the model gives that text one number."""

import json
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field, PositiveInt

from etude.core.errors import InputError
from etude.decide.plans import Plan
from etude.decide.questions import Noul, Option, Question, QuestionType
from etude.decide.readouts.base import LocalReadout
from etude.decide.readouts.heads import Head, Layer
from etude.decide.settings import Artifact, LocalSettings, takes
from etude.models.loading import reading
from etude.models.networks.loading import Loaded, load_network
from etude.models.networks.passes import Array, Pass

Template = Annotated[str, takes("state", "instructions", "option")]
OptionKind = Literal["choice", "bare_choice", "score", "noul"]

_OPTION_TEMPLATES = {
    "choice": "{key}: {criterion}",
    "bare_choice": "{key}",
    "score": "{criterion}",
    "noul": "{criterion}",
}


class CandidateSettings(LocalSettings):
    template: Template = "{state}\n\nQuestion: {instructions}\nAnswer: {option}\nIs that right? Answer yes or no:"
    pair_template: Template | None = None
    """A second text, for a model that reads two."""
    noul_template: Template | None = "{state}\n\nQuestion: {instructions}\nAnswer yes or no:"
    """Takes the place of the template that has the option. Without it, yes and no are two candidates."""
    option_templates: dict[OptionKind, Annotated[str, takes("key", "criterion")]] = Field(default_factory=dict)
    noul_words: dict[Literal["true", "false"], str] = Field(default_factory=dict)
    guidance: dict[QuestionType, str] = Field(default_factory=dict)
    """Follows the instructions of each question of that type."""
    guidance_separator: str = "\n\n"
    chat: bool = False


C = TypeVar("C", bound=CandidateSettings)


class _Candidates(LocalReadout[C]):
    @abstractmethod
    def scalar(self, values: Array) -> Array:
        """The candidate's number, from the values of its pass."""

    def encode(self, text: str, second: str | None) -> Pass:
        if second is None:
            return Pass(self.vocabulary.prompt(text, chat=self.settings.chat))
        return self.vocabulary.pair(text, second)

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        settings = self.settings
        first, second = settings.template, settings.pair_template
        instructions = settings.guidance_separator.join(
            filter(None, [question.text, settings.guidance.get(question.type)])
        )

        def candidate(option: str) -> Pass:
            values = {"state": state, "instructions": instructions, "option": option}
            return self.checked(self.encode(self.fill(first, **values), second and self.fill(second, **values)))

        if not isinstance(question, Noul) or settings.noul_template is None:
            values = yield [candidate(self._describe(question, option)) for option in question.options]
            return np.stack([self.scalar(one) for one in values])
        first, second = (
            (first, settings.noul_template) if "{option}" in (second or "") else (settings.noul_template, second)
        )
        [yes] = map(self.scalar, (yield [candidate("")]))
        return np.stack([yes, np.zeros_like(yes)])

    def _describe(self, question: Question, option: Option) -> str:
        kind: OptionKind = "bare_choice" if question.type == "choice" and not option.description else question.type
        words = {str(key): word for key, word in self.settings.noul_words.items() if kind == "noul"}
        template = self.settings.option_templates.get(kind, _OPTION_TEMPLATES[kind])
        return template.format(key=option.key, criterion=option.description or words.get(option.key, option.name))


class ClassifierSettings(CandidateSettings):
    template: Template = "{state}"
    pair_template: Template | None = "{instructions} {option}"
    noul_template: Template | None = "{instructions}"
    label: str | None = None
    """The class that speaks for a candidate, where there are several."""
    log_odds: bool = True
    """Read that class against all the others, instead of its logit alone."""
    classes: PositiveInt | None = None
    """How many there are, where an adapter brings the classifier."""


class NliSettings(ClassifierSettings):
    label: str | None = "entailment"


class Classifier(_Candidates[ClassifierSettings]):
    """A sequence classifier: an NLI model, a reranker or a reward model."""

    Settings = ClassifierSettings
    top = "classes"

    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__(settings)
        classes = {name.lower(): index for name, index in self.loaded.classes.items()}
        if len(classes) > 1 and (settings.label or "").lower() not in classes:
            names = ", ".join(self.loaded.classes)
            raise InputError(
                f'{settings.model} has the classes {names}. Set "label" to the one that means a good answer'
            )
        self._class = classes.get((settings.label or "").lower(), 0)

    def load(self) -> Loaded:
        classes = self.settings.classes
        return load_network(self.settings.weights(classes), self.top) if classes else super().load()

    def scalar(self, values: Array) -> Array:
        others = np.delete(values, self._class)
        return np.array(
            values[self._class] - (np.logaddexp.reduce(others) if self.settings.log_odds and others.size else 0)
        )

    def reward(self, prompt: str, reply: str) -> Plan[Pass, float]:
        """As reward models are trained: on the chat, if the model has a template, and else on the two texts."""
        texts = self.fill("{text}", text=prompt), self.fill("{text}", text=reply)
        chat = self.vocabulary.chat(*texts)
        [values] = yield [self.checked(Pass(self.vocabulary.encode(chat)) if chat else self.vocabulary.pair(*texts))]
        return float(self.scalar(values))


class Nli(Classifier):
    """The state is the premise, and the question with the option is the hypothesis."""

    Settings = NliSettings


class MarginSettings(CandidateSettings):
    chat: bool = True
    positive: str = "yes"
    negative: str = "no"
    pool: PositiveInt = 1
    """With `pair_template`, which goes to the decoder: how many encoder states it sees as one."""


class Margin(_Candidates[MarginSettings]):
    """A language model's logit of yes, less that of no."""

    Settings = MarginSettings
    top = "words"

    def __init__(self, settings: MarginSettings) -> None:
        super().__init__(settings)
        self._yes, self._no = map(self.vocabulary.spellings, (settings.positive, settings.negative))
        if not (self._yes and self._no):
            raise InputError(f'"positive" and "negative" must each be one token of {settings.model}')
        if settings.pair_template and not self.loaded.has_encoder:
            raise InputError(f'"pair_template" is for a decoder beside an encoder, and {settings.model} has no encoder')

    def encode(self, text: str, second: str | None) -> Pass:
        decoder = self.vocabulary.encode(second or "")
        return replace(
            super().encode(text, None), labels=self._yes + self._no, decoder=decoder, pool=self.settings.pool
        )

    def scalar(self, values: Array) -> Array:
        yes, no = np.logaddexp.reduceat(values, [0, len(self._yes)])
        return np.array(yes - no)


class CandidateStates(_Candidates[C]):
    """Gives each candidate's hidden state in the place of its logit, for `fit` to learn from."""

    top = "states"

    def scalar(self, values: Array) -> Array:
        return values


class ProbeSettings(CandidateSettings):
    head: Artifact
    head_layers: tuple[Layer, ...] = ()
    head_calibration: bool = False
    """Apply the head's own `cal_A`, `cal_B`, `s_mean` and `s_std`."""
    temperature_file: Artifact | None = None
    temperature_field: str = "temperature"


class Probe(CandidateStates[ProbeSettings]):
    """A head on a frozen model's hidden state: one that `fit` made, or a checkpoint's own."""

    Settings = ProbeSettings

    def __init__(self, settings: ProbeSettings) -> None:
        self._head = Head(settings.head, trusted=settings.trust_remote_code, layers=settings.head_layers)
        self._temperature = 1.0
        if file := settings.temperature_file:
            with reading(path := file.path()):
                self._temperature = float(json.loads(path.read_bytes())[settings.temperature_field])
        super().__init__(settings)

    def scalar(self, values: Array) -> Array:
        head = self._head
        score = head(values)
        if self.settings.head_calibration:
            score = head["cal_A"] * (score - head["s_mean"]) / head["s_std"] + head["cal_B"]
        return np.reshape(score / self._temperature, ())
