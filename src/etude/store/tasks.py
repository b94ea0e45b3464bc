"""What the store knows about tasks: how they read, which were checked, and in which split they are."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from etude.core.tasks import SPLITS, Split, assign_splits, wording
from etude.core.words import one_line
from etude.store.database import Database, decode, encode, reading_records, storable

TEXT = 300
"""Characters of a task's text that are kept."""

_ATTEMPTED = """
    SELECT task_id, iif(origin = 'repair', 'train', json_extract(settings, '$.split')) AS split, kind, min(prompt)
    FROM attempts JOIN runs ON runs.id = run WHERE origin IN ('collected', 'repair') AND kind != 'blitz'
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""
# A row of a file that was only evaluated has no split, and leaves an equal task of the project as it is.
_ADD = """
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET (split, source, environment, labels, fields)
    = (excluded.split, excluded.source, excluded.environment, excluded.labels, excluded.fields)
WHERE excluded.split IS NOT NULL OR split IS NULL
"""


@dataclass(frozen=True, slots=True)
class StoredTask:
    digest: str | None
    id: str | None
    text: str
    """The start of what the row itself asks, on one line."""
    wording: str | None = None
    """A digest of all of that."""
    reference: str | None = None
    split: Split | None = None
    source: str = ""
    """Its file and line, when it was last read."""
    labels: Sequence[str] = ()
    fields: Sequence[str] = ()


class Tasks:
    """Each version of every task that was read, for people. Learners and graders read the task file."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def places(self, environment: str) -> set[tuple[str, Split | None, str]]:
        """The digest, split and source of those that this environment has read."""
        sql = "SELECT digest, split, source FROM tasks WHERE environment = ?"
        return {(digest, split, source) for digest, split, source in self._database.rows(sql, environment)}

    def add(self, tasks: Sequence[StoredTask], environment: str) -> None:
        with self._database.transaction():
            for one in tasks:
                texts = (one.digest, one.id, one.text, one.wording, one.reference, one.split, one.source, environment)
                parts = (encode(list(names)) if names else None for names in (one.labels, one.fields))
                self._database.execute(_ADD, *(text and storable(text) for text in texts), *parts)

    def find(self, digest: str | None) -> StoredTask | None:
        columns = "digest, id, text, wording, reference, split, source, labels, fields"
        if (row := self._database.execute(f"SELECT {columns} FROM tasks WHERE digest = ?", digest)) is None:
            return None
        return replace(StoredTask(*row[:-2]), labels=decode(row["labels"]) or (), fields=decode(row["fields"]) or ())

    @reading_records()
    def of(self, attempt_id: str) -> StoredTask:
        """An attempt's. One that was never read from a file has only a text: the last thing that a person asked."""
        [(digest, task_id, prompt)] = self._database.rows(
            "SELECT task_digest, task_id, prompt FROM attempts WHERE id = ?", attempt_id
        )
        if known := self.find(digest):
            return known
        messages = decode(self._database.value("SELECT messages FROM prompts WHERE id = ?", prompt))
        asked = next((one["text"] for one in reversed(messages) if one["speaker"] == "human"), "")
        return StoredTask(digest, task_id, one_line(asked, TEXT))


class Checks:
    """The tasks that a grader was found sound on, so that `improve` checks each once."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def sound(self, grader: str) -> set[str]:
        """Their digests."""
        return {row[0] for row in self._database.rows("SELECT task_digest FROM checks WHERE grader = ?", grader)}

    def record(self, grader: str, task_digest: str, *, sound: bool) -> None:
        sql = (
            "REPLACE INTO checks VALUES (?, ?)" if sound else "DELETE FROM checks WHERE grader = ? AND task_digest = ?"
        )
        self._database.execute(sql, grader, task_digest)


class Groups:
    """The splits of conversations and documents, and what attempts tell about those of tasks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def known(self) -> dict[str, Split]:
        return {row["name"]: row["split"] for row in self._database.rows("SELECT * FROM groups")}

    def remember(self, splits: Mapping[str, Split]) -> None:
        if changed := splits and splits.items() - self.known().items():
            with self._database.transaction():
                for group, split in changed:
                    self._database.execute("REPLACE INTO groups VALUES (?, ?)", group, split)

    def assign(self, sizes: Mapping[str, int], shares: Mapping[Split, float]) -> dict[str, Split]:
        """Each group's split. Groups that are new are dealt and remembered, so that adding some moves none."""
        with self._database.transaction():
            self.remember(splits := assign_splits(sizes, shares, self.known()))
        return splits

    def attempted(self, but: Container[str]) -> dict[str, tuple[str, Split | None]]:
        """By task id, what the model was asked and in which split; train, if it ever was that.

        The split is None for a task that may have been trained on: it was only collected with those of several splits.
        """
        known, found = self.known(), dict[str, tuple[str, Split | None]]()
        rank = (*SPLITS, None).index
        for task_id, split, kind, prompt in list(self._database.rows(_ATTEMPTED)):
            if task_id in but:
                continue
            asked = self._asked(prompt)
            split = split if split in SPLITS else known.get(wording([asked]))
            if (split or kind == "collect") and (task_id not in found or rank(split) < rank(found[task_id][1])):
                found[task_id] = asked, split
        return found

    @reading_records()
    def _asked(self, prompt: int) -> str:
        messages = decode(self._database.value("SELECT messages FROM prompts WHERE id = ?", prompt))
        return str(messages[-1]["text"]) if messages else ""
