"""Counts over attempts, and portions of them. A run of any size is summed up here without being loaded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from etude.core.attempts import CAUSES, Cause, Outcome
from etude.core.statistics import BAND
from etude.store.database import Database, decode, encode, reading_records
from etude.store.runs import Run

Among = Literal["all", "band", "unsolved", "errors"]
Change = Literal["broken", "fixed", "error", "still failing", "still passing"]
CHANGES: tuple[Change, ...] = get_args(Change)

_GRADED_FIRST = "retry = 0 AND outcome IN ('pass', 'fail')"
_TASKS = f"""
SELECT task_id, count(*) FILTER (WHERE {_GRADED_FIRST}) AS samples,
    count(*) FILTER (WHERE retry = 0 AND outcome = 'pass') AS passed, {{}}
FROM attempts WHERE run = ? GROUP BY task_id
"""
_AMONG: dict[Among, str] = {
    "all": "TRUE",
    "band": f"1.0 * passed / samples BETWEEN {BAND[0]} AND {BAND[1]}",
    "unsolved": "max(outcome = 'fail') AND NOT max(outcome = 'pass')",
    "errors": "max(outcome = 'error')",
}
_CHANGE = """
CASE one.outcome || ' ' || two.outcome
    WHEN 'pass fail' THEN 0 WHEN 'fail pass' THEN 1 WHEN 'fail fail' THEN 3 WHEN 'pass pass' THEN 4 ELSE 2
END
"""
_BOTH = """
FROM attempts AS one JOIN attempts AS two ON (two.run, two.task_id, two.chain, two.retry) = (?2, one.task_id, 0, 0)
WHERE one.run = ?1 AND one.chain = 0 AND one.retry = 0
"""


@dataclass(frozen=True, slots=True)
class Totals:
    attempts: int
    passed: int
    failed: int
    errors: int
    causes: dict[Cause, int]
    prompt_tokens: int | None
    """Over the attempts whose engine gave a count. None if none did."""
    completion_tokens: int | None
    samples: int
    """First attempts that passed or failed, and that a rate may rest on."""
    samples_passed: int
    chains: int
    """Those whose first attempt passed or failed."""
    uneven: bool
    """As in `is_uneven`. A single task's rate is then biased."""

    @property
    def first_attempt_rate(self) -> float | None:
        return self.samples_passed / self.samples if self.samples else None

    @property
    def pass_rate(self) -> float | None:
        """Errors are left out of it."""
        return self.passed / graded if (graded := self.passed + self.failed) else None


@dataclass(frozen=True, slots=True)
class TaskTally:
    task_id: str
    samples: int
    """First attempts, without errors."""
    passed: int
    chains: int


@dataclass(frozen=True, slots=True)
class Alike:
    """Tasks with the same result."""

    samples: int
    passed: int
    unsolved: bool
    erred: bool
    tasks: int


@dataclass(frozen=True, slots=True)
class RewardPart:
    attempts: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Cell:
    """A chain, by its last attempt."""

    task_id: str
    chain: int
    retry: int
    attempt: str
    outcome: Outcome | None
    cause: Cause | None


class Tallies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def totals(self, run: str) -> Totals:
        sample = _sample(uneven := self.is_uneven(run))
        counted = [sample, f"{sample} AND outcome = 'pass'", _GRADED_FIRST]
        counted += [f"outcome = '{one}'" for one in get_args(Outcome)] + [f"cause = '{one}'" for one in CAUSES]
        columns = ", ".join(f"count(*) FILTER (WHERE {condition})" for condition in counted)
        sql = f"SELECT count(*), sum(prompt_tokens), sum(completion_tokens), {columns} FROM attempts WHERE run = ?"
        [(attempts, read, written, samples, first, chains, passed, failed, errors, *causes)] = self._database.rows(
            sql, run
        )
        by_cause = {cause: count for cause, count in zip(CAUSES, causes, strict=True) if count}
        return Totals(attempts, passed, failed, errors, by_cause, read, written, samples, first, chains, uneven)

    def rates(self, run: str) -> dict[str, float]:
        """Each task's chance to pass at the first attempt, by its id. Their mean is free of bias."""
        sample = _sample(self.is_uneven(run))
        sql = f"SELECT task_id, avg(outcome = 'pass') FROM attempts WHERE run = ? AND {sample} GROUP BY 1"
        return {row[0]: row[1] for row in self._database.rows(sql, run)}

    def is_uneven(self, run: str) -> bool:
        """Whether it is a collection with more chains on some tasks than on others, as when SFT stops at a pass."""
        sql = (
            "SELECT count(*) != sum(chain = 0) * (max(chain) + 1) FROM attempts "
            "WHERE run = (SELECT id FROM runs WHERE id = ? AND kind = 'collect') AND retry = 0"
        )
        return bool(self._database.value(sql, run))

    def first_error(self, run: str) -> str | None:
        sql = "SELECT feedback FROM attempts WHERE run = ? AND outcome = 'error' LIMIT 1"
        feedback: str | None = self._database.value(sql, run)
        return feedback

    def guards(self, run: str) -> dict[str, int]:
        """Violations, by the guard's name."""
        sql = (
            "SELECT coalesce(json_extract(details, '$.guard'), 'unnamed'), count(*) FROM attempts "
            "WHERE run = ? AND cause = 'guard' GROUP BY 1"
        )
        return {str(name): count for name, count in self._database.rows(sql, run)}

    def rewards(self, run: str, most: int = -1) -> dict[str, RewardPart]:
        """Each part, over those of the first `most` attempts that have it."""
        sql = (
            "SELECT key, count(*), avg(value), min(value), max(value) "
            "FROM (SELECT rewards FROM attempts WHERE run = ? LIMIT ?), json_each(rewards) GROUP BY 1"
        )
        return {name: RewardPart(*numbers) for name, *numbers in self._database.rows(sql, run, most)}

    def feedback(self, run: str, cause: Cause | None, sample: int, most: int) -> list[tuple[str, int]]:
        """What was said most often in the first `sample` failures of that cause or, without one, errors."""
        sql = (
            "SELECT said, count(*) FROM (SELECT substr(feedback, 1, 300) AS said FROM attempts "
            "WHERE run = ? AND outcome = ? AND cause IS ? LIMIT ?) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
        )
        rows = self._database.rows(sql, run, "fail" if cause else "error", cause, sample, most)
        return [(said, count) for said, count in rows]

    def tasks(self, run: str, among: Among = "all", limit: int = -1, offset: int = 0) -> Iterator[TaskTally]:
        """In order of id."""
        sql = f"{_TASKS.format('max(chain) + 1')} HAVING {_AMONG[among]} ORDER BY task_id LIMIT ? OFFSET ?"
        return (TaskTally(*row) for row in self._database.rows(sql, run, limit, offset))

    @reading_records()
    def kept_totals(self, run: Run) -> Totals:
        """For a page, which asks again and again."""
        return Totals(**self._kept(run, "totals", lambda: self.totals(run.id)))

    @reading_records()
    def spread(self, run: Run) -> list[Alike]:
        tasks = _TASKS.format(f"{_AMONG['unsolved']} AS unsolved, {_AMONG['errors']} AS erred")
        sql = f"SELECT samples, passed, unsolved, erred, count(*) FROM ({tasks}) GROUP BY 1, 2, 3, 4"
        rows = self._kept(run, "spread", lambda: [*map(tuple, self._database.rows(sql, run.id))])
        return [Alike(n, passed, bool(unsolved), bool(erred), tasks) for n, passed, unsolved, erred, tasks in rows]

    def cells(self, run: str, task_ids: Sequence[str], chains: int) -> Iterator[Cell]:
        """Of the tasks' first `chains` chains."""
        sql = (
            "SELECT task_id, chain, max(retry), attempts.id, outcome, cause FROM json_each(?) AS wanted "
            "CROSS JOIN attempts ON run = ? AND task_id = wanted.value AND chain < ? GROUP BY 1, 2"
        )
        return (Cell(*row) for row in self._database.rows(sql, encode(task_ids), run, chains))

    def changes(self, before: str, after: str) -> dict[Change, int]:
        """How the first attempts of two runs differ, on the tasks that both have."""
        rows = self._database.rows(f"SELECT {_CHANGE}, count(*) {_BOTH} GROUP BY 1", before, after)
        return {CHANGES[change]: count for change, count in rows}

    def changed(self, before: str, after: str, limit: int, offset: int) -> list[tuple[Change, str, str]]:
        """Those attempts' ids, in the order of `CHANGES`."""
        page = f"SELECT {_CHANGE} AS change, one.task_id, one.rowid AS a, two.rowid AS b {_BOTH} ORDER BY 1, 2"
        ids = ", ".join(f"(SELECT id FROM attempts WHERE rowid = {side})" for side in "ab")
        sql = f"SELECT change, {ids} FROM ({page} LIMIT ?3 OFFSET ?4)"
        rows = self._database.rows(sql, before, after, limit, offset)
        return [(CHANGES[change], one, two) for change, one, two in rows]

    def _kept(self, run: Run, name: str, count: Callable[[], object]) -> Any:
        """As JSON values. Those of a run at rest are stored, until a trigger sees one of its attempts change."""
        if run.status == "running":
            return decode(encode(count()))
        database = self._database
        if (counts := database.value("SELECT counts FROM tallies WHERE run = ? AND name = ?", run.id, name)) is None:
            with database.transaction():
                database.execute("REPLACE INTO tallies VALUES (?, ?, ?)", run.id, name, counts := encode(count()))
        return decode(counts)


def _sample(uneven: bool) -> str:
    """Where a task's further chains depend on how its first went, only the first says how often it passes."""
    return f"{_GRADED_FIRST} AND chain = 0" if uneven else _GRADED_FIRST
