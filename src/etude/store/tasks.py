"""What the store knows about tasks: which were checked, and in which split they are."""

from collections.abc import Container, Mapping

from etude.core.tasks import SPLITS, Split, assign_splits, wording
from etude.store.database import Database, decode, reading_records

_ATTEMPTED = """
    SELECT task_id, iif(origin = 'repair', 'train', json_extract(settings, '$.split')) AS split, kind, min(prompt)
    FROM attempts JOIN runs ON runs.id = run WHERE origin IN ('collected', 'repair') AND kind != 'blitz'
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""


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
