"""Settings for a table that Etude has not seen before, for `etude init --from`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.tasks import Task
from etude.files.rows import column_key
from etude.ingest.cells import as_json, distinct_labels, is_empty
from etude.ingest.formats import read_source
from etude.ingest.formats.published import Published
from etude.ingest.guess_columns import guess_databases, guess_inputs, guess_reference
from etude.ingest.guess_grading import CHOICE, JSON, guess_grading, guess_max_tokens, is_sql
from etude.ingest.settings import TaskSettings
from etude.ingest.table import Table
from etude.ingest.tasks import TASK_FIELDS, make_tasks
from etude.ingest.template import Template

SQL_INSTRUCTION = "Write one SQLite query that answers the question. Reply with only the SQL, starting with SELECT."
MAX_JSON_KEYS = 30


@dataclass(frozen=True, slots=True)
class Draft:
    tasks: dict[str, Any]
    """The keys of `[tasks]` that are needed, other than `path`."""
    env: dict[str, Any]
    """The `[env]` table."""
    max_tokens: int
    notes: tuple[str, ...]
    """What was guessed, in sentences for the user."""


def draft(path: Path, *, prompt: Sequence[str] = (), reference: str | None = None) -> Draft:
    """Guess the settings. `prompt` and `reference` name columns outright. Raises InputError when in real doubt."""
    source = read_source(path)
    if isinstance(source, Table):
        return _table_draft(source, prompt, reference)
    return _published_draft(source, prompt, reference)


def _published_draft(source: Published, prompt: Sequence[str], reference: str | None) -> Draft:
    table = source.table
    inputs = [table.key(name, "--prompt") for name in prompt]
    answer = table.key(reference, "--reference") if reference else None
    settings = {"env": source.env, "template": _template(table, inputs) if inputs else source.template}
    settings = {key: value for key, value in settings.items() if value}
    fields = {"fields": {"reference": table.columns[answer]}} if answer else {}
    make_tasks(source.complete(TaskSettings.model_validate({"path": table.path.name} | settings | fields)), table)
    return Draft(settings | fields, dict(source.options), source.max_tokens, source.notes)


def _table_draft(table: Table, prompt: Sequence[str], reference: str | None) -> Draft:
    path = table.path
    inputs = list(dict.fromkeys(table.key(name, "--prompt") for name in prompt))
    answer = table.key(reference, "--reference") if reference else guess_reference(table, inputs)
    if answer in inputs:
        raise InputError(f'--prompt and --reference both name "{reference}": the model would see the answer.')
    inputs = inputs or guess_inputs(table, answer)

    columns = _column_settings(table, inputs, answer)
    tasks = make_tasks(TaskSettings(path=path.name, **columns), table)
    answered = [task for task in tasks if task.reference is not None]
    if not answered:
        raise InputError(
            f"{path.name} has no answers to grade replies by. {table.listing} "
            "Add a column of them, or name it with --reference COLUMN."
        )
    graded = _sql_draft(table, answered, inputs) or _answer_draft(answered, answer or "")
    settings = _merge(graded.tasks, columns, table, tasks)
    notes = (*_column_notes(table, inputs, answer, settings), *graded.notes)
    if missing := [task for task in tasks if task.reference is None]:
        notes += (f"{len(missing):,} row(s) have no reference, the first at {missing[0].source}.",)
    return replace(graded, tasks=settings, notes=notes)


def _column_settings(table: Table, inputs: Sequence[str], answer: str | None) -> dict[str, Any]:
    names = [table.columns[key] for key in inputs]
    fields = {}
    if len(inputs) == 1 and inputs[0] not in ("prompt", "messages"):
        fields["prompt"] = names[0]
    if answer not in (None, "reference"):
        fields["reference"] = table.columns[answer]
    settings: dict[str, Any] = {"fields": fields}
    if len(inputs) > 1:
        settings["template"] = _template(table, inputs)
    return settings


def _template(table: Table, inputs: Sequence[str]) -> str:
    names = [table.columns[key] for key in inputs]
    for name in names:
        if not Template.parse(f"{{{name}}}", inputs).names >= {column_key(name)}:
            raise InputError(f"{table.path.name}: a template cannot name the column {name!r}. Give it a plain name.")
    return "\n\n".join(f"{name[0].upper()}{name[1:]}: {{{name}}}" for name in names)


def _sql_draft(table: Table, tasks: Sequence[Task], inputs: Sequence[str]) -> Draft | None:
    references = [task.reference for task in tasks]
    if not is_sql(references) or not (databases := guess_databases(table)):
        return None
    settings: dict[str, Any] = {"env": "sql", "system": SQL_INSTRUCTION}
    settings["fields"] = {field: table.columns[key] for field, key in databases.items() if field != key}
    env = {} if databases.get("schema") in inputs else {"show_schema": True}
    note = (
        "The references are SQL queries, so a reply passes when it returns the same rows from the database in "
        f"{_quoted(table, list(databases.values()))}. The model sees its schema."
    )
    return Draft(settings, env, guess_max_tokens(references), (note,))


def _answer_draft(tasks: Sequence[Task], column: str) -> Draft:
    references = [task.reference for task in tasks]
    if all("choices" in task.fields for task in tasks):
        grading = replace(CHOICE, reason="among each row's own choices")
    else:
        grading = guess_grading(references, column)
    settings: dict[str, Any] = {"system": grading.instruction} if grading.instruction else {}
    if grading == CHOICE:
        settings["choices"] = distinct_labels(references)
    if grading == JSON and 0 < len(keys := _json_keys(references)) <= MAX_JSON_KEYS:
        settings["system"] += f" Its keys: {', '.join(keys)}"
    notes = [f'The references are {grading.reason}, so replies are graded with match = "{grading.match}".']
    if is_sql(references):
        notes.append('They look like SQL. To compare results instead, add a schema column and set env = "sql".')
    return Draft(settings, {"match": grading.match}, guess_max_tokens(references, grading), tuple(notes))


def _json_keys(references: Sequence[object]) -> list[str]:
    """Those that every reference has: a key that only some have would tell of their content."""
    objects = [value for value in map(as_json, references) if isinstance(value, dict)]
    return [key for key in objects[0] if "{" not in key and all(key in value for value in objects)]


def _merge(graded: dict[str, Any], columns: dict[str, Any], table: Table, tasks: Sequence[Task]) -> dict[str, Any]:
    """The file's own system text comes before a guessed one."""
    settings = columns | graded | {"fields": columns.get("fields", {}) | graded.get("fields", {})}
    if all(task.messages[0].role == "system" for task in tasks):
        settings.pop("system", None)
    elif not all(map(is_empty, table.values("system"))):
        settings["system"] = "{system}"
    return {key: settings[key] for key in TaskSettings.model_fields if settings.get(key)}


def _column_notes(table: Table, inputs: Sequence[str], answer: str | None, settings: dict[str, Any]) -> Iterator[str]:
    yield f"The prompt comes from {_quoted(table, inputs)}."
    yield f"The reference comes from {_quoted(table, [answer]) if answer else 'the last message of each chat'}."
    used = {
        *inputs,
        answer,
        *TASK_FIELDS,
        "system",
        *(guess_databases(table).values() if settings.get("env") == "sql" else ()),
    }
    if unused := [key for key in table.columns if key not in used]:
        yield f"The model does not see {_quoted(table, unused)}. To show it a column, name it with --prompt."


def _quoted(table: Table, keys: Sequence[str]) -> str:
    return ", ".join(f'"{table.columns[key]}"' for key in keys)
