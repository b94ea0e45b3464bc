"""`fit`: learn a calibration, a probe or a head on a frozen model, from labelled rows, and add it to a registry."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.decide.decider import Decider, probabilities, read_confined
from etude.decide.fitting.labelled import Labelled, answered
from etude.decide.fitting.metrics import Metrics, measure
from etude.decide.fitting.regression import FOLDS, Examples, Indices, Line, Penalty, Trial, regress
from etude.decide.fitting.saving import Destination
from etude.decide.journal import Journal
from etude.decide.readouts.base import Read
from etude.decide.readouts.candidates import CandidateSettings
from etude.decide.readouts.probe import CandidateStates
from etude.decide.readouts.state_head import Embedding
from etude.decide.settings import Calibration, LocalSettings, ReadoutSettings
from etude.models.networks.passes import Array

METHODS = ("calibration", "probe", "head")
FEWEST_ROWS = 10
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
    destination, base, kind = Destination(into, name), decider.settings(model), rows[0].question.type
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


def _check(rows: Sequence[Labelled], method: str) -> None:
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}, only: {', '.join(METHODS)}")
    if len(rows) < FEWEST_ROWS or len({_group(row) for row in rows}) < 2:
        raise InputError(f"a fit needs {FEWEST_ROWS} rows in two groups or more, and there are {len(rows)} rows")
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
    real = states.any(axis=-1)  # padding is all zeros, and so is the "no" of a yes/no question that is asked once
    mu, sd = states[real].mean(axis=0), states[real].std(axis=0) + 1e-6
    examples = _examples(read, keys, np.where(real[..., None], (states - mu) / sd, 0))
    penalties = [Penalty(10.0**power, 0.1 / len(read)) for power in range(1, -6, -1)]
    line, trial = regress(examples, _folds(read), penalties, temper=True)
    return _calibration(trial.temperature, keys, line, trial), {"mu": mu, "sd": sd, "w": line.weights}, trial


def _calibration(temperature: float, keys: dict[str, int], line: Line, trial: Trial) -> Calibration:
    above_rare = (line.bias - line.bias[len(keys) :].sum()) / trial.temperature
    bias = {key: round(float(above_rare[index]), 5) for key, index in keys.items()}
    return Calibration(temperature=float(f"{temperature:.6g}"), bias=bias)


def _keys(read: _Read) -> dict[str, int]:
    """The options that get a bias, numbered. Those that few rows offer share the next number."""
    offered = Counter(key for row, _ in read for key in row.keys)
    return {key: index for index, key in enumerate(key for key in offered if offered[key] >= FEWEST_ROWS)}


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
    """Groups are dealt out in the order of their hashes."""
    return np.unique([_group(row) for row, _ in read], return_inverse=True)[1] % FOLDS


def _measure(read: _Read, shares: Any) -> Metrics:
    by_key = [dict(zip(row.keys, map(float, one), strict=False)) for (row, _), one in zip(read, shares, strict=True)]
    return measure(by_key, [row.label for row, _ in read])
