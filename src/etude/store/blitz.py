"""Reading a blitz-cli database into Etude's records."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.attempts import Attempt, PairKind, PairStatus, Score, Transcript, Verdict
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import Message, from_chat
from etude.core.policy import Policy

_TABLES = {"collect_runs", "collect_attempts", "dpo_pairs", "sft_queue"}
_KINDS: dict[str, PairKind] = {"local": "verdict", "judge-ranked": "ranked"}
_STATUSES: dict[str, PairStatus] = {"candidate": "pending", "approved": "approved", "rejected": "rejected"}


@dataclass(frozen=True, slots=True)
class BlitzPair:
    chosen: int
    rejected: int
    kind: PairKind
    status: PairStatus
    notes: str


@dataclass(frozen=True, slots=True)
class BlitzItem:
    task_id: str
    prompt: tuple[Message, ...]
    solution: str | None
    source: str
    status: str


@contextmanager
def open_blitz(path: Path) -> Iterator["Blitz"]:
    """Reads a copy, since SQLite writes beside a database in WAL mode even to read it."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name blitz-cli's activity.db")
    with tempfile.TemporaryDirectory(prefix="etude-") as scratch:
        for suffix in ("", "-wal", "-journal"):
            if Path(f"{path}{suffix}").is_file():
                shutil.copyfile(f"{path}{suffix}", f"{scratch}/copy{suffix}")
        try:
            with closing(sqlite3.connect(f"{scratch}/copy")) as connection:
                if missing := _TABLES - {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}:
                    raise InputError(f"{path} is not a blitz-cli database: it has no table {min(missing)}")
                connection.row_factory = sqlite3.Row
                yield Blitz(connection, path.name)
        except (sqlite3.DatabaseError, LookupError) as error:
            raise InputError(f"{path} cannot be read as a blitz-cli database: {error}") from error


class Blitz:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._query, self._name = connection.execute, name

    def runs(self) -> Iterator[tuple[dict[str, Any], Policy]]:
        """Each run's own settings, with its `run_id`."""
        for row in self._query("SELECT * FROM collect_runs ORDER BY started_at").fetchall():
            settings = {name: value for name, value in dict(row).items() if name != "finished_at"}
            yield settings, Policy(row["model"], base_url=row["endpoint"].rstrip("/"))

    def attempts(self, run_id: str, run: str, policy: Policy) -> Iterator[tuple[int, Attempt, Score | None]]:
        """Each with its number in the database, as an attempt of Etude's `run`."""
        firsts: dict[str, str] = {}
        for row in self._query("SELECT * FROM collect_attempts WHERE run_id = ? ORDER BY attempt_index, 1", [run_id]):
            with self._located(f"attempt {row['attempt_id']}"):
                prompt, verdict = _messages(row["prompt_messages_json"]), _verdict(row)
            tokens = (row["input_tokens"], row["output_tokens"])
            transcript = Transcript(prompt, (Message("assistant", row["reply"]),), (), "stop", *tokens)
            task = (row["task_id"], firsts.setdefault(row["task_id"], digest(prompt)))
            place = (row["sample_index"], row["attempt_index"])
            attempt = Attempt(run, *task, policy.id, *place, transcript, verdict, "imported")
            yield row["attempt_id"], attempt, _score(row, attempt)

    def pairs(self) -> Iterator[BlitzPair]:
        for row in self._query("SELECT * FROM dpo_pairs ORDER BY pair_id"):
            sides = (row["chosen_attempt_id"], row["rejected_attempt_id"])
            yield BlitzPair(*sides, _KINDS[row["chosen_source"]], _STATUSES[row["status"]], row["judge_notes"] or "")

    def queue(self, run_id: str) -> Iterator[BlitzItem]:
        for row in self._query("SELECT * FROM sft_queue WHERE run_id = ? ORDER BY item_id", [run_id]):
            with self._located(f"queue item {row['item_id']}"):
                prompt = _messages(row["prompt_messages_json"])
            yield BlitzItem(row["task_id"], prompt, row["solution_text"], row["source"], row["status"])

    @contextmanager
    def _located(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{self._name}, {what}: {error}. Mend or delete that row, and import again") from error


def _messages(text: str) -> tuple[Message, ...]:
    return tuple(map(from_chat, json.loads(text)))


def _verdict(row: sqlite3.Row) -> Verdict:
    """A failure that blitz-cli's judge blamed on the environment stays a fail, and is flagged by its score."""
    details = {"actions": json.loads(row["actions_json"])}
    if row["passed"]:
        return Verdict.passed(details=details)
    if guard := row["guard_violation"]:
        return Verdict.failed(row["error_detail"] or guard, cause="guard", details=details | {"guard": guard})
    return Verdict.failed(row["error_detail"] or "", details=details)


def _score(row: sqlite3.Row, attempt: Attempt) -> Score | None:
    rank, notes, flagged = row["judge_rank"], row["judge_notes"] or "", bool(row["env_failure"])
    if rank is None and not notes and not flagged:
        return None
    judging = None if rank is None else digest(attempt.run, attempt.task_id)
    return Score(attempt.id, "blitz", "imported", None, rank, judging, notes, environment_fault=flagged)
