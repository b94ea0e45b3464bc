"""Finding attempts by their words, in an index that is brought up to date when it is read."""

import re
import time
from dataclasses import dataclass

from etude.core.attempts import Outcome
from etude.store.database import Database, encode, storable

_PORTION = 500
_PAUSE_SECONDS = 0.01
"""Between portions, in which a run that waits to write gets its turn."""
_MOST_WORDS = 16
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""Thai, Lao, Japanese, Chinese and Korean. Each letter is indexed as a word, and a word is found as a phrase."""

_TEXT = "(SELECT group_concat(atom, ' ') FROM json_tree({}) WHERE key IN ('text', 'reasoning', 'name', 'arguments'))"
_OWED = "SELECT rowid FROM attempts WHERE id NOT IN (SELECT attempt FROM searchable)"
_ATTEMPTS = f"""
SELECT id, coalesce(task_id, id), prompt, outcome,
    task_id, feedback, {_TEXT.format("turns")}, {_TEXT.format("conversations")}
FROM attempts WHERE rowid IN (SELECT value FROM json_each(?)) AND id NOT IN (SELECT attempt FROM searchable)
"""
_PROMPTS = f"""
SELECT id, {_TEXT.format("messages")} FROM prompts
WHERE id IN (SELECT value FROM json_each(?)) AND NOT EXISTS (SELECT 1 FROM prompt_words WHERE rowid = prompts.id)
"""
# The plus signs keep SQLite to the one index that has every column, in order of task.
_MATCHES = """
(?2 IS NULL OR outcome = ?2) AND (
    +prompt IN (SELECT rowid FROM prompt_words(?1)) OR +id IN (SELECT rowid FROM attempt_words(?1))
)
"""


@dataclass(frozen=True, slots=True)
class Match:
    attempt: str
    count: int
    """The matches that it stands for."""


class Search:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, words: str, outcome: Outcome | None, task_id: str | None, limit: int, offset: int) -> list[Match]:
        """Attempts with all the words in their prompt, or all in the rest. The newest of each task, or all of one."""
        if not (query := _query(words)):
            return []
        self.update()
        among, each = ("?3 IS NULL", "task_id") if task_id is None else ("task_id = ?3", "id")
        found = f"SELECT max(id) AS last, count(*) AS n FROM searchable WHERE {among} AND {_MATCHES} GROUP BY {each}"
        sql = f"SELECT attempt, n FROM ({found} ORDER BY 1 DESC LIMIT ?4 OFFSET ?5) JOIN searchable ON id = last"
        rows = self._database.rows(f"{sql} ORDER BY id DESC", query, outcome, task_id, limit, offset)
        return [Match(*row) for row in rows]

    def update(self) -> None:
        """Index what is new or has changed. Several callers share the work, and each returns when it is done."""
        database = self._database
        if database.value("SELECT (SELECT count(*) FROM attempts) = (SELECT count(*) FROM searchable)"):
            return
        owed = sorted(row[0] for row in database.rows(_OWED))
        for start in range(0, len(owed), _PORTION):
            if start:
                time.sleep(_PAUSE_SECONDS)
            with database.transaction():
                self._add(owed[start : start + _PORTION])

    def _add(self, rowids: list[int]) -> None:
        database = self._database
        attempts = list(database.rows(_ATTEMPTS, encode(rowids)))
        for prompt, text in list(database.rows(_PROMPTS, encode([row["prompt"] for row in attempts]))):
            database.execute("INSERT INTO prompt_words (rowid, text) VALUES (?, ?)", prompt, _spaced(text or ""))
        for row in attempts:
            database.execute("INSERT INTO searchable (attempt, task_id, prompt, outcome) VALUES (?, ?, ?, ?)", *row[:4])
            text = _spaced(" ".join(filter(None, row[4:])))
            database.execute("INSERT INTO attempt_words (rowid, text) VALUES (last_insert_rowid(), ?)", text)


def _query(words: str) -> str:
    """Each word in quotes, so that none is an operator."""
    plain = storable(re.sub('["\x00]', "-", words))
    return " ".join(f'"{_spaced(word)}"' for word in plain.split()[:_MOST_WORDS])


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
