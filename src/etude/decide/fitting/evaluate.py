"""`eval`: measure a model on labelled rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.decide.answers import Answer, NoulAnswer, Unsupported
from etude.decide.decider import Decider
from etude.decide.fitting.labelled import QUESTION_ID, Labelled, answered
from etude.decide.fitting.metrics import Metrics, measure
from etude.decide.journal import Journal
from etude.models.networks.sources import read_arrays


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
    marks = set(read_arrays(fitted.rows.path(), trusted=False)["rows"].tolist()) if fitted else set()
    unseen = [row for row in rows if row.mark not in marks]
    if rows and not unseen:
        raise InputError(f"{name} was fitted on every one of these rows. Evaluate it on others")
    read = (journal or Journal()).around(decider.settings(name), lambda some: decider.read(some, name))
    found = answered(unseen, lambda some: decider.ask_many(some, name, read), progress or Progress())
    shares = [_shares(decision.answers[QUESTION_ID], name) for _, decision in found]
    metrics = measure(shares, [row.label for row, _ in found])
    return Evaluation(name, metrics, len(unseen) - len(found), len(rows) - len(unseen))


def _shares(answer: Answer, model: str) -> Mapping[str, float]:
    if isinstance(answer, Unsupported):
        raise InputError(
            f"{model} answers no {answer.question_type} questions, only: {', '.join(answer.supported_types)}"
        )
    return {"true": answer.noul, "false": 1 - answer.noul} if isinstance(answer, NoulAnswer) else answer.probabilities
