"""Learning a calibration, a probe or a head on a frozen model, from labelled rows, as a new entry of a registry."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors.numpy import save
from scipy.special import softmax

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.decide.decider import Decider, probabilities, read_confined
from etude.decide.evaluation import Metrics, measure
from etude.decide.journal import Journal
from etude.decide.labelled import Labelled, answered
from etude.decide.questions import read_object
from etude.decide.readouts.base import Read
from etude.decide.readouts.candidates import CandidateSettings, CandidateStates
from etude.decide.readouts.heads import Embedding
from etude.decide.registry import BUILT_IN, Registry
from etude.decide.regression import Examples, Indices, Line, Penalty, Trial, fit_head, folds_of, regress
from etude.decide.settings import Calibration, LocalSettings, ReadoutSettings
from etude.files.writing import check_writable, saving, write_text, writing
from etude.models.networks.passes import Array

_METHODS = ("calibration", "probe", "head")
_FEWEST_ROWS = 10

_LOCATIONS = ("model", "base_model", "tokenizer", "adapter", "repo")
_MOST_CANDIDATES = 1_000_000  # a probe holds a hidden state for each, all in memory
_Read = Sequence[tuple[Labelled, Array]]


@dataclass(frozen=True, slots=True)
class Fit:
    model: str
    """The new entry's name."""
    registry: Path
    method: str
    rows: int
    skipped: int
    """Rows that were too long for the model."""
    temperature: float
    held_back: Metrics
    """On rows left out in turn. They also chose the penalty and the temperature, so it flatters a little."""
    before: Metrics | None
    """For a calibration: the same rows without it."""


def fit(
    decider: Decider,
    rows: Sequence[Labelled],
    *,
    name: str,
    into: Path,
    model: str | None = None,
    method: str = "calibration",
    progress: Progress | None = None,
    journal: Journal | None = None,
) -> Fit:
    """Fit on top of the decider's `model`, and save the result as the entry `name` in the registry file `into`.

    A missing file starts as a copy of the built-in registry. An entry that `fit` did not make is never replaced.
    """
    _check(rows, method)
    destination, base, kind = _Destination(into, name), decider.settings(model), rows[0].question.type
    ask: Read
    if method == "calibration":
        if kind not in base.question_types:
            raise InputError(f"{base.model} answers no {kind} questions, so there is nothing to calibrate")
        settings, ask = base, lambda some: decider.read(some, model)
    else:
        settings = _frozen(base, method, rows[0])
        ask = partial(read_confined, (CandidateStates if method == "probe" else Embedding)(settings))
    found = answered(rows, (journal or Journal()).around(settings, ask), progress or Progress())
    read = [(row, reading.results[0].values) for row, reading in found]
    kept = [row for row, _ in read]
    _check(kept, method)

    calibration, arrays, trial = _calibrate(read) if method == "calibration" else _train_head(read)
    destination.save(
        settings.model_copy(update={"calibration": {**settings.calibration, kind: calibration}}), arrays, kept
    )
    held = [read[index] for index in trial.rows]
    held_back = _measure(held, softmax(trial.logits, axis=1))
    before = None if arrays else _measure(held, [probabilities(base, row.question, logits) for row, logits in held])
    return Fit(name, into, method, len(kept), len(rows) - len(kept), calibration.temperature, held_back, before)


class _Destination:
    """A registry entry and a safetensors file beside it. Checks before any work that they can be written."""

    def __init__(self, registry: Path, name: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise InputError(f"the name {name!r} must be made of letters, digits, dots and dashes")
        self._registry, self._name = registry.absolute(), name
        self._document()
        check_writable(registry, "Name a registry in another folder")

    def save(self, settings: ReadoutSettings, head: Mapping[str, Array], rows: Sequence[Labelled]) -> None:
        """The arrays go first, under a name of their own, so a crash leaves the entry that was there whole."""
        arrays = {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in head.items()}
        content = save(arrays | {"rows": np.unique([row.fingerprint for row in rows])}, metadata={"version": "1"})
        file = self._registry.with_name(f"{self._name}.{hashlib.sha256(content).hexdigest()[:8]}.safetensors")
        entry = self._entry(settings, file.name, bool(head), rows)
        with saving(file.parent), FileLock(file.with_name(f".{self._registry.name}.lock")):
            with writing(file) as draft:  # an equal fit has the same name
                draft.buffer.write(content)
            document = self._document()
            document["models"][self._name] = entry
            write_text(self._registry, json.dumps(document, indent=2, ensure_ascii=False) + "\n")

    def _document(self) -> dict[str, Any]:
        source = self._registry if self._registry.exists() else BUILT_IN
        existing = Registry.load(source).entries.get(self._name)
        if existing and "fitted" not in existing.table:
            raise InputError(
                f"the registry already has a model {self._name!r}, which was not fitted. Choose another name"
            )
        return read_object(source)

    def _entry(self, settings: ReadoutSettings, file: str, has_head: bool, rows: Sequence[Labelled]) -> dict[str, Any]:
        config = settings.model_dump(mode="json", exclude_defaults=True, exclude={"fitted"})
        if "question" in config:
            config["question"] = dict(settings)["question"].model_dump()  # with its type, which is a default
        if isinstance(settings, LocalSettings) and (source := settings.weights().source).on_hub:
            config["revision"] = source.commit() or settings.revision
        same = all(row.question == rows[0].question for row in rows)
        question = {"question": rows[0].question.model_dump()} if same else {}
        if has_head:
            config |= {"head": file} | (question if settings.readout == "state_head" else {})
        config = self._portable(config) | {"fitted": {"rows": file} | ({} if "question" in config else question)}
        model, backend = config.pop("model"), config.pop("backend")
        return {"model": model, "backend": backend, "description": f"Fitted on {len(rows)} rows", "config": config}

    def _portable(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Paths inside the registry's folder become relative, so that the folder can be moved."""
        folder, result = self._registry.parent.resolve(), dict(table)
        for key, value in table.items():
            if isinstance(value, dict) and "file" in value:
                result[key] = self._portable(value)
            elif key in _LOCATIONS and isinstance(value, str) and Path(value).is_relative_to(folder):
                result[key] = f"./{Path(value).relative_to(folder).as_posix()}"
        return result


def _check(rows: Sequence[Labelled], method: str) -> None:
    if method not in _METHODS:
        raise InputError(f"there is no method {method!r}, only: {', '.join(_METHODS)}")
    if len(rows) < _FEWEST_ROWS or len({_group(row) for row in rows}) < 2:
        raise InputError(f"a fit needs {_FEWEST_ROWS} rows in two groups or more, and there are {len(rows)} rows")
    if len({row.label for row in rows}) < 2:
        raise InputError(f"every row has the label {rows[0].label!r}. Add rows with another")
    if len({row.question.type for row in rows}) > 1:
        raise InputError("the rows mix types of question. Fit one type at a time")
    if method == "head" and any(row.question != rows[0].question for row in rows):
        raise InputError("a head answers one question, and the rows ask several. Fit a probe instead")
    if method == "probe" and len(rows) * max(len(row.keys) for row in rows) > _MOST_CANDIDATES:
        raise InputError(f"a probe takes at most {_MOST_CANDIDATES:,} rows times options. Take a sample, or fit a head")


def _frozen(base: ReadoutSettings, method: str, row: Labelled) -> Any:
    """The settings under which the base's weights give hidden states, with what it has learned left behind."""
    if not isinstance(base, LocalSettings) or base.backend == "llama":
        raise InputError(f"a {method} needs hidden states, which {base.model} does not give. Fit a calibration instead")
    kind = CandidateSettings if method == "probe" else LocalSettings
    inherited = CandidateSettings if isinstance(base, CandidateSettings) else LocalSettings
    names = (kind.model_fields.keys() & inherited.model_fields.keys()) - {"temperature", "calibration", "fitted"}
    own = {"readout": "probe" if method == "probe" else "state_head", "question_types": [row.question.type]}
    return kind.model_validate({name: getattr(base, name) for name in names} | own)


def _calibrate(read: _Read) -> tuple[Calibration, dict[str, Array], Trial]:
    """The one weight is the inverse of the temperature."""
    keys, count = _keys(read), len(read)
    examples = _examples(read, keys, _padded([(logits - logits.mean())[:, None] for _, logits in read]))
    penalties = [Penalty(0.01 / count, strength / count, least_weight=1e-3) for strength in (100, 10, 1, 0.1, 0.01)]
    line, trial = regress(examples, _folds(read), penalties, temper=False)
    return _calibration(1 / line.weights[0], keys, line, trial), {}, trial


def _train_head(read: _Read) -> tuple[Calibration, dict[str, Array], Trial]:
    keys = _keys(read)
    states = _padded([values for _, values in read])
    line, trial, mu, sd = fit_head(_examples(read, keys, states), _folds(read))
    return _calibration(trial.temperature, keys, line, trial), {"mu": mu, "sd": sd, "w": line.weights}, trial


def _calibration(temperature: float, keys: dict[str, int], line: Line, trial: Trial) -> Calibration:
    above_rare = (line.bias - line.bias[len(keys) :].sum()) / trial.temperature
    bias = {key: round(float(above_rare[index]), 5) for key, index in keys.items()}
    return Calibration(temperature=float(f"{temperature:.6g}"), bias=bias)


def _keys(read: _Read) -> dict[str, int]:
    """The options that get a bias, numbered. Those that few rows offer share the next number."""
    offered = Counter(key for row, _ in read for key in row.keys)
    return {key: index for index, key in enumerate(key for key in offered if offered[key] >= _FEWEST_ROWS)}


def _examples(read: _Read, keys: dict[str, int], features: Array) -> Examples:
    options = _padded([np.array([keys.get(key, len(keys)) for key in row.keys]) for row, _ in read], -1)
    return Examples(features.astype(np.float32), options, np.array([row.keys.index(row.label) for row, _ in read]))


def _padded(rows: Sequence[Any], filler: int = 0) -> Any:
    table = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), filler, dtype=rows[0].dtype)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return table


def _group(row: Labelled) -> str:
    return digest(row.state if row.group is None else row.group)


def _folds(read: _Read) -> Indices:
    return folds_of([_group(row) for row, _ in read])


def _measure(read: _Read, shares: Any) -> Metrics:
    by_key = [dict(zip(row.keys, map(float, one), strict=False)) for (row, _), one in zip(read, shares, strict=True)]
    return measure(by_key, [row.label for row, _ in read])
