"""A policy's answers to unlabelled rows, from a file or from Python, under the project's prompt. Nothing is graded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from etude.collect.collector import Collector
from etude.core.attempts import Transcript
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.core.words import label_list
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.search.markup import Reply
from etude.files.cache import file_digest
from etude.files.hub import locate
from etude.files.rows import Row, column_key
from etude.files.tables import features_of, read_rows, records_of, rows_of
from etude.files.writers import Extended, Shape, write_table, writer_for
from etude.files.writing import refuse_existing
from etude.predict.predictor import PREDICT, Predictor
from etude.project.context import ProjectContext
from etude.project.splits import settings_for
from etude.rollout.engine import RolloutRequest
from etude.rollout.grading import shapes_prompt
from etude.store.replies import Prediction
from etude.tasks.formats import read_source
from etude.tasks.formats.layout import Published
from etude.tasks.loading import load_tasks, unanswered_tasks
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table

_COLUMNS: dict[str, type] = {"prediction": str, "confidence": float, "answered_by": str}
"""A head adds the first two, and a policy with a fallback all three."""

_BATCH = 256
_NEVER_READ = ("reference", "split")
_SETTING = ("system", "tools", "schema")
"""Fields that a table may lack, where all of the project's tasks have the same."""
_FAULTS_SHOWN = 10
_LABEL_READERS = (AnswerEnvironment(match="choice"), AnswerEnvironment(match="set"))
"""For one label, and for several. Whatever the reference, a verdict tells which labels the reply names."""


@dataclass(frozen=True, slots=True)
class Predicted:
    run: str
    policy: str
    out: str
    rows: int
    errors: int
    """Rows without a prediction."""
    faults: list[str]
    """The first few of those, each with its place and the reason."""
    no_label: int
    """Rows with choices whose reply names none of them, or several. Their prediction is the reply's text."""
    reused: int
    """Rows that had been answered before this invocation."""
    model_calls: int


def predict_file(context: ProjectContext, file: Path, out: Path, policy: str, overwrite: bool, seed: int) -> Predicted:
    file, out = file.expanduser().absolute(), out.expanduser().absolute()
    if folder := next(filter(Path.is_dir, (file, out)), None):
        raise InputError(f"{folder} is a folder. Name a file")
    if out.exists() and file.exists() and out.samefile(file):
        raise InputError(f"{out} is the input, which Etude never overwrites. Name another file to write")
    shape = Shape.of(read_rows(file, context.progress.note))
    writer, read = writer_for(out, file, shape.rows), file_digest(file)
    job = _Job(context, file, lambda: read_rows(file), shape, policy, seed)

    def digests() -> list[str]:
        return [read, file_digest(out)] if out.is_file() else []

    # What this very command wrote may be replaced, so that it can be run again to ask about its errors.
    before = digests()
    repeated = not overwrite and context.store.predictions.files(job.run) == before
    if not (overwrite or repeated):
        refuse_existing(out)
    with job.working(repeated):
        if file_digest(file) != read:
            raise EtudeError(f"{file} changed meanwhile. The same command goes on from here")
        if not overwrite and digests() != before:
            refuse_existing(out)
        write_table(out, writer, Extended(file, shape, job.added, job.answers()))
        context.store.predictions.note_files(job.run, digests())
    return job.summary(str(out))


def predict_rows(context: ProjectContext, rows: Any, policy: str, seed: int) -> list[dict[str, Any]]:
    if not (records := records_of(rows)):
        return []
    read = list(rows_of(records, features_of(rows)))
    job = _Job(context, context.folder / "the table", lambda: read, Shape.of(read), policy, seed)
    with job.working(repeated=False):
        answers = [answer for _, answer in job.answers()]
    if job.tally.errors:
        context.progress.warn(f"{job.tally.errors:,} of {len(read):,} rows have no prediction. {job.tally.faults[0]}")
    return [{**record, **answer} for record, answer in zip(records, answers, strict=True)]


@dataclass(slots=True)
class _Tally:
    errors: int = 0
    faults: list[str] = field(default_factory=list)
    no_label: int = 0
    reused: int = 0


class _Job:
    """One policy over one table. Its run outlasts changes to the rows, to the grader and to the limits on a reply."""

    def __init__(
        self,
        context: ProjectContext,
        source: Path,
        rows: Callable[[], Iterable[Row]],
        shape: Shape,
        policy: str,
        seed: int,
    ) -> None:
        chosen, plan = context.lineage.find(policy), context.config.gate.plan(context.config.collect, seed)
        self.added = dict(islice(_COLUMNS.items(), 3 if chosen.fallback else 2 if chosen.head else 1))
        if taken := self.added.keys() & map(column_key, shape.columns):
            raise InputError(f'there is a column "{max(taken)}" in {source.name} already. Rename or remove it')
        self._context, self._rows, self._shape, self.tally = context, rows, shape, _Tally()
        self._tasks = _RowTasks(context, source, shape.columns, next(iter(rows())))
        self._settings = {
            "file": source.name,
            "policy": chosen.id,
            "options": context.provider.request_options(chosen),
            "environment": context.spec.digest() if shapes_prompt(context.environment) else None,
            "decoding": [plan.decoding.temperature, plan.decoding.top_k, plan.decoding.top_p],
            "seed": seed,
        }
        self.run = context.store.runs.id_of(PREDICT, self._settings)
        self._request = RolloutRequest(self.run, chosen, plan)
        collector = Collector(context.store, context.environment, "", context.provider, context.progress)
        self._predictor = Predictor(collector, self._request)

    @contextmanager
    def working(self, repeated: bool) -> Iterator[None]:
        """Asks what is owed. The block reads the `answers`.

        A name on a server is no identity, so such a policy is asked anew once every row has had its answer, unless
        the command is only `repeated`.
        """
        context, request = self._context, self._request
        is_over = (last := context.store.runs.get(self.run)) and last.status == "done" and not last.result["errors"]
        if is_over and not repeated and context.provider.is_served(request.policy):
            context.store.predictions.forget(request.run)
        with context.store.runs.working_on(PREDICT, self._settings, context.progress.note):
            context.store.policies.add(request.policy)
            with context.provider.budget.capped(None):
                self.tally.reused = self._predictor.ask(self._askable)
            yield
            context.store.runs.finish(request.run, {"rows": self._shape.rows, "errors": self.tally.errors})

    def answers(self) -> Iterator[tuple[Row, dict[str, object]]]:
        for row, task in self._tasks.of(self._rows()):
            found = Prediction(error=task) if isinstance(task, str) else self._predictor.find(task)
            if isinstance(task, Task) and found and not found.error:
                by = (None, "teacher") if found.confidence is None else (round(found.confidence, 4), "student")
                cells = (found.calls or self._answer(task, found.reply), *by)
                yield row, dict(zip(self.added, cells, strict=False))
                continue
            self.tally.errors += 1
            if len(self.tally.faults) < _FAULTS_SHOWN:
                self.tally.faults.append(f"{row.where}: {found.error if found else 'it changed meanwhile'}")
            yield row, dict.fromkeys(self.added)

    def summary(self, out: str) -> Predicted:
        request, tally = self._request, self.tally
        counts = (tally.errors, tally.faults, tally.no_label, tally.reused, self._context.provider.budget.calls)
        return Predicted(request.run, request.policy.id, out, self._shape.rows, *counts)

    def _askable(self) -> Iterator[Task]:
        return (task for _, task in self._tasks.of(self._rows()) if isinstance(task, Task))

    def _answer(self, task: Task, reply: str) -> str:
        """Without its wrapping, as the grader would read it."""
        environment = self._context.environment
        if isinstance(environment, AnswerEnvironment):
            with suppress(TimeoutError):
                reply = environment.extracted(reply) or reply
        elif self._context.config.tasks.env == "search":
            reply = Reply.read(reply).answer or reply
        if not task.fields.get("choices"):
            return reply
        reader = _LABEL_READERS[self._context.config.env.get("match") == "set"]
        said = Transcript(task.messages, (Message("assistant", reply),))
        labels = reader.grade(replace(task, reference=task.fields["choices"][:1]), said).details.get("labels")
        if labels is None or not set(labels) <= {choice.strip() for choice in task.fields["choices"]}:
            self.tally.no_label += 1
            return reply
        return label_list(labels)


class _RowTasks:
    """Makes tasks a few rows at a time. Raises InputError at once where the prompt needs a column that is missing."""

    def __init__(self, context: ProjectContext, path: Path, columns: Iterable[str], first: Row) -> None:
        settings, own = _own_tasks(context)
        columns = {column_key(name): name for name in columns}

        def key(field: str) -> str:
            return column_key(settings.fields.get(field, field))

        self._shared = {key(field): one for field, one in _shared(own).items() if not {field, key(field)} & {*columns}}
        self._path, self._columns = path, columns | {name: name for name in self._shared}
        self._folder = own[0].root if own else context.folder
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


def _own_tasks(context: ProjectContext) -> tuple[TaskSettings, list[Task]]:
    """With what the layout of their file adds to the settings. That file may be absent."""
    settings = context.config.tasks
    if not (path := locate(settings.path, context.folder)).exists():
        return settings, []
    source = None if settings.layout else read_source(path, settings.env)
    completed = source.complete(settings) if isinstance(source, Published) else settings
    return completed, load_tasks(settings, context.folder)


def _shared(tasks: Sequence[Task]) -> dict[str, Any]:
    first = {field: tasks[0].fields[field] for field in _SETTING if tasks and field in tasks[0].fields}
    return {field: value for field, value in first.items() if all(task.fields.get(field) == value for task in tasks)}
