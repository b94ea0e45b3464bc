"""Task files beside the project's own, such as those of `[gate] guards`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.tasks import Task, wording
from etude.ingest.settings import TaskSettings
from etude.ingest.splits.families import copies_among
from etude.ingest.tasks import load_tasks
from etude.project.config import Config


def settings_for(path: str, settings: TaskSettings, own: Sequence[Task]) -> TaskSettings:
    """The project's settings, for another file. Choices that the project's `own` tasks share hold there too."""
    choices = own[0].fields.get("choices") if own else None
    shared = choices if all(task.fields.get("choices") == choices for task in own) else None
    return settings.model_copy(update={"path": path, "choices": settings.choices or shared})


def read_guards(config: Config, folder: Path, own: Sequence[Task]) -> list[Task]:
    """Every row of every guard. None has a split, and each id starts with its file's name."""
    guards = []
    for name in dict.fromkeys(config.gate.guards):
        try:
            tasks = load_tasks(settings_for(name, config.tasks, own), folder)
        except InputError as error:
            raise InputError(f"[gate] guards: {error}") from None
        guards += [replace(task, id=f"{name}:{task.id}", split=None) for task in tasks]
    return guards


def by_file(config: Config, guards: Sequence[Task]) -> dict[str, list[Task]]:
    return {name: [task for task in guards if task.id.startswith(f"{name}:")] for name in config.gate.guards}


def unguarded(tasks: list[Task], guards: Sequence[Task], progress: Progress) -> list[Task]:
    """Without the train tasks that ask what a guard asks, or nearly. One that was trained on would guard nothing."""
    if not (asked := {wording(message.text for message in task.messages) for task in guards}):
        return tasks
    compared = [task for task in (*guards, *tasks) if task.subject]  # those of a snapshot were compared already
    alike = ([compared[at] for at in places] for places in (copies_among(compared) if compared else ()))
    near = {task.id for copies in alike if any(one.split is None for one in copies) for task in copies}

    def is_guarded(task: Task) -> bool:
        return task.id in near or wording(one.text for one in task.messages) in asked

    kept = [task for task in tasks if task.split != "train" or not is_guarded(task)]
    if len(kept) < len(tasks):
        progress.warn(f"{len(tasks) - len(kept)} train tasks ask what a guard asks, and are left out.")
    return kept
