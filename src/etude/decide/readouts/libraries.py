"""Readouts of models that need code of their own: GLiNER2, Laya, GLiClass, and a checkpoint's `predict`."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.decide.plans import Plan
from etude.decide.questions import MAX_OPTIONS, Choice, Noul, Option, Question, Score, TooLongError
from etude.decide.readouts.base import LocalReadout, PlannedReadout, answer_logits, chunked, in_rounds, log_shares
from etude.decide.settings import Artifact, LocalSettings, takes
from etude.models.loading import reading
from etude.models.networks.loading import LibraryModel, Loaded, load_gliclass, load_gliner2, load_laya, load_own_code
from etude.models.networks.passes import Array, Call, Calls, Output, Pass, Vocabulary
from etude.models.networks.sources import extra

L = TypeVar("L", bound=LocalSettings)

_BRACKETS = str.maketrans("()[]", "{}{}")
_MARKERS = 8
_MARKERS_PER_OPTION = 4


class _Library(PlannedReadout[L, Call]):
    """The library lays out its own input, so lengths here count the texts, and an allowance for its markers."""

    vocabulary: Vocabulary

    def __init__(self, settings: L) -> None:
        super().__init__(settings)
        model = self.load()
        self.handle, self.vocabulary, self.window, self.size = model.handle, model.vocabulary, model.window, model.size
        self.network, self.shorten = Calls(), settings.shorten

    @abstractmethod
    def load(self) -> LibraryModel: ...

    @abstractmethod
    def call(self, state: str, question: Question, tokens: int) -> Output: ...

    def plan(self, state: str, question: Question) -> Plan[Call, Array]:
        build = partial(self._calls, self.fill("{state}", state=state), question)
        if isinstance(question, Noul):
            [values] = yield build(question.options)
            return values
        return (yield from in_rounds(question.options, build, _chunk_logits, self.most_options(question)))

    def most_options(self, question: Question) -> int:
        return MAX_OPTIONS

    def count(self, *texts: str) -> int:
        return len(self.vocabulary.encode(" ".join(texts), framed=True))

    def _calls(self, state: str, whole: Question, options: Sequence[Option]) -> list[Call]:
        question = _narrowed(whole, options)
        tokens = self.count(state, question.text, *(option.text for option in question.options))
        self.check_length(tokens + _markers(question))
        return [partial(self.call, state, question, tokens)]


class Gliner2(_Library[LocalSettings]):
    Settings = LocalSettings

    def load(self) -> LibraryModel:
        return load_gliner2(self.settings.weights())

    def call(self, state: str, question: Question, tokens: int) -> Output:
        """Round and square brackets would be taken for the library's markers, so they become braces."""
        labels = {
            one.name.translate(_BRACKETS): one.description.translate(_BRACKETS) or None for one in question.options
        }
        if len(labels) < len(question.options) or not all(map(str.strip, labels)):
            raise InputError("GLiNER2 needs options whose names are all different, and not blank")
        schema = extra("gliner2.classification", "gliner2").ClassificationSchema()
        task = schema.ordinal if question.type == "score" else schema.single
        task("decision", labels, instruction=question.text.translate(_BRACKETS).strip() or None)
        scores = self.handle.score(state, schema)
        return Output(np.array([scores.logit("decision", label) for label in labels]), tokens)


class Laya(_Library[LocalSettings]):
    """Laya would silently cut a question and its options to a budget. They go in chunks of that size instead."""

    Settings = LocalSettings

    def load(self) -> LibraryModel:
        return load_laya(self.settings.weights())

    def most_options(self, question: Question) -> int:
        budget: int = self.handle.cfg.get("head_max_len", 192)
        longest = max(self.count(option.text) for option in question.options) + _MARKERS_PER_OPTION
        return max(2, (budget - self.count(question.text) - _MARKERS) // longest)

    def call(self, state: str, question: Question, tokens: int) -> Output:
        asked = question.model_dump(exclude_none=True) | {"instructions": question.instructions or question.text or "?"}
        try:
            result = self.handle.system_one(state, {"q": asked}, max_len=self.window, head_max_len=self.window)
        except ValueError as error:
            raise InputError(f"Laya refuses the question: {error}") from None
        dropped = result["usage"]["state_tokens_dropped"]
        if dropped and not self.shorten:  # Laya would answer from what is left
            raise TooLongError((self.window or 0) + dropped, self.window or 0)
        return Output(answer_logits(question, result["answers"]["q"]), result["usage"]["input_tokens"])


class PredictSettings(LocalSettings):
    seed: int = 0


class Predict(_Library[PredictSettings]):
    Settings = PredictSettings

    def load(self) -> LibraryModel:
        model = load_own_code(self.settings.weights())
        if not hasattr(model.handle, "predict"):
            raise InputError(f"{self.settings.model} has no predict method. Choose another readout for it")
        return model

    def call(self, state: str, question: Question, tokens: int) -> Output:
        candidates: list[dict[str, Any]] = [
            {"id": one.key, "label": one.key, "description": one.description or one.name}
            if question.type == "noul"
            else {"id": one.key, "label": one.name, "description": one.description}
            for one in question.options
        ]
        result = self.handle.predict(
            state=state,
            instructions=question.text,
            candidates=candidates,
            decision_type=question.type,
            seed=self.settings.seed,
            row_id=digest(state, question.model_dump()),  # not of the id, which must not bear on the answer
        )
        return Output(log_shares(result["probabilities"], len(candidates)), tokens)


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
    """The options go into the input after markers, and the model gives a logit for each."""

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


def _markers(question: Question) -> int:
    return _MARKERS + _MARKERS_PER_OPTION * len(question.options)


def _narrowed(question: Question, options: Sequence[Option]) -> Question:
    """The question with only these options. One by itself is put as a yes/no question."""
    if len(options) == len(question.options):
        return question
    if len(options) == 1:
        return Noul(instructions=f"{question.text} {options[0].text}?")
    if isinstance(question, Choice):
        return question.model_copy(update={"criteria": {one.key: question.criteria[one.key] for one in options}})
    return Score(instructions=question.instructions, criteria=[one.name for one in options])


def _chunk_logits(count: int, values: Sequence[Array]) -> Array:
    return values[0] if len(values[0]) == count else -np.diff(values[0])
