"""A classifier on a small text encoder: first on the encoder as it comes, and in a second round on a tuned copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from etude.core.attempts import Attempt
from etude.core.hashing import digest
from etude.core.policy import Candidate, NothingToLearn, Policy
from etude.core.tasks import Task, hold_back, task_set
from etude.decide.regression import Examples, Indices, fit_head, folds_of
from etude.envs.builtin import BuiltIn
from etude.files.cache import Stage
from etude.methods.constrained import constraint_for, repeated_answers
from etude.methods.fitted import Fitted, encoder_for, training_on
from etude.methods.method import without_requests
from etude.methods.references import verified_references
from etude.models.embedding import EmbeddingModel
from etude.models.encoder import Encoder, Vectors, question_of
from etude.models.head import Head
from etude.project.context import ProjectContext
from etude.store.mistakes import SURE, Dispute

_NO_LABELS = "the answers are no labels"
_UNSEEN_SHARE, _MOST_UNSEEN = 0.1, 300
"""Rows that a tuned encoder is not shown, on which its head is calibrated."""

_Fit = tuple[Vectors, Vectors, Vectors]
"""The weight, the bias, and by label and row the logits of a head that was fitted without that row's fold."""


@dataclass(frozen=True, slots=True)
class _Row:
    task: Task
    attempt: Attempt
    labels: Sequence[str]

    @property
    def question(self) -> str:
        return question_of(self.attempt.transcript.prompt)


class EncoderHead(Fitted):
    rounds = 2

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        if reason := without_requests(context):
            return reason
        constraint = constraint_for(context.environment, context.learnable)
        if constraint and constraint.kind == "json":  # a few objects that repeat are labels too
            constraint = repeated_answers(context.learnable)
        return None if constraint and constraint.labels else _NO_LABELS

    def fit(self, number: int, policy: Policy, train: Sequence[Task], further: Sequence[Task]) -> Candidate:
        rows = self._rows([*train, *further])
        if len({row.task.group for row in rows}) < 2 or len({tuple(row.labels) for row in rows}) < 2:
            raise NothingToLearn("A head needs rows of two groups and two labels.")
        if policy.head:
            seen, _ = hold_back(train, _UNSEEN_SHARE, _MOST_UNSEEN)
            encoder, tuned_on = self._tuned(policy.head, seen), {task.id for task in seen}
            folds = np.array([-(row.task.id in tuned_on) for row in rows])
        else:
            encoder = encoder_for(self.context, [row.question for row in rows])
            folds = folds_of([digest(row.task.group) for row in rows])
        labels, several = sorted({label for row in rows for label in row.labels}), self._takes_several
        vectors = self.embed(encoder, [row.question for row in rows])
        weight, bias, unseen = self._weights(vectors, targets := _targets(rows, labels), folds)
        head = Head(encoder, labels, several, weight, bias)
        name = policy.model if policy.head else self.context.config.train.encoder or encoder.model.name
        made = Policy(name, encoder.model.revision, head=self.context.provider.learned.write(head.save))
        if not policy.head:  # a tuned encoder has learned the labels of its rows, wrong ones too
            self.context.store.disputes.add(made.id, _disputes(head, rows, targets, unseen))
        return Candidate(made, training_on("head", policy, [row.attempt for row in rows]))

    @property
    def _takes_several(self) -> bool:
        return self.context.config.env.get("match") == "set"

    def _rows(self, tasks: Sequence[Task]) -> list[_Row]:
        environment, by_id, rows = self.context.environment, {task.id: task for task in tasks}, []
        for attempt in verified_references(self.context, tasks):
            task = by_id[str(attempt.task_id)]
            own = environment.labels(task) if isinstance(environment, BuiltIn) else ()
            rows.append(_Row(task, attempt, own if own or self._takes_several else [attempt.transcript.reply]))
        return rows

    def _weights(self, vectors: Vectors, targets: NDArray[np.bool_], folds: Indices) -> _Fit:
        """Of several labels, each is a question of its own, with no and yes for its options."""
        if not self._takes_several:
            return _regress(vectors, targets.argmax(axis=1), targets.shape[1], folds)
        lines = []
        for column in targets.T:
            self.context.progress.require_time(0)
            lines.append(_regress(vectors, column.astype(np.intp), 2, folds))
        weight, bias, unseen = (np.stack([yes - no for no, yes in part]) for part in zip(*lines, strict=True))
        return weight, bias, unseen

    def _tuned(self, start: str, tasks: Sequence[Task]) -> Encoder:
        provider = self.context.provider
        head = Head.load(provider.learned.verified(start))

        def produce(artifacts: Path, _work: Path) -> None:
            from etude.train.encoder import tune_encoder

            rows = self._rows(tasks)
            texts = [head.encoder.text(row.question) for row in rows]
            vectors = self.embed(head.encoder, [row.question for row in rows])
            tune_encoder(head, texts, vectors, _targets(rows, head.labels), self.seed, artifacts, provider.progress)

        stage = Stage("encoder", "1", (start, task_set(tasks)), self.seed)
        return replace(head.encoder, model=EmbeddingModel(provider.cache.run(stage, produce, str).value))


def _targets(rows: Sequence[_Row], labels: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([[label in row.labels for label in labels] for row in rows])


def _regress(vectors: Vectors, truth: Indices, options: int, folds: Indices) -> _Fit:
    """`decide`'s head, with its standardising and its temperature folded into one weight and bias."""
    examples = Examples(vectors, np.tile(np.arange(options), (len(truth), 1)), truth)
    line, trial, mu, sd = fit_head(examples, folds, every_fold=True)
    unseen = np.zeros((options, len(truth)), np.float32)
    unseen[:, trial.rows] = trial.logits.T
    weight, bias = line.weights.T / sd, line.bias - (mu / sd) @ line.weights
    return (weight / trial.temperature).astype(np.float32), (bias / trial.temperature).astype(np.float32), unseen


def _disputes(head: Head, rows: Sequence[_Row], targets: NDArray[np.bool_], unseen: Vectors) -> Iterator[Dispute]:
    """Of several labels, one that is surely wrong or surely missing is enough."""
    for row, own, logits in zip(rows, targets, unseen.T, strict=True):
        against = expit(np.where(own, -logits, logits)) if head.several else softmax(logits)[~own]
        if (confidence := float(against.max())) >= SURE:
            yield Dispute(row.task.digest, head.answer(logits)[0], confidence)
