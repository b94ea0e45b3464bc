"""An edit to a skill, with what it was learned from and how it fared."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.policy import Observation
from etude.files.skills import Skills
from etude.files.state import STATE
from etude.loop.served import OCCASION
from etude.project.viewing.overview import Learned, learned
from etude.project.viewing.sides import Sides, sides
from etude.skills.patches import diff
from etude.store.runs import Run
from etude.store.store import Store


@dataclass(frozen=True, slots=True)
class Edit:
    learned: Learned
    diff: str | None
    """Against the skill that it was written for. None where the project's copy of either is gone."""
    evidence: list[tuple[Observation, Attempt | None]]
    """An imported conversation that has grown since is no longer there."""
    trials: list[Sides]
    """Wherever it ran on the same tasks as a policy that it builds on, without the rows."""


def edits(store: Store) -> list[Learned]:
    return [one for one in learned(store) if one.training.edit]


def view_edit(store: Store, project: Path, edit: Learned) -> Edit:
    _, *ancestors = (one.policy for one in store.policies.ancestry(edit.policy.id))
    skills, changes = Skills(project / STATE / "skills"), None
    with suppress(EtudeError):
        changes = diff(skills.get(ancestors[0].skill if ancestors else None), skills.get(edit.policy.skill))
    evidence = [(seen, store.attempts.find(seen.attempt)) for seen in edit.training.evidence]
    return Edit(edit, changes, evidence, _trials(store, edit.policy.id, [one.id for one in ancestors]))


def _trials(store: Store, policy: str, ancestors: list[str]) -> list[Sides]:
    runs = {(run.settings["policy"], _conditions(run)): run for run in store.runs.all() if run.kind == "eval"}
    return [
        sides(store, before, after, limit=0)
        for (ran, conditions), after in runs.items()
        for ancestor in ancestors
        if ran == policy and (before := runs.get((ancestor, conditions)))
    ]


def _conditions(run: Run) -> str:
    return digest([run.settings.get(key) for key in ("tasks", "grader", "plan", OCCASION)])
