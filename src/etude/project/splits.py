"""Keeping the deal beside `etude.toml` up to date."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock

from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.tasks import Split, Task
from etude.files.atomic import write_text
from etude.files.state import STATE
from etude.ingest.splits.deal import Deal, deal
from etude.ingest.splits.file import FILE, Entry, read_entries, write_entries
from etude.ingest.splits.recognition import Row, clues_of, recognise
from etude.store.groups import Groups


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
