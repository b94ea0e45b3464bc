"""The project's own prompt for rows that have no answers, made a few rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.tasks import Task
from etude.files.hub import locate
from etude.files.rows import Row, column_key
from etude.ingest.formats import read_source
from etude.ingest.formats.published import Published
from etude.ingest.settings import TaskSettings
from etude.ingest.table import Table
from etude.ingest.tasks import load_tasks, unanswered_tasks
from etude.project.guards import settings_for
from etude.project.parts import Parts

_BATCH = 256
_NEVER_READ = ("reference", "split")
_SETTING = ("system", "tools", "schema")
"""Fields that a table may lack, where all of the project's tasks have the same."""


class RowTasks:
    """Raises InputError at once where the prompt needs a column that the table lacks."""

    def __init__(self, parts: Parts, path: Path, columns: Iterable[str], first: Row) -> None:
        settings, own = _own_tasks(parts)
        columns = {column_key(name): name for name in columns}

        def key(field: str) -> str:
            return column_key(settings.fields.get(field, field))

        self._shared = {key(field): one for field, one in _shared(own).items() if not {field, key(field)} & {*columns}}
        self._path, self._columns = path, columns | {name: name for name in self._shared}
        self._folder = own[0].root if own else parts.folder
        self._hidden = set(map(key, _NEVER_READ))
        present = {field: name for field, name in settings.fields.items() if key(field) in self._columns}
        self._settings = settings_for(path.name, settings, own).model_copy(update={"fields": present})
        if not settings.template and "prompt" not in present and not {"prompt", "messages"} & {*columns}:
            raise InputError(
                f'{path.name} has no column "{settings.fields.get("prompt", "prompt")}", from which the project takes '
                f"its prompt. Its columns are: {', '.join(columns.values())}. Rename the one that holds the prompt"
            )
        try:
            self._tasks([first])
        except InputError as error:
            if not str(error).startswith(f"{first.where}:"):  # the table's fault, and not this row's
                raise

    def of(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Task | str]]:
        """Each row with its task, or with the reason why it has none."""
        waiting = iter(rows)
        while batch := list(islice(waiting, _BATCH)):
            yield from zip(batch, self._tasks_or_reasons(batch), strict=True)

    def _tasks_or_reasons(self, rows: Sequence[Row]) -> Sequence[Task | str]:
        if len(rows) > 1:
            with suppress(InputError):
                return self._tasks(rows)
            return [made for row in rows for made in self._tasks_or_reasons([row])]
        try:
            return self._tasks(rows)
        except InputError as error:
            return [str(error).removeprefix(f"{rows[0].where}: ")]

    def _tasks(self, rows: Sequence[Row]) -> list[Task]:
        read = (Row(self._shared | self._without_answer(row), row.where) for row in rows)
        return unanswered_tasks(self._settings, Table(self._path, self._columns, tuple(read)), self._folder)

    def _without_answer(self, row: Row) -> dict[str, Any]:
        return {key: cell for key, cell in row.cells().items() if key not in self._hidden}


def _own_tasks(parts: Parts) -> tuple[TaskSettings, list[Task]]:
    """With what the layout of their file adds to the settings. That file may be absent."""
    settings = parts.config.tasks
    if not (path := locate(settings.path, parts.folder)).exists():
        return settings, []
    source = None if settings.layout else read_source(path, settings.env)
    return source.complete(settings) if isinstance(source, Published) else settings, load_tasks(settings, parts.folder)


def _shared(tasks: Sequence[Task]) -> dict[str, Any]:
    first = {field: tasks[0].fields[field] for field in _SETTING if tasks and field in tasks[0].fields}
    return {field: value for field, value in first.items() if all(task.fields.get(field) == value for task in tasks)}
