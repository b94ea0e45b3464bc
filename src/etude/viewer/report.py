"""The findings as one file, which needs no server, script or network, and does not grow with the project."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from markupsafe import Markup

from etude.core.errors import InputError
from etude.files.writing import refuse_existing, write_text
from etude.store.runs import Run
from etude.store.store import Store
from etude.viewer.overview import Edit, Overview, State, edits, overview, view_edit
from etude.viewer.rendering import asset, render
from etude.viewer.runs import RunView, Sides, sides, view_run

_GRID = 200
_SIDES = 40
_EDITS = 3
_SIGNED = "Written by Etude"


@dataclass(frozen=True, slots=True)
class Report:
    overview: Overview
    run: RunView | None
    """The newest `improve`, or else the newest run with attempts: of the model's own, if there are any."""
    comparisons: dict[str, Sides]
    """By split."""
    promoted: list[Edit]
    """Every edit that the current policy has, oldest first."""
    others: list[Edit]
    """The newest few."""


def write_report(folder: Path, file: Path, *, overwrite: bool = False) -> None:
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(f"a report is a file that ends in .html, which {file} is not")
    if not overwrite and not (file.is_file() and _SIGNED.encode() in file.read_bytes()):
        refuse_existing(file)
    state = State(folder)
    with state.store() as store:
        findings = _report(store, state.folder)
    made = f"{_SIGNED} {version('etude')} on {datetime.now(UTC):%Y-%m-%d}"
    style = Markup(asset("viewer.css"))
    write_text(
        file, render("report.html", served=False, project=state.folder.name, report=findings, made=made, style=style)
    )


def _report(store: Store, project: Path) -> Report:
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
    made = edits(store)
    return Report(
        overview=whole,
        run=view_run(store, run, "all", _GRID) if run else None,
        comparisons={split: sides(store, before, after, _SIDES) for split, (before, after) in pairs.items()},
        promoted=[view_edit(store, project, edit) for edit in reversed(made) if edit.built_on],
        others=[view_edit(store, project, edit) for edit in [one for one in made if not one.built_on][:_EDITS]],
    )
