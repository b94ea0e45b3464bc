"""Attempts, with each distinct prompt stored once."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from etude.core.attempts import Attempt, Cause, Outcome, Transcript, Verdict
from etude.core.messages import Message, ToolCall
from etude.core.tools import ToolSpec
from etude.store.database import Database, decode, encode, reading_records

_COLUMNS = (
    "id, run, task_id, task_digest, policy, chain, retry, origin, prompt, turns, finish, "
    "prompt_tokens, completion_tokens, outcome, cause, feedback, rewards, details, score"
)
_INSERT = f"INSERT INTO attempts ({_COLUMNS}) VALUES ({', '.join('?' * len(_COLUMNS.split()))})"
_RECENT_PROMPTS = 256
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SELECT = "SELECT attempts.*, messages, tools FROM attempts JOIN prompts ON prompts.id = prompt"


@dataclass(frozen=True, slots=True)
class Mark:
    """An attempt without its text: enough for rates, and for knowing what is owed."""

    id: str
    task_id: str
    chain: int
    retry: int
    outcome: Outcome | None
    cause: Cause | None
    task_digest: str | None
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Wanted:
    """Attempts with these values. None matches any."""

    task_id: str | None = None
    chain: int | None = None
    outcome: Outcome | None = None
    cause: Cause | None = None


class Attempts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: dict[tuple[Message, ...], tuple[tuple[ToolSpec, ...], int]] = {}

    def add(self, attempt: Attempt) -> None:
        """Commit one attempt. It takes the place of an error at the same point of its chain, and of nothing else."""
        transcript, verdict = attempt.transcript, attempt.verdict
        values = (
            *(attempt.id, attempt.run, attempt.task_id, attempt.task_digest, attempt.policy),
            *(attempt.chain, attempt.retry, attempt.origin),
            *(self._prompt_id(transcript), _write_messages(transcript.turns), transcript.finish),
            *(transcript.prompt_tokens, transcript.completion_tokens),
            *(_verdict_columns(verdict) if verdict else (None,) * 6),
        )
        if not self._database.changes(f"{_INSERT} ON CONFLICT DO NOTHING", *values):
            with self._database.transaction():
                self._database.execute("DELETE FROM attempts WHERE id = ? AND outcome = 'error'", attempt.id)
                self._database.execute(_INSERT, *values)

    def put(self, attempts: Iterable[Attempt]) -> None:
        """Commit them as one, each in place of whatever is at its point. For two policies that are sampled together."""
        with self._database.transaction():
            for attempt in attempts:
                self._database.execute("DELETE FROM attempts WHERE id = ?", attempt.id)
                self.add(attempt)

    def remove(self, attempt_id: str) -> None:
        """For an imported conversation that has grown."""
        self._database.execute("DELETE FROM attempts WHERE id = ? AND origin = 'imported'", attempt_id)

    def set_verdict(self, attempt_id: str, verdict: Verdict) -> None:
        """For a served attempt. Other verdicts never change."""
        columns = "(outcome, cause, feedback, rewards, details, score) = (?, ?, ?, ?, ?, ?)"
        sql = f"UPDATE attempts SET {columns} WHERE id = ? AND origin = 'served'"
        self._database.execute(sql, *_verdict_columns(verdict), attempt_id)

    def find(self, attempt_id: str) -> Attempt | None:
        row = self._database.execute(f"{_SELECT} WHERE attempts.id = ?", attempt_id)
        return _attempt(row) if row else None

    @reading_records()
    def get(self, attempt_id: str) -> Attempt:
        """For an id that another row holds."""
        if attempt := self.find(attempt_id):
            return attempt
        raise KeyError(attempt_id)

    def of_run(self, run: str) -> Iterator[Attempt]:
        """Streamed, in order of task, chain and retry."""
        return map(_attempt, self._database.rows(f"{_SELECT} WHERE run = ? ORDER BY task_id, chain, retry", run))

    def of_task(self, task_id: str, runs: Iterable[str]) -> list[Attempt]:
        """In the order of `runs`, then of chain and retry."""
        sql = (
            "SELECT attempts.*, messages, tools FROM json_each(?) AS wanted "
            "CROSS JOIN attempts ON run = wanted.value AND task_id = ? JOIN prompts ON prompts.id = prompt "
            "ORDER BY wanted.key, chain, retry"
        )
        return [_attempt(row) for row in self._database.rows(sql, encode(list(runs)), task_id)]

    def matching(self, run: str, wanted: Wanted, limit: int, offset: int = 0) -> list[Attempt]:
        """A portion, in order of task, chain and retry."""
        given = {name: value for name, value in asdict(wanted).items() if value is not None}
        order = "ORDER BY task_id, chain, retry"
        page = f"SELECT rowid FROM attempts WHERE {' = ? AND '.join(['run', *given])} = ? {order} LIMIT ? OFFSET ?"
        sql = f"{_SELECT} WHERE attempts.rowid IN ({page}) {order}"
        return [_attempt(row) for row in self._database.rows(sql, run, *given.values(), limit, offset)]

    def task_ids(self, runs: Iterable[str]) -> list[str]:
        sql = (
            "SELECT DISTINCT task_id FROM attempts "
            "WHERE run IN (SELECT value FROM json_each(?)) AND task_id IS NOT NULL ORDER BY 1"
        )
        return [row[0] for row in self._database.rows(sql, encode(list(runs)))]

    def marks(self, run: str) -> Iterator[Mark]:
        """Streamed, in order of task, chain and retry."""
        columns = "id, task_id, chain, retry, outcome, cause, task_digest, score"
        sql = f"SELECT {columns} FROM attempts WHERE run = ? ORDER BY 2, 3, 4"
        return (Mark(*row) for row in self._database.rows(sql, run))

    def last_made(self, runs: Iterable[str]) -> datetime | None:
        sql = "SELECT max(created) FROM attempts WHERE run IN (SELECT value FROM json_each(?))"
        created = self._database.value(sql, encode(list(runs)))
        return datetime.fromisoformat(created) if created else None

    def _prompt_id(self, transcript: Transcript) -> int:
        """Recent prompts are remembered, unless a transaction that may yet be undone stored them."""
        if (recent := self._recent.get(transcript.prompt)) and recent[0] == transcript.tools:
            return recent[1]
        messages, tools = _write_messages(transcript.prompt), _write_tools(transcript.tools)
        digest = hashlib.sha256((messages + tools).encode()).digest()
        insert = "INSERT INTO prompts (digest, messages, tools) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._database.execute(insert, digest, messages, tools)
        prompt_id: int = self._database.value("SELECT id FROM prompts WHERE digest = ?", digest)
        if len(self._recent) == _RECENT_PROMPTS:
            self._recent.clear()
        if not self._database.in_transaction:
            self._recent[transcript.prompt] = transcript.tools, prompt_id
        return prompt_id


def _verdict_columns(verdict: Verdict) -> tuple[object, ...]:
    texts = _storable(verdict.feedback), _write(verdict.rewards), _write(verdict.details)
    return verdict.outcome, verdict.cause, *texts, verdict.score


@reading_records()
def _attempt(row: sqlite3.Row) -> Attempt:
    transcript = Transcript(
        _read_prompt(row["messages"]),
        _read_messages(row["turns"]),
        tuple(ToolSpec(**tool) for tool in decode(row["tools"])),
        row["finish"],
        row["prompt_tokens"],
        row["completion_tokens"],
    )
    verdict = row["outcome"] and Verdict(
        row["outcome"], row["cause"], row["feedback"], decode(row["rewards"]), decode(row["details"]), row["score"]
    )
    columns = {name: row[name] for name in ("run", "task_id", "task_digest", "policy", "chain", "retry", "origin")}
    return Attempt(**columns, transcript=transcript, verdict=verdict)


def _write_messages(messages: Sequence[Message]) -> str:
    def fields(message: Message) -> dict[str, Any]:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls]
        rare = {"reasoning": message.reasoning, "tool_calls": calls, "call_id": message.call_id}
        usual = {"role": message.role, "speaker": message.speaker, "text": message.text}
        return usual | {name: value for name, value in rare.items() if value}

    return _write([fields(message) for message in messages])


def _read_messages(text: str) -> tuple[Message, ...]:
    return tuple(
        Message(**fields | {"tool_calls": tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))})
        for fields in decode(text)
    )


_read_prompt = lru_cache(maxsize=16)(_read_messages)  # a task's attempts come together, and share one copy


def _write_tools(tools: Sequence[ToolSpec]) -> str:
    return _write([tool.to_chat()["function"] for tool in tools])


def _write(value: object) -> str:
    return _storable(_ENCODER.encode(value))


def _storable(text: str) -> str:
    """A tool or a grader can return lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
