"""What a race found: a line for each method, and the winner's rate by the number of its train rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from etude.core.statistics import Rate
from etude.core.words import duration, percent, points

HEADINGS = ("method", "held-back", "tasks", "to learn", "1,000 answers", "")

_WORTH_MORE_ROWS = 0.01


@dataclass(frozen=True, slots=True)
class Rung:
    """A method at its best."""

    method: str
    rate: float | None
    """On held-back train, by the gate's metric. None where it came to no candidate, or none was measured."""
    seconds: float
    """Spent on learning, in all its rounds."""
    n: int = 0
    """The tasks of that rate. One that falls clearly behind is not asked about the rest."""
    errors: int = 0
    policy: str | None = None
    combined: Sequence[str] = ()
    """The other methods that it ran under or built on."""
    seconds_per_1000: float | None = None
    """To answer so many tasks, and grade the answers."""
    cost_per_1000: float | None = None
    """In US dollars, where the list price is known."""
    note: str = ""
    """Why it got no further."""
    handled: float | None = None
    """The share of held-back train that it could answer as a student, in `distill`."""

    @property
    def remark(self) -> str:
        handled = "" if self.handled is None else f"handles {percent(self.handled)}"
        return "; ".join(filter(None, [handled, self.note]))

    @property
    def cells(self) -> tuple[str, ...]:
        """Under HEADINGS."""
        answers = "-" if self.seconds_per_1000 is None else duration(self.seconds_per_1000)
        cost = "" if self.cost_per_1000 is None else f", ${self.cost_per_1000:,.2f}"
        tasks = str(self.n or "-") + (f" and {self.errors} errors" if self.errors else "")
        name = " + ".join([self.method, *self.combined])
        return name, percent(self.rate), tasks, duration(self.seconds), answers + cost, self.remark


@dataclass(frozen=True, slots=True)
class Point:
    rows: int
    """A row that was trained on twice counts twice."""
    rate: Rate


@dataclass(frozen=True, kw_only=True)
class Standings:
    """All but `method` are empty unless methods were raced."""

    method: str | None = None
    """The one that made the candidate."""
    ladder: list[Rung] = field(default_factory=list)
    untrained: Rung | None = None
    """The model as `etude.toml` names it."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The methods that were not tried, each with the reason."""
    curve: list[Point] = field(default_factory=list)
    """The winner's, within one pass over the rows. That of a head is from before its encoder was tuned."""
    form: float | None = None
    """What `constrained` gains alone, on the held-back tasks that it shares with the untrained model."""

    @property
    def rungs(self) -> list[Rung]:
        """With the untrained model's first."""
        return [self.untrained, *self.ladder] if self.untrained else self.ladder

    @property
    def as_fields(self) -> dict[str, Any]:
        """For a result that extends them."""
        return {part.name: getattr(self, part.name) for part in fields(Standings)}

    def remarks(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.skipped.values()):
            yield f"Not tried: {', '.join(name for name, why in self.skipped.items() if why == reason)}, as {reason}."
        if self.form is not None and self.form > 0:
            yield f"Holding the untrained model to the answers' form gains {points(self.form)} points by itself."
        if len(self.curve) > 1:
            before, last = self.curve[-2:]
            gain = last.rate.value - before.rate.value
            said = "More rows should help" if gain >= _WORTH_MORE_ROWS else "More rows of this kind may not help"
            yield f"{said}: going from {before.rows:,} to {last.rows:,} gave {points(gain)} points."
