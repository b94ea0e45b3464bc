"""What goes into a report: the overview, and the newest result in detail. Its size does not grow with the project."""

from dataclasses import dataclass
from pathlib import Path

from etude.project.viewing.edits import Edit, edits, view_edit
from etude.project.viewing.overview import Overview, overview
from etude.project.viewing.runs import RunView, view_run
from etude.project.viewing.sides import Sides, sides
from etude.store.runs import Run
from etude.store.store import Store

_GRID = 200
_SIDES = 40
_EDITS = 3


@dataclass(frozen=True, slots=True)
class Report:
    overview: Overview
    run: RunView | None
    """The newest `improve`, or else the newest run with attempts: of the model's own, if there are any."""
    comparisons: dict[str, Sides]
    """By split."""
    edits: list[Edit]


def report(store: Store, project: Path) -> Report:
    whole = overview(store)
    run: Run | None
    compared = {"dev": whole.gates[0][1].dev} if whole.gates else {}
    if whole.improvements:
        run, result = whole.improvements[0]
        compared = {"dev": result.gate.dev, "test": result.test} if result.gate else {}
    else:
        filled = [one.run for one in whole.runs if one.totals.attempts]
        run = min(filled, key=lambda one: one.kind not in ("collect", "eval"), default=None)
    pairs = {split: [store.runs.find(one) for one in both.runs] for split, both in compared.items() if both.runs}
    return Report(
        overview=whole,
        run=view_run(store, run, "all", _GRID) if run else None,
        comparisons={split: sides(store, before, after, _SIDES) for split, (before, after) in pairs.items()},
        edits=[view_edit(store, project, edit) for edit in edits(store)[:_EDITS]],
    )
