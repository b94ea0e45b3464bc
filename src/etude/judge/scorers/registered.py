"""What the scorers share whose model is an entry of a registry."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from etude.core.budget import Budget, BudgetSpent, Meter
from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.hashing import digest
from etude.decide.decider import Decider
from etude.decide.readouts.servers import ServerSettings
from etude.decide.registry import Registry
from etude.judge.cases import Case, Opinion
from etude.judge.settings import JudgeSettings
from etude.models.endpoint import UpstreamError


class RegisteredScorer(ABC):
    producer: ClassVar[str]
    """Change it when the same model would give a case another score."""
    readout: ClassVar[str | None] = None
    """For a hub id or a path, which has no entry to name one."""
    batch_size = 32

    def __init__(self, settings: JudgeSettings, root: Path, budget: Budget) -> None:
        registry = Registry.load(root / Path(settings.registry).expanduser() if settings.registry else None)
        readout = None if settings.name in registry.entries else self.readout
        try:
            self.decider = Decider(registry.including(settings.name, readout, root))
            self.model = self.decider.registry.entry(settings.name).name
        except InputError as error:
            raise InputError(f"[judge] {error}. Check name and registry in etude.toml") from None
        self.meter = self.decider.meter = Meter(settings.name, budget)
        self.name = f"{settings.kind}:{self.model}"
        self.max_chars = settings.max_chars
        self.version = digest(settings.kind, self.producer, self.decider.version(self.model), self.max_chars)

    def score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        """A server's client counts its requests. In this process, each case is one call."""
        if isinstance(self.decider.settings(self.model), ServerSettings):
            return _confined(self._score(cases))
        for paid in range(len(cases)):
            try:
                self.meter.spend()
            except BudgetSpent as error:
                return [*(_confined(self._score(cases[:paid])) if paid else ()), *[error] * (len(cases) - paid)]
        return _confined(self._score(cases))

    def close(self) -> None:
        return

    @abstractmethod
    def _score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        """Tells the meter of each reply."""


def _confined(outcomes: Sequence[Opinion | EtudeError]) -> Sequence[Opinion | EtudeError]:
    """An error is about its case alone, unless the server behind the model failed on every one."""
    if all(isinstance(one, UpstreamError) for one in outcomes):
        return outcomes
    return [one if isinstance(one, Opinion | BudgetSpent) else AttemptError(str(one)) for one in outcomes]
