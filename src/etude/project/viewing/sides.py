"""Two runs side by side, with the tasks that broke first."""

from dataclasses import dataclass

from etude.core.attempts import Attempt
from etude.store.runs import Run
from etude.store.store import Store
from etude.store.tallies import Change


@dataclass(frozen=True, slots=True)
class Sides:
    before: Run
    after: Run
    counts: dict[Change, int]
    rows: list[tuple[Change, Attempt, Attempt]]


def sides(store: Store, before: Run, after: Run, limit: int, offset: int = 0) -> Sides:
    changed = store.tallies.changed(before.id, after.id, limit, offset)
    rows = [(change, store.attempts.get(one), store.attempts.get(two)) for change, one, two in changed]
    return Sides(before, after, store.tallies.changes(before.id, after.id), rows)
