"""A head over the options' own places in one prompt: the marker that ends each, or the tokens of each."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from string import ascii_uppercase
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from etude.core.errors import InputError
from etude.core.settings import Settings
from etude.decide.plans import Plan
from etude.decide.questions import MAX_OPTIONS, Noul, Option, Question
from etude.decide.readouts.base import LocalReadout, chunked
from etude.decide.readouts.heads import Head, Layer
from etude.decide.settings import Artifact, LocalSettings, takes
from etude.models.networks.passes import Array, Ids, Pass


class HeadSettings(LocalSettings):
    head: Artifact
    max_options: int = Field(default=MAX_OPTIONS, ge=1)


H = TypeVar("H", bound=HeadSettings)


class _OptionHead(LocalReadout[H]):
    """Options that overflow the window go in chunks, whose logits are taken to be on one scale."""

    top = "states"

    @abstractmethod
    def lay_out(self, state: str, instructions: str, options: Sequence[Option]) -> Pass: ...

    @abstractmethod
    def logits(self, states: Array) -> Array: ...

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        return (yield from self.compare(state, question.text, question.options))

    def compare(self, state: str, instructions: str, options: Sequence[Option]) -> Plan[Pass, Array]:
        chunks = chunked(options, partial(self.lay_out, state, instructions), self.settings.max_options)
        values = yield [one for _, one in chunks]
        return np.concatenate([self.logits(states) for states in values])

    def words(self, text: str) -> Ids:
        return self.vocabulary.encode(self.fill("{text}", text=text))


class Markers(Settings):
    state_token: str
    question_token: str
    option_start: str
    option_end: str
    decision_token: str


class PointerSettings(HeadSettings):
    markers: Markers
    shared_positions: bool = True
    """Every option starts at the same position, so their order cannot matter."""


class Pointer(_OptionHead[PointerSettings]):
    """Options cannot see each other. A last token sees them all, and its query points at the end of one."""

    Settings = PointerSettings

    def __init__(self, settings: PointerSettings) -> None:
        self._head = Head(settings.head, trusted=settings.trust_remote_code)
        super().__init__(settings)
        self._markers = {name: self.vocabulary.encode(text) for name, text in settings.markers}
        if wrong := [name for name, ids in self._markers.items() if len(ids) != 1]:
            raise InputError(f"markers.{wrong[0]} must be one token of {settings.model}")

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        if not isinstance(question, Noul):
            return (yield from super().plan(state, question))
        logits = yield from self.compare(state, question.text, [Option(word, word) for word in ("false", "true")])
        return logits[::-1]

    def lay_out(self, state: str, instructions: str, options: Sequence[Option]) -> Pass:
        marker = self._markers
        ids = marker["state_token"] + self.words(state) + marker["question_token"] + self.words(instructions)
        start, positions, spans = len(ids), list(range(len(ids))), []
        for option in options:
            block = marker["option_start"] + self.words(option.text) + marker["option_end"]
            first = start if self.settings.shared_positions else len(ids)
            positions += range(first, first + len(block))
            spans.append((len(ids), len(ids) + len(block)))
            ids += block
        ends = [end for _, end in spans] + [len(ids) + 1]
        return self.checked(
            Pass(
                ids + marker["decision_token"],
                spans=tuple((end - 1, end) for end in ends),
                isolated=tuple(spans),
                positions=(*positions, max(positions) + 1),
            )
        )

    def logits(self, states: Array) -> Array:
        query, keys = self._project(states[-1], "q", "query"), self._project(states[:-1], "k", "key")
        return np.asarray(keys @ query / np.sqrt(query.size))

    def _project(self, states: Array, short: str, long: str) -> Array:
        name = long if self._head.has(f"{long}.weight") else short
        return self._head.linear(states, f"{name}.weight", f"{name}.bias" if self._head.has(f"{name}.bias") else None)


class SpanSettings(HeadSettings):
    template: Annotated[str, takes("state", "instructions")] = "State: {state}\nQuestion: {instructions}\nOptions:"
    head_layers: tuple[Layer, ...] = ()
    max_options: int = Field(default=26, ge=1, le=26)


class OptionSpans(_OptionHead[SpanSettings]):
    """The options follow the question under letters, and a head scores the mean state of each one's text."""

    Settings = SpanSettings

    def __init__(self, settings: SpanSettings) -> None:
        self._head = Head(settings.head, trusted=settings.trust_remote_code, layers=settings.head_layers)
        super().__init__(settings)

    def lay_out(self, state: str, instructions: str, options: Sequence[Option]) -> Pass:
        opening = self.fill(self.settings.template, state=state, instructions=instructions)
        ids, spans = self.vocabulary.encode(opening, framed=True), []
        for letter, option in zip(ascii_uppercase, options, strict=False):
            ids += self.words(f"\n{letter}.")
            text = self.words(f" {option.text}")
            spans.append((len(ids), len(ids) + len(text)) if text else (len(ids) - 1, len(ids)))
            ids += text
        return self.checked(Pass(ids, spans=tuple(spans)))

    def logits(self, states: Array) -> Array:
        return self._head(states)
