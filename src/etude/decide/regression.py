"""Softmax regression over a question's options, with its penalty and temperature chosen on held-back rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from etude.models.networks.passes import Array

Indices = NDArray[np.intp]

FOLDS = 5
_ENOUGH_HELD_BACK = 2000


@dataclass(frozen=True, slots=True)
class Examples:
    features: NDArray[np.float32]
    """Rows, options, features: one weight vector serves every option. Or rows, features: each option has its own."""
    keys: Indices
    """Rows, options: which bias each option takes, and -1 past a row's last option."""
    truth: Indices

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.features[rows], self.keys[rows], self.truth[rows])


@dataclass(frozen=True, slots=True)
class Penalty:
    """Half of each, times the sum of squares, is added to the mean loss."""

    weights: float
    bias: float
    least_weight: float = -np.inf


@dataclass(frozen=True, slots=True)
class Line:
    weights: Array
    bias: Array

    def logits(self, examples: Examples) -> Array:
        scores = examples.features @ self.weights.astype(np.float32) + self.bias[examples.keys]
        return np.where(examples.keys < 0, -np.inf, scores)


@dataclass(frozen=True, slots=True)
class Trial:
    """A penalty, and how the lines trained under it did on the rows that each had not seen."""

    penalty: Penalty
    lines: Sequence[Line]
    rows: Indices
    logits: Array
    """Already divided by the temperature."""
    temperature: float
    loss: float


def folds_of(groups: Sequence[str]) -> Indices:
    """Each row's fold, by a hash of its group. Groups are dealt out in the order of those."""
    return np.unique(groups, return_inverse=True)[1] % FOLDS


def fit_head(examples: Examples, folds: Indices, *, every_fold: bool = False) -> tuple[Line, Trial, Array, Array]:
    """On standardised features, whose means and deviations come last. Divide logits by the trial's temperature.

    With `every_fold`, the trial has the logits of all rows that can be held back, however many they are.
    """
    states = examples.features.astype(np.float64)
    # Padding is all zeros, and so is the "no" of a yes/no question that is asked once.
    real = np.asarray(states.any(axis=-1))
    mu, sd = states[real].mean(axis=0), states[real].std(axis=0) + 1e-6
    standard = replace(examples, features=np.where(real[..., None], (states - mu) / sd, 0).astype(np.float32))
    penalties = [Penalty(10.0**power, 0.1 / len(states)) for power in range(1, -6, -1)]
    line, trial = regress(standard, folds, penalties, temper=True)
    return line, _with_every_fold(standard, folds, trial) if every_fold else trial, mu, sd


# NumPy and SciPy each bring a BLAS, whose idle threads spin against the other's: a fit took five times as long.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def regress(examples: Examples, folds: Indices, penalties: Sequence[Penalty], *, temper: bool) -> tuple[Line, Trial]:
    """Try the penalties, strongest first, for as long as the held-back loss falls. Then train on every row.

    Rows whose fold is negative are never held back.
    """
    own = examples.features.ndim == 2
    shape = (examples.features.shape[-1], examples.keys.shape[1]) if own else examples.features.shape[-1]
    lines: Sequence[Line] = [Line(np.zeros(shape), np.zeros(examples.keys.max() + 1))] * FOLDS
    best = None
    for penalty in penalties:
        tried = _cross_validate(examples, folds, penalty, lines, temper)
        if best and tried.loss >= best.loss:
            break
        best, lines = tried, tried.lines
    assert best is not None
    return _train(examples, best.penalty, best.lines[0]), best


@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def _with_every_fold(examples: Examples, folds: Indices, trial: Trial) -> Trial:
    """Each line starts from nothing, since one that has seen its rows would keep a little of them."""
    start = Line(np.zeros_like(trial.lines[0].weights), np.zeros_like(trial.lines[0].bias))
    rows, logits = [trial.rows], [trial.logits]
    for fold in np.unique(folds[folds >= 0])[len(trial.lines) :]:
        rows.append(np.flatnonzero(folds == fold))
        line = _train(examples[np.flatnonzero(folds != fold)], trial.penalty, start)
        logits.append(line.logits(examples[rows[-1]]) / trial.temperature)
    return replace(trial, rows=np.concatenate(rows), logits=np.concatenate(logits))


def _cross_validate(
    examples: Examples, folds: Indices, penalty: Penalty, starts: Sequence[Line], temper: bool
) -> Trial:
    """Many rows need only some of the folds."""
    lines, held = [], list[Indices]()
    for fold, start in zip(np.unique(folds[folds >= 0]), starts, strict=False):
        lines.append(_train(examples[np.flatnonzero(folds != fold)], penalty, start))
        held.append(np.flatnonzero(folds == fold))
        if sum(map(len, held)) >= _ENOUGH_HELD_BACK:
            break
    rows = np.concatenate(held)
    logits = np.concatenate([line.logits(examples[some]) for line, some in zip(lines, held, strict=True)])
    temperature = _temperature(logits, examples.truth[rows]) if temper else 1.0
    return Trial(
        penalty, lines, rows, logits / temperature, temperature, _loss(logits / temperature, examples.truth[rows])
    )


def _temperature(logits: Array, truth: Indices) -> float:
    """As if one more row had been wrong: rows that are all right would otherwise drive it to zero."""
    finite = np.isfinite(logits)
    spread = (
        np.where(finite, logits, 0).sum(axis=1) / finite.sum(axis=1) - logits[np.arange(len(truth)), truth]
    ).mean()

    def loss(log: float) -> float:
        return _loss(logits / np.exp(log), truth) - float(spread / np.exp(log)) / len(truth)

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x))


def _loss(logits: Array, truth: Indices) -> float:
    return float(-log_softmax(logits, axis=1)[np.arange(len(truth)), truth].mean())


def _train(examples: Examples, penalty: Penalty, start: Line) -> Line:
    size, rows, real = start.weights.size, np.arange(len(examples.truth)), examples.keys >= 0
    strength = np.repeat([penalty.weights, penalty.bias], [size, start.bias.size])

    def unpack(vector: Array) -> Line:
        return Line(vector[:size].reshape(start.weights.shape), vector[size:])

    def objective(vector: Any) -> tuple[float, Array]:
        logprobs = log_softmax(unpack(vector).logits(examples), axis=1)
        errors = np.exp(logprobs)
        errors[rows, examples.truth] -= 1
        axes = list(range(examples.features.ndim - 1))
        by_weight = np.tensordot(examples.features, errors.astype(np.float32), (axes, axes))
        by_bias = np.bincount(examples.keys[real], errors[real], start.bias.size)
        loss = -logprobs[rows, examples.truth].mean() + strength @ vector**2 / 2
        return loss, np.concatenate([by_weight.ravel(), by_bias]) / len(rows) + strength * vector

    first = np.concatenate([np.maximum(start.weights.ravel(), penalty.least_weight), start.bias])
    bounded = np.isfinite(penalty.least_weight)
    bounds = [(penalty.least_weight, np.inf)] * size + [(-np.inf, np.inf)] * start.bias.size if bounded else None
    found = minimize(
        objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 300, "ftol": 1e-7}
    )
    return unpack(found.x)
