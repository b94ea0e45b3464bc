"""The methods that fit something small to all rows at once, and leave the language model's weights alone."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from etude.core.attempts import Attempt
from etude.core.hashing import digest
from etude.core.policy import Candidate, NothingToLearn, Policy, Training
from etude.core.tasks import Task
from etude.files.cache import folder_digests
from etude.methods.method import Options, Round, without_attempts
from etude.models.embedding import EmbeddingModel
from etude.models.encoder import Encoder, Vectors
from etude.models.loading import Checkpoint, hub_revision, load_tokenizer
from etude.models.spending import Step
from etude.project.context import ProjectContext

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_KNOWN_IN_ENGLISH = 0.75  # of the words. The English encoder has about 90% of English ones, and half of Spanish ones
_QUESTIONS_READ = 500
_EMBEDDED_AT_ONCE = 2048


class Fitted(ABC):
    """A round costs so little that a winner is fitted again on all of train."""

    rounds, held_back_share = 1, 0.0
    stops_without_candidate, trains_weights = True, False
    trial: int | None = None
    has_curve = True
    """Whether more rows make it better."""

    def __init__(self, context: ProjectContext, options: Options) -> None:
        self.context, self.seed = context, options.seed
        self._vectors: dict[tuple[EmbeddingModel, str], Vectors] = {}

    @cached_property
    def identity(self) -> Mapping[str, object]:
        name = self.context.config.train.encoder
        folder = self.context.provider.place(name) if name else None
        return {"encoder": digest(folder_digests(folder)) if folder and folder.is_dir() else name}

    def baseline(self, current: Policy) -> Policy:
        return current

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        return

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterable[Step]:
        return ()

    def run_round(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Round:
        return self.refit(number, policy, train, ())

    def refit(self, number: int, policy: Policy, train: Sequence[Task], further: Sequence[Task]) -> Round:
        """The round again, with further rows wherever they cost little."""
        try:
            candidate = self.fit(number, policy, train, further)
        except NothingToLearn as reason:
            return without_attempts(policy, len(train) + len(further), None, str(reason))
        self.context.store.policies.add(policy)
        self.context.store.policies.add(candidate.policy, candidate.training)
        return without_attempts(policy, len(train) + len(further), candidate)

    @abstractmethod
    def fit(self, number: int, policy: Policy, train: Sequence[Task], further: Sequence[Task]) -> Candidate: ...

    def embed(self, encoder: Encoder, questions: Sequence[str]) -> Vectors:
        keys = [(encoder.model, encoder.text(question)) for question in questions]
        owed = [(key, question) for key, question in zip(keys, questions, strict=True) if key not in self._vectors]
        for start in range(0, len(owed), _EMBEDDED_AT_ONCE):
            if start:
                self.context.progress.require_time(0)
            some = dict(owed[start : start + _EMBEDDED_AT_ONCE])
            self._vectors.update(zip(some, encoder.embed(list(some.values())), strict=True))
        return np.stack([self._vectors[key] for key in keys])


def encoder_for(context: ProjectContext, questions: Sequence[str]) -> Encoder:
    """That of `[train]`, or else the smallest that knows the questions' words."""
    encoder = Encoder.of(EmbeddingModel(ENGLISH_ENCODER), questions)
    name = context.config.train.encoder or _default_encoder(map(encoder.text, questions[:_QUESTIONS_READ]))
    folder = context.provider.place(name)
    model = EmbeddingModel(str(folder)) if folder.is_dir() else EmbeddingModel(name, hub_revision(name))
    return replace(encoder, model=model)


def training_on(method: str, parent: Policy, rows: Sequence[Attempt]) -> Training:
    origins = {origin: sum(row.origin == origin for row in rows) for origin in sorted({row.origin for row in rows})}
    return Training(method, parent.id, origins, {}, True, ())


def _default_encoder(texts: Iterable[str]) -> str:
    words = re.findall(r"[^\W\d_]+", " ".join(texts).lower())
    vocabulary = load_tokenizer(Checkpoint(ENGLISH_ENCODER)).get_vocab()
    known = sum(word.isascii() and word in vocabulary for word in words)
    return ENGLISH_ENCODER if known >= _KNOWN_IN_ENGLISH * len(words) else MULTILINGUAL_ENCODER
