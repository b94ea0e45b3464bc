"""Attempts, with each distinct prompt stored once, and their reuse by later runs."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from etude.core.attempts import Attempt, Cause, Outcome, Transcript, Verdict, attempt_id
from etude.core.messages import Message, ToolCall, ToolSpec
from etude.store.database import Database, decode, encode, reading_records, storable

_COLUMNS = (
    "id, run, task_id, task_digest, policy, chain, retry, origin, prompt, turns, finish, "
    "prompt_tokens, completion_tokens, confidence, conversations, outcome, cause, feedback, rewards, details, score"
)
_INSERT = f"INSERT INTO attempts ({_COLUMNS}) VALUES ({', '.join('?' * len(_COLUMNS.split()))})"
_RECENT_PROMPTS = 256
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_AT_ONCE = 256
_SELECT = "SELECT attempts.*, messages, tools FROM attempts JOIN prompts ON prompts.id = prompt"

_WITH_ORIGINAL = "attempts LEFT JOIN reuses ON attempt = id"
# Each statement below takes a JSON list of [the source's id, the copy's id].
_IDS = "(SELECT json_extract(value, '$[0]') AS source, json_extract(value, '$[1]') AS copy FROM json_each(?1))"
_LINK = f"REPLACE INTO reuses SELECT copy, coalesce(original, source) FROM {_IDS} LEFT JOIN reuses ON attempt = source"
# A rule's score and a rank follow from the verdict. A model's opinion of the text does not.
_SCORES = f"""
INSERT INTO scores (attempt, scorer, version, value, rank, judging, notes, tokens, shortened, environment_fault)
SELECT copy, scorer, version, value, iif(new.outcome = old.outcome, rank, NULL),
    iif(new.outcome = old.outcome, judging, NULL), notes, tokens, shortened, environment_fault AND new.outcome != 'pass'
FROM {_IDS} CROSS JOIN scores ON attempt = source
CROSS JOIN attempts AS old ON old.id = source CROSS JOIN attempts AS new ON new.id = copy
WHERE new.outcome != 'error' AND (scorer NOT LIKE 'rule:%' OR (new.outcome, new.cause) IS (old.outcome, old.cause))
ORDER BY scores.id
"""


@dataclass(frozen=True, slots=True)
class AttemptSummary:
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
            *(transcript.prompt_tokens, transcript.completion_tokens, transcript.confidence),
            _write_conversations(transcript.conversations),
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
        """For an imported conversation that has grown, and a correction that is taken back."""
        self._database.execute("DELETE FROM attempts WHERE id = ? AND origin IN ('imported', 'served')", attempt_id)

    def extend(self, attempt_id: str, transcript: Transcript) -> None:
        """For a served episode, after a further call. Its prompt stays."""
        columns = "(turns, finish, prompt_tokens, completion_tokens, conversations) = (?, ?, ?, ?, ?)"
        self._database.execute(
            f"UPDATE attempts SET {columns} WHERE id = ? AND origin = 'served'",
            *(_write_messages(transcript.turns), transcript.finish),
            *(transcript.prompt_tokens, transcript.completion_tokens),
            *(_write_conversations(transcript.conversations), attempt_id),
        )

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
        """Streamed, in order of task, chain and retry.

        No read stays open meanwhile: under one, a write fails at once if another process has written since it began.
        """
        order = "SELECT rowid FROM attempts WHERE run = ? ORDER BY task_id, chain, retry"
        numbers = [number for (number,) in self._database.rows(order, run)]
        sql = (
            "SELECT attempts.*, messages, tools FROM json_each(?) AS wanted CROSS JOIN attempts "
            "ON attempts.rowid = wanted.value AND +run = ? JOIN prompts ON prompts.id = prompt ORDER BY wanted.key"
        )
        for start in range(0, len(numbers), _AT_ONCE):
            yield from map(_attempt, list(self._database.rows(sql, encode(numbers[start : start + _AT_ONCE]), run)))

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

    def summaries(self, run: str) -> Iterator[AttemptSummary]:
        """Streamed, in order of task, chain and retry."""
        columns = "id, task_id, chain, retry, outcome, cause, task_digest, score"
        sql = f"SELECT {columns} FROM attempts WHERE run = ? ORDER BY 2, 3, 4"
        return (AttemptSummary(*row) for row in self._database.rows(sql, run))

    def lack_calls(self, run: str) -> bool:
        """Whether an agent has answered in the run, and never once asked the model."""
        return bool(self._database.value("SELECT min(conversations = '[]') FROM attempts WHERE run = ?", run))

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


@dataclass(frozen=True, slots=True)
class Head:
    """A chain, by its first attempt and without its text."""

    id: str
    run: str
    task_id: str
    task_digest: str
    chain: int
    prompt: int
    """Equal where the messages and tools are."""
    outcome: Outcome | None
    original: str
    """Its own id, unless it was taken over."""


class Reuses:
    """Attempts that a run took over from an earlier one. Each is a row of its own, and names its original."""

    def __init__(self, database: Database, attempts: Attempts) -> None:
        self._database, self._attempts = database, attempts

    def heads(self, run: str) -> Iterator[Head]:
        """Streamed, in order of task and chain."""
        columns = "id, run, task_id, task_digest, chain, prompt, outcome, coalesce(original, id)"
        sql = f"SELECT {columns} FROM {_WITH_ORIGINAL} WHERE run = ? AND retry = 0 ORDER BY task_id, chain"
        return (Head(*row) for row in self._database.rows(sql, run))

    def keep(self, chains: Sequence[Head], run: str) -> int:
        """Copy the chains into `run` as they are, but for errors: all or none. Returns the number of attempts."""
        database = self._database
        find = (
            "SELECT later.id, later.task_id, later.chain, later.retry FROM json_each(?) AS wanted "
            "CROSS JOIN attempts AS head ON head.id = wanted.value CROSS JOIN attempts AS later "
            "ON (later.run, later.task_id, later.chain) = (head.run, head.task_id, head.chain) "
            "WHERE later.outcome != 'error'"
        )
        names = database.rows("SELECT name FROM pragma_table_info('attempts') WHERE name NOT IN ('id', 'run')")
        columns = ", ".join(row[0] for row in names)
        copy = f"SELECT copy, ?2, {columns} FROM {_IDS} CROSS JOIN attempts ON id = source"
        with database.transaction():
            found = database.rows(find, encode([head.id for head in chains]))
            ids = encode([(source, attempt_id(run, *place)) for source, *place in found])
            database.execute(f"DELETE FROM attempts WHERE id IN (SELECT copy FROM {_IDS}) AND outcome = 'error'", ids)
            copied = database.changes(f"INSERT INTO attempts (id, run, {columns}) {copy}", ids, run)
            self._inherit(ids)
        return copied

    def add(self, regraded: Sequence[tuple[Attempt, Attempt]]) -> None:
        """Store the second of each pair, which is the first graded again: all or none."""
        with self._database.transaction():
            for _, attempt in regraded:
                self._attempts.add(attempt)
            self._inherit(encode([(source.id, attempt.id) for source, attempt in regraded]))

    def count(self, run: str) -> int:
        sql = "SELECT count(*) FROM attempts JOIN reuses ON attempt = id WHERE run = ? AND outcome != 'error'"
        count: int = self._database.value(sql, run)
        return count

    def original(self, attempt: Attempt) -> Attempt:
        """The attempt itself, unless it was taken over."""
        original = self._database.value("SELECT original FROM reuses WHERE attempt = ?", attempt.id)
        return self._attempts.get(original) if original else attempt

    def task_ids(self, attempt_ids: Iterable[str]) -> set[str]:
        """Of the attempts and all that share their originals. A row without an id gets another when it is edited."""
        sql = f"SELECT task_id FROM attempts WHERE id IN ({related('id IN (SELECT value FROM json_each(?))')})"
        return {row[0] for row in self._database.rows(sql, encode(list(attempt_ids)))}

    def _inherit(self, ids: str) -> None:
        self._database.execute(_LINK, ids)
        self._database.execute(_SCORES, ids)


def related(condition: str) -> str:
    """A query for the ids of the attempts that meet the condition, and of all that share their originals."""
    return (
        f"WITH firsts (first) AS (SELECT coalesce(original, id) FROM {_WITH_ORIGINAL} WHERE {condition}) "
        "SELECT first FROM firsts UNION SELECT attempt FROM firsts JOIN reuses ON original = first"
    )


def _verdict_columns(verdict: Verdict) -> tuple[object, ...]:
    texts = storable(verdict.feedback), _write(verdict.rewards), _write(verdict.details)
    return verdict.outcome, verdict.cause, *texts, verdict.score


@reading_records()
def _attempt(row: sqlite3.Row) -> Attempt:
    transcript = Transcript(
        _read_prompt(row["messages"]),
        _read_messages(row["turns"]),
        _tools(decode(row["tools"])),
        row["finish"],
        row["prompt_tokens"],
        row["completion_tokens"],
        confidence=row["confidence"],
        conversations=row["conversations"] and tuple(map(_conversation, decode(row["conversations"]))),
    )
    verdict = row["outcome"] and Verdict(
        row["outcome"], row["cause"], row["feedback"], decode(row["rewards"]), decode(row["details"]), row["score"]
    )
    columns = {name: row[name] for name in ("run", "task_id", "task_digest", "policy", "chain", "retry", "origin")}
    return Attempt(**columns, transcript=transcript, verdict=verdict)


def _write_conversations(conversations: Sequence[Transcript] | None) -> str | None:
    def fields(one: Transcript) -> dict[str, Any]:
        said = {"prompt": [*map(_fields, one.prompt)], "turns": [*map(_fields, one.turns)], "finish": one.finish}
        tools = [tool.to_chat()["function"] for tool in one.tools]
        return said | {"tools": tools, "tokens": [one.prompt_tokens, one.completion_tokens]}

    return None if conversations is None else _write([*map(fields, conversations)])


def _conversation(fields: dict[str, Any]) -> Transcript:
    said = (_messages(fields["prompt"]), _messages(fields["turns"]), _tools(fields["tools"]))
    return Transcript(*said, fields["finish"], *fields["tokens"])


def _write_messages(messages: Sequence[Message]) -> str:
    return _write([_fields(message) for message in messages])


def _fields(message: Message) -> dict[str, Any]:
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    rare = {"reasoning": message.reasoning, "tool_calls": calls, "call_id": message.call_id, "extra": message.extra}
    usual = {"role": message.role, "speaker": message.speaker, "text": message.text}
    return usual | {name: value for name, value in rare.items() if value}


def _read_messages(text: str) -> tuple[Message, ...]:
    return _messages(decode(text))


def _messages(stored: Iterable[Any]) -> tuple[Message, ...]:
    return tuple(
        Message(**fields | {"tool_calls": tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))})
        for fields in stored
    )


_read_prompt = lru_cache(maxsize=16)(_read_messages)  # a task's attempts come together, and share one copy


def _write_tools(tools: Sequence[ToolSpec]) -> str:
    return _write([tool.to_chat()["function"] for tool in tools])


def _tools(stored: Iterable[dict[str, Any]]) -> tuple[ToolSpec, ...]:
    return tuple(ToolSpec(**tool) for tool in stored)


def _write(value: object) -> str:
    return storable(_ENCODER.encode(value))
