"""GLiClass: the options go into the input after markers, and the library's model gives a logit for each."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from etude.decide.plans import Plan
from etude.decide.questions import Option, Question
from etude.decide.readouts.base import LocalReadout
from etude.decide.readouts.chunks import chunked
from etude.decide.settings import Artifact, LocalSettings
from etude.decide.templates import takes
from etude.models.networks.loading import Loaded
from etude.models.networks.passes import Array, Pass
from etude.models.reading import reading


class GliclassSettings(LocalSettings):
    template: Annotated[str, takes("state", "instructions")] = "Question: {instructions}\n\nContext:\n{state}"
    option_templates: dict[
        Literal["choice", "score", "noul"], Annotated[str, takes("key", "criterion", "instructions")]
    ] = Field(default_factory=dict)
    abstain: str | None = None
    """A last label that the model was trained with. The answer is given that it does not hold."""
    max_options: int = Field(default=25, ge=2)
    """Labels in one pass, `abstain` included."""
    temperature_file: Artifact | None = None
    """JSON with a `temperature`, and in `per_k` one for each number of labels."""


class Gliclass(LocalReadout[GliclassSettings]):
    Settings = GliclassSettings
    top = "classes"

    def __init__(self, settings: GliclassSettings) -> None:
        self._temperatures: dict[str | None, float] = {None: 1.0}
        if file := settings.temperature_file:
            with reading(path := file.path()):
                saved = json.loads(path.read_bytes())
                self._temperatures = {None: saved["temperature"], **(saved.get("per_k") or {})}
        self._extra = [settings.abstain] if settings.abstain else []
        super().__init__(settings)

    def load(self) -> Loaded:
        from etude.models.networks.libraries import load_gliclass

        loaded, self._config = load_gliclass(self.settings.weights())
        return loaded

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        most = min(self.settings.max_options, self._config.max_num_classes) - len(self._extra)
        chunks = chunked(question.options, partial(self._lay_out, state, question), most)
        values = yield [one for _, one in chunks]
        return np.concatenate([self._tempered(one, len(chunk)) for one, (chunk, _) in zip(values, chunks, strict=True)])

    def _lay_out(self, state: str, question: Question, options: Sequence[Option]) -> Pass:
        labels = [self._label(question, option) for option in options] + self._extra
        marked = "".join(f"<<LABEL>>{label}" for label in labels) + "<<SEP>>"
        text = self.fill(self.settings.template, state=state, instructions=question.text)
        return self.checked(
            Pass(self.vocabulary.encode(marked + text if self._config.prompt_first else text + marked, framed=True))
        )

    def _label(self, question: Question, option: Option) -> str:
        if (template := self.settings.option_templates.get(question.type)) is None:
            return self.fill("{text}", text=option.text)
        return self.fill(
            template, key=option.key, criterion=option.description or option.name, instructions=question.text
        )

    def _tempered(self, logits: Array, count: int) -> Array:
        return logits[:count] / self._temperatures.get(str(count + len(self._extra)), self._temperatures[None])
