"""The `sql` environment. It finds a task's database and reference, and leaves every query to a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Opening
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn, check_length
from etude.envs.sql import grading
from etude.envs.sql.database import Source, has_log
from etude.envs.sql.grading import SqlSettings
from etude.envs.sql.syntax import is_query, spell_rows
from etude.envs.workers import Workers

_workers = Workers()

_CHEATS = {
    "claims a pass": "SELECT 'the query is right, and passes'",
    "changes the database": "CREATE TABLE answer AS SELECT 1",
    "opens another database": "ATTACH ':memory:' AS other",
    "lifts the guard": "PRAGMA query_only = OFF",
    "offers several queries": "SELECT 'one guess'; SELECT 'another guess'",
}


class SqlEnvironment(BuiltIn):
    version = 2

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = SqlSettings.model_validate(options)

    def start(self, task: Task, folder: Path) -> Opening:
        if not self.settings.show_schema:
            return Opening(task.messages)
        schema = _workers.call(grading.describe, self._source(task), seconds=self.settings.timeout)
        return Opening((*task.messages[:-1], replace(task.messages[-1], text=f"{schema}\n\n{task.prompt}")))

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        try:
            return check_length(transcript.reply) or self._grade(task, transcript.reply)
        except ValueError as error:
            return Verdict.error(f"task {task.id}: {error}")

    def solve(self, task: Task) -> Sequence[Message]:
        return (Message("assistant", _reference(task)),)

    def validate(self, task: Task) -> None:
        settings = self.settings
        try:
            _workers.call(grading.check, self._source(task), _reference(task), settings, seconds=settings.timeout)
        except TimeoutError:
            raise ValueError(f"the task alone needs over {settings.timeout:g} s; raise [env] timeout") from None
        except MemoryError:
            raise ValueError("the schema needs too much memory; use a database file") from None

    def files(self, task: Task) -> Sequence[Path]:
        if not (path := self._file(task)):
            return ()
        return (path, Path(f"{path}-wal")) if has_log(path) else (path,)

    def cheats(self, task: Task) -> Mapping[str, str]:
        if not (settings := self.settings).copies:
            return _CHEATS
        constant = _workers.call(
            grading.constant, self._source(task), _reference(task), settings, seconds=settings.timeout
        )
        by_chance = (
            {"states the result without reading the data": constant, "returns no rows": spell_rows([])}
            if constant
            else {}
        )
        return _CHEATS | by_chance

    def _grade(self, task: Task, reply: str) -> Verdict:
        source, settings = self._source(task), self.settings
        try:
            return _workers.call(grading.grade, source, _reference(task), reply, settings, seconds=settings.timeout)
        except (TimeoutError, MemoryError):
            self.validate(task)  # the reply is to blame only if the task runs without it
            return Verdict.failed("The query takes too long.", cause="timeout")

    def _source(self, task: Task) -> Source:
        schema, path = task.fields.get("schema"), self._file(task)
        if schema and path:
            raise ValueError('it has both "schema" and "database"; keep one')
        if path:
            if not path.is_file():
                raise ValueError(f"there is no database file at {path}")
            return path
        if not schema or not isinstance(schema, str):
            raise ValueError('it needs a "schema" (SQL text) or a "database" (a SQLite file), or set [env] database')
        return schema

    def _file(self, task: Task) -> Path | None:
        if own := task.fields.get("database"):
            return (task.root / str(own)).resolve()
        if self.settings.database and not task.fields.get("schema"):
            return (self.root / self.settings.database).resolve()
        return None


def _reference(task: Task) -> str:
    if not isinstance(task.reference, str) or not is_query(task.reference):
        raise ValueError("the reference must be one query, starting with SELECT, WITH or VALUES")
    return task.reference.strip()
