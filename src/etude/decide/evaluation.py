"""How good a model's probabilities are on labelled rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.decide.decider import Decider
from etude.decide.journal import Journal
from etude.decide.labelled import QUESTION_ID, Labelled, answered
from etude.decide.questions import Answer, NoulAnswer, Unsupported
from etude.models.networks.sources import read_arrays

_BINS = 15


@dataclass(frozen=True, slots=True)
class Metrics:
    n: int
    accuracy: float
    auroc: float | None
    """The mean over options of each against the rest. None where no option is both right and wrong somewhere."""
    brier: float
    """The squared error summed over options; with two options, that of one of them."""
    calibration_error: float
    """The gap between the top probability and the accuracy, averaged over 15 bins of equal width by their rows."""


@dataclass(frozen=True, slots=True)
class Evaluation:
    model: str
    metrics: Metrics
    skipped: int
    """Rows that were too long for the model."""
    seen: int
    """Rows that are left out since the model was fitted on them."""


def evaluate(
    decider: Decider,
    rows: Sequence[Labelled],
    model: str | None = None,
    progress: Progress | None = None,
    journal: Journal | None = None,
) -> Evaluation:
    name, fitted = decider.registry.entry(model).name, decider.settings(model).fitted
    seen = set(read_arrays(fitted.rows.path(), trusted=False)["rows"].tolist()) if fitted else set()
    unseen = [row for row in rows if row.fingerprint not in seen]
    if rows and not unseen:
        raise InputError(f"{name} was fitted on every one of these rows. Evaluate it on others")
    read = (journal or Journal()).around(decider.settings(name), lambda some: decider.read(some, name))
    found = answered(unseen, lambda some: decider.ask_many(some, name, read), progress or Progress())
    shares = [_shares(decision.answers[QUESTION_ID], name) for _, decision in found]
    metrics = measure(shares, [row.label for row, _ in found])
    return Evaluation(name, metrics, len(unseen) - len(found), len(rows) - len(unseen))


def measure(probabilities: Sequence[Mapping[str, float]], labels: Sequence[str]) -> Metrics:
    rows = list(zip(probabilities, labels, strict=True))
    right = np.array([max(shares, key=shares.__getitem__) == label for shares, label in rows])
    top = np.array([max(shares.values()) for shares in probabilities])
    gaps = np.bincount(np.minimum(top * _BINS, _BINS - 1).astype(int), weights=top - right)
    return Metrics(
        n=len(rows),
        accuracy=float(right.mean()),
        auroc=_auroc(rows),
        brier=float(np.mean([_squared_error(*row) for row in rows])),
        calibration_error=float(np.abs(gaps).sum() / len(rows)),
    )


def _squared_error(shares: Mapping[str, float], label: str) -> float:
    total = sum((share - (key == label)) ** 2 for key, share in shares.items())
    return total / 2 if len(shares) == 2 else total


def _auroc(rows: Sequence[tuple[Mapping[str, float], str]]) -> float | None:
    by_key: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for shares, label in rows:
        for key, share in shares.items():
            by_key[key][key == label].append(share)
    areas = [_area(right, wrong) for wrong, right in by_key.values() if right and wrong]
    return float(np.mean(areas)) if areas else None


def _area(right: list[float], wrong: list[float]) -> float:
    """Mann and Whitney's U as a share of the pairs, a tie counting half."""
    ranks = rankdata(right + wrong)[: len(right)]
    return float((ranks.mean() - (len(right) + 1) / 2) / len(wrong))


def _shares(answer: Answer, model: str) -> Mapping[str, float]:
    if isinstance(answer, Unsupported):
        raise InputError(
            f"{model} answers no {answer.question_type} questions, only: {', '.join(answer.supported_types)}"
        )
    return {"true": answer.noul, "false": 1 - answer.noul} if isinstance(answer, NoulAnswer) else answer.probabilities
