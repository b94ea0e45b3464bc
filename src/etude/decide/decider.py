"""Asking the models of a registry."""

import gc
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import psutil
from scipy.special import softmax

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import digest
from etude.core.sampling import Meter
from etude.decide.plans import Reading, run_plans
from etude.decide.questions import Answer, Decision, Question, QuestionType, Request, Unsupported, answer, parse_request
from etude.decide.readouts.base import Logits, Read, Readout
from etude.decide.readouts.candidates import Classifier
from etude.decide.readouts.heads import StateHeadSettings
from etude.decide.readouts.servers import ChatLogprobs, SystemOne
from etude.decide.readouts.table import READOUTS
from etude.decide.registry import Registry
from etude.decide.settings import Calibration, ReadoutSettings
from etude.models.networks.passes import Array

_PRODUCER = "1"
"""Part of every version. Change it when the same entry would give other answers."""
_loading = threading.Lock()  # `transformers` changes the process's default dtype and device while it loads


@dataclass(frozen=True, slots=True)
class Reward:
    value: float
    input_tokens: int | None


class Decider:
    """Answers typed questions with the models of a registry: a file, or else the built-in one.

    Models load on first use. They are dropped to stay under `memory_gb`, by default half of the machine's memory.
    `batch_size` overrides that of every entry. Calls block, and may come from several threads.
    """

    def __init__(
        self,
        registry: Registry | Path | str | None = None,
        *,
        memory_gb: float | None = None,
        batch_size: int | None = None,
    ) -> None:
        if (memory_gb is not None and not memory_gb > 0) or (batch_size is not None and batch_size < 1):
            raise InputError("memory_gb and batch_size must be above zero")
        self.registry = registry if isinstance(registry, Registry) else Registry.load(registry)
        self._overrides = {"batch_size": batch_size} if batch_size else {}
        self.meter = Meter()
        """Counts the requests to servers. Replace it before the first."""
        self._settings: dict[str, ReadoutSettings] = {}
        self._cache = ModelCache[Readout[Any]](memory_gb * 1e9 if memory_gb else psutil.virtual_memory().total / 2)

    def ask(self, state: object, questions: Mapping[str, object], model: str | None = None) -> Decision:
        """`state` is text, a dictionary or a list, and each question a dictionary as on the wire."""
        [outcome] = self.ask_many([parse_request(state, questions)], model)
        if isinstance(outcome, EtudeError):
            raise outcome
        return outcome

    def ask_many(
        self, requests: Sequence[Request], model: str | None = None, read: Read | None = None
    ) -> list[Decision | EtudeError]:
        """One outcome for each request, in order. Raises only where none can succeed, as when the model cannot load.

        `read` takes the place of the method of that name, as a journal's does.
        """
        name, supported = self.registry.entry(model).name, self._question_types(model)
        parts = [_supported_part(request, supported) for request in requests]
        read = read or partial(self.read, model=name)
        readings = iter(read([part for part in parts if part]) if any(parts) else ())
        outcomes = (next(readings) if part else Reading((), 0) for part in parts)
        return [
            outcome if isinstance(outcome, EtudeError) else self._decision(name, request, outcome)
            for request, outcome in zip(requests, outcomes, strict=True)
        ]

    def read(self, requests: Sequence[Request], model: str | None = None) -> list[Reading[Logits] | EtudeError]:
        """The logits behind `ask_many`, before calibration."""
        with self._using(model) as readout:
            return list(read_confined(readout, requests))

    def rewards(self, exchanges: Sequence[tuple[str, str]], model: str | None = None) -> list[Reward | EtudeError]:
        """A reward model's scalar for each prompt and reply. Its entry must have the classifier readout."""
        with self._using(model) as readout:
            if not isinstance(readout, Classifier):
                raise InputError(f"{readout.settings.model} is no reward model: its readout is not classifier")
            outcomes = list(run_plans(readout.network, ([readout.reward(*exchange)] for exchange in exchanges)))
        return [one if isinstance(one, EtudeError) else Reward(one.results[0], one.input_tokens) for one in outcomes]

    def window(self, model: str | None = None) -> int | None:
        """The tokens that the model reads at once. None where it is on a server. Loads the model."""
        with self._using(model) as readout:
            return readout.window

    def version(self, model: str | None = None) -> str:
        return version_of(self.settings(model))

    def settings(self, model: str | None = None) -> ReadoutSettings:
        entry = self.registry.entry(model)
        if entry.name not in self._settings:
            self._settings[entry.name] = entry.settings().model_copy(update=self._overrides)
        return self._settings[entry.name]

    def fitted_question(self, model: str | None = None) -> Question | None:
        """The one question that the entry was fitted on."""
        settings = self.settings(model)
        if isinstance(settings, StateHeadSettings):
            return settings.question
        return settings.fitted.question if settings.fitted else None

    def loaded(self) -> list[str]:
        return self._cache.names()

    def _using(self, model: str | None) -> AbstractContextManager[Readout[Any]]:
        settings = self.settings(model)
        return self._cache.using(self.registry.entry(model).name, partial(self._load, settings))

    def _load(self, settings: ReadoutSettings) -> Readout[Any]:
        readout = READOUTS[settings.readout](settings)
        if isinstance(readout, SystemOne | ChatLogprobs):
            readout.endpoint.meter = self.meter
        return readout

    def _question_types(self, model: str | None) -> Sequence[QuestionType]:
        """What the registry declares is known without a look at the checkpoint."""
        return self.registry.entry(model).table.get("question_types") or self.settings(model).question_types

    def _decision(self, name: str, request: Request, reading: Reading[Logits]) -> Decision:
        supported, logits = self._question_types(name), iter(reading.results)
        answers: dict[str, Answer] = {
            key: answer(question, probabilities(self.settings(name), question, next(logits).values).tolist())
            if question.type in supported
            else Unsupported(question.type, tuple(supported))
            for key, question in request.questions.items()
        }
        shortened = any(one.shortened for one in reading.results)
        return Decision(name, answers, reading.input_tokens, reading.output_tokens, shortened)


def version_of(settings: ReadoutSettings) -> str:
    """Changes with the weights, the head or a setting that bears on answers, and not with a name or a path."""
    return digest(_PRODUCER, settings.fingerprint())


def probabilities(settings: ReadoutSettings, question: Question, logits: Array) -> Array:
    calibration = settings.calibration.get(question.type) or Calibration(temperature=settings.temperature)
    bias = [calibration.bias.get(option.key, 0.0) for option in question.options]
    return np.asarray(softmax(logits / calibration.temperature + bias))


def read_confined(readout: Readout[Any], requests: Sequence[Request]) -> Iterator[Reading[Logits] | EtudeError]:
    """A fault inside the model, such as a lack of memory, takes its whole batch down. Each half is then tried alone."""
    try:
        outcomes = list(readout.read(requests))
    except EtudeError:
        raise
    except Exception as error:
        if len(requests) == 1:
            yield EtudeError(f"{readout.settings.model} failed on this request: {type(error).__name__}: {error}")
        else:
            yield from read_confined(readout, requests[: len(requests) // 2])
            yield from read_confined(readout, requests[len(requests) // 2 :])
        return
    for outcome in outcomes:
        finite = isinstance(outcome, EtudeError) or all(np.isfinite(one.values).all() for one in outcome.results)
        yield outcome if finite else EtudeError(f"{readout.settings.model} gave a number that is not finite")


class _Sized(Protocol):
    @property
    def size(self) -> int:
        """Bytes."""


M = TypeVar("M", bound=_Sized)


class ModelCache(Generic[M]):
    """Models in memory. The least recently used are dropped to stay under the cap.

    A model in use is never dropped, and one that alone is over the cap still runs.
    A model's size is known once it has been loaded, so the first time it is loaded before room is made for it.
    """

    def __init__(self, cap: float) -> None:
        self._cap = cap
        self._models: dict[str, M] = {}
        """Least recently used first."""
        self._sizes: dict[str, int] = {}
        self._users: Counter[str] = Counter()
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return list(self._models.copy())

    @contextmanager
    def using(self, name: str, load: Callable[[], M]) -> Iterator[M]:
        """Threads take turns at one model, and run different models side by side."""
        with self._lock:
            self._users[name] += 1
            turn = self._turns[name]
        try:
            with turn:
                yield self._loaded(name, load)
        finally:
            with self._lock:
                self._users[name] -= 1

    def _loaded(self, name: str, load: Callable[[], M]) -> M:
        if (model := self._models.get(name)) is None:
            with _loading:
                self._make_room(self._sizes.get(name, 0))
                model = load()
        with self._lock:
            self._models.pop(name, None)
            self._models[name], self._sizes[name] = model, model.size
        self._make_room(0)
        return model

    def _make_room(self, needed: int) -> None:
        with self._lock:
            before = len(self._models)
            for name in [name for name in self._models if not self._users[name] and self._sizes[name]]:
                if needed + sum(self._sizes[held] for held in self._models) > self._cap:
                    del self._models[name]
            dropped = len(self._models) < before
        if dropped:
            gc.collect()  # a model's modules refer to each other


def _supported_part(request: Request, supported: Sequence[QuestionType]) -> Request | None:
    questions = {key: question for key, question in request.questions.items() if question.type in supported}
    return request.model_copy(update={"questions": questions}) if questions else None
