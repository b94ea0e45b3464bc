"""Which tasks are held out: the deal beside `etude.toml`, kept up to date, and the files of `[gate] guards`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.tasks import Split, Task, wording
from etude.files.writing import STATE, write_text
from etude.project.config import Config
from etude.store.tasks import Groups
from etude.tasks.deal import Deal, copies_among, deal
from etude.tasks.loading import load_tasks
from etude.tasks.recognition import FILE, Entry, Row, clues_of, read_entries, recognise, write_entries
from etude.tasks.settings import TaskSettings


def current_deal(
    folder: Path, tasks: Sequence[Task], shares: Mapping[Split, float], groups: Groups, progress: Progress
) -> Deal:
    """The file is written only if it has something to learn."""
    rows = [Row.of(task) for task in tasks]
    # A merge can bring together rows that the file knows and that nobody has compared, so this mark is not committed.
    mark, content = folder / STATE / "splits.compared", digest(sorted(row.text + row.answer for row in rows))
    with FileLock(folder / STATE / "splits.lock"):
        before, compared = read_entries(folder / FILE), mark.is_file() and mark.read_bytes() == content.encode()
        dealt, after, moves = deal(rows, shares, before, partial(_stored_splits, groups, before), compared)
        if set(after) != set(before):
            write_entries(folder / FILE, after)
        if not compared:
            write_text(mark, content)
    # Questions that are written later from a document must get the split of the tasks that name it as their group.
    own = {entry.group for entry in after}
    groups.remember({task.group: task.split for task in dealt.tasks if task.split and task.group in own})
    if not before:
        progress.note(f"Wrote {FILE}. Commit it, so that every clone has the same splits.")
    for (old, new), count in sorted(moves.items()):
        why = (
            "as the task file says. A policy that was trained on them will score too well"
            if old == "train"
            else f"as the task file says, or to stay with their group or a near copy in {new}"
        )
        progress.warn(f"{count} tasks moved from {old} to {new}, {why}.")
    return dealt


def settings_for(path: str, settings: TaskSettings, own: Sequence[Task]) -> TaskSettings:
    """The project's settings, for another file. Choices that the project's `own` tasks share hold there too."""
    choices = own[0].fields.get("choices") if own else None
    shared = choices if all(task.fields.get("choices") == choices for task in own) else None
    return settings.model_copy(update={"path": path, "choices": settings.choices or shared})


def guard_tasks(config: Config, folder: Path, own: Sequence[Task]) -> list[Task]:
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


def _stored_splits(groups: Groups, entries: Sequence[Entry], rows: Sequence[Row]) -> list[Split | None]:
    """For rows that the file lacks, as in a project from before there was one: by their group, or by their attempts."""
    known, attempted = groups.known(), groups.attempted(but={entry.id for entry in entries})
    if not (known or attempted):
        return [None] * len(rows)
    asked = [Row.of_text(task_id, text) for task_id, (text, _) in attempted.items()]
    past = [
        Entry(row.text, attempted[row.task.id][1] or "train", row.text, row.task.id, clues=clues)
        for row, clues in zip(asked, clues_of(asked, asked), strict=True)
    ]
    splits: list[Split | None] = []
    for row, claim in zip(rows, recognise(rows, past), strict=True):
        dealt = None if row.task.split else next((known[name] for name in row.names if name in known), None)
        if claim and claim.entry.id == row.task.id and claim.score > 0.5 and attempted[row.task.id][1] == "train":
            dealt = "train"  # an edit had it dealt again, after it was trained on
        splits.append(dealt or (claim.split if claim else None))
    return splits
