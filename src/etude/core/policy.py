"""What answers a task, and how a learner proposes a better one."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Protocol

from etude.core.attempts import Attempt, Origin, Score
from etude.core.errors import EtudeError
from etude.core.hashing import short_id
from etude.core.tasks import Task


@dataclass(frozen=True, slots=True)
class Policy:
    model: str
    """A hub id, a folder as `etude.toml` names it, or a model's name on the server at `base_url`."""
    revision: str | None = None
    """The hub's commit, or a digest of the folder. A server does not say."""
    base_url: str | None = None
    adapter: str | None = None
    """A digest of a LoRA adapter's files."""
    skill: str | None = None
    """A digest of a skill's folder."""
    command: str | None = None
    """The user's agent, quoted as for a shell. It runs in the model's place."""
    examples: str | None = None
    """A digest of an index of train rows, of which the nearest precede each question."""
    constraint: str | None = None
    """A digest of what its decoding is held to."""
    head: str | None = None
    """A digest of a classifier, which answers alone. `model` is then its encoder."""
    fallback: str | None = None
    """A digest of the rule by which all that is a student, and hands some requests to the teacher."""

    @property
    def id(self) -> str:
        return short_id(self)

    @property
    def learned(self) -> list[str]:
        """The digests of its examples, constraint, head and fallback."""
        return [one for one in (self.examples, self.constraint, self.head, self.fallback) if one]

    @property
    def student(self) -> "Policy":
        return replace(self, fallback=None)

    def on(self, engine: "Policy") -> "Policy":
        """The other's model, asked in this one's way."""
        own = {name: getattr(self, name) for name in ("skill", "examples", "constraint", "fallback")}
        return replace(engine, **own)


@dataclass(frozen=True, slots=True)
class TrainSplit:
    """All that a learner may see."""

    tasks: Sequence[Task]
    attempts: Sequence[Attempt]
    seed: int
    scores: Mapping[str, Score] = field(default_factory=dict)
    """A judge's newest, by attempt id."""
    rejected: Set[str] = frozenset()
    """The ids of the pairs that a person has rejected."""
    lost: Sequence[str] = ()
    """Edits to a skill that were tried in earlier rounds, and did not help."""
    original: Callable[[Attempt], Attempt] = lambda attempt: attempt
    """An attempt as it was first stored, before any run took it over."""


@dataclass(frozen=True, slots=True)
class Observation:
    """An attempt that an edit to a skill was learned from."""

    attempt: str
    pattern: str = ""
    """What the teacher saw in it. Empty where the attempt itself became a worked example."""
    quote: str = ""
    """The words of the attempt that show the pattern."""


@dataclass(frozen=True, slots=True)
class Training:
    """How a candidate was made."""

    method: str
    parent: str
    """The id of the policy that it builds on."""
    rows: Mapping[Origin, int]
    skipped: Mapping[str, int]
    """Rows that could not be used, by reason."""
    verified: bool
    losses: Sequence[float]
    """One for each step."""
    edit: str = ""
    """What was changed in the skill, where that is how it was made."""
    evidence: Sequence[Observation] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    policy: Policy
    training: Training


class NothingToLearn(EtudeError):
    """The attempts gave a learner no row to train on."""


class Learner(Protocol):
    @property
    def identity(self) -> object:
        """Its settings, as a JSON value. A run is resumed only under the same ones."""

    def propose(self, current: Policy, train: TrainSplit) -> Sequence[Candidate]:
        """At least one candidate that builds on `current`. Raises NothingToLearn otherwise."""
