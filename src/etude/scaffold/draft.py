"""Settings for a table that Etude has not seen before, for `etude init --from`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etude.core.errors import InputError
from etude.core.settings import checked
from etude.core.tasks import Task
from etude.core.words import NONE
from etude.envs.answer.environment import MATCHES
from etude.files.rows import column_key
from etude.tasks.formats import LAYOUTS, read_source
from etude.tasks.formats.chat import Chat
from etude.tasks.formats.layout import Flags, Found, Published
from etude.tasks.giveaways import refuse_transcripts
from etude.tasks.guess_columns import (
    content_columns,
    guess_databases,
    guess_history,
    guess_inputs,
    guess_system,
    why_hidden,
)
from etude.tasks.guess_grading import (
    CHOICE,
    JSON,
    SET,
    Grading,
    grading_for,
    guess_choices,
    guess_grading,
    guess_max_tokens,
    is_sql,
    is_vocabulary,
    items_of,
    needs_all,
    spells_lists,
)
from etude.tasks.loading import TASK_FIELDS, lay_out, layout_named, make_tasks, tasks_of
from etude.tasks.prompts import Template, as_turns
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table, as_json, as_label, distinct_labels, guess_mark, is_empty

_SQL_INSTRUCTION = "Write one SQLite query that answers the question. Reply with only the SQL, starting with SELECT."
_TEACHER = "teacher"
_MAX_JSON_KEYS = 30
_SOME_OF = "Reply with all of these that apply, separated by commas{}, and nothing else: {{choices}}"


@dataclass(frozen=True, slots=True)
class Draft:
    tasks: dict[str, Any]
    """The keys of `[tasks]` that are needed, other than `path`."""
    env: dict[str, Any]
    """The `[env]` table."""
    max_tokens: int | None
    notes: tuple[str, ...]
    """What was guessed, in sentences for the user."""


def draft(read: Table, flags: Flags) -> Draft:
    """Guess the settings, but for what the flags say outright. Raises InputError when in real doubt."""
    if flags.match and flags.match not in MATCHES:
        raise InputError(f"--match is one of {', '.join(MATCHES)}, not {flags.match!r}.")
    if flags.reference == _TEACHER and _TEACHER not in read.columns:
        return _prompts_draft(read, replace(flags, prompt=[read.key(name, "--prompt") for name in flags.prompt]))
    source = read if flags.layout else read_source(read.path, table=read)
    table = source if isinstance(source, Table) else source.table
    inputs = list(dict.fromkeys(table.key(name, "--prompt") for name in flags.prompt))
    reference = table.key(flags.reference, "--reference") if flags.reference else None
    if reference in inputs:
        raise InputError(f'--prompt and --reference both name "{flags.reference}": the model would see the answer.')
    by_key = replace(flags, prompt=inputs, reference=reference)
    return _table_draft(table, by_key) if isinstance(source, Table) else _published_draft(source, by_key)


def _published_draft(source: Published, flags: Flags) -> Draft:
    table, match = source.table, flags.match
    if match and "match" not in source.options:
        raise InputError(f'{table.path.name} is graded by env = "{source.env}", which has no match. Leave out --match.')
    template = _template(table, flags.prompt) if flags.prompt else source.template
    settings = {"env": source.env} | ({"template": template} if template else {})
    fields = {"fields": {"reference": table.columns[flags.reference]}} if flags.reference else {}
    make_tasks(source.complete(TaskSettings.model_validate({"path": table.path.name} | settings | fields)), table)
    options = dict(source.options) | ({"match": match} if match else {})
    return Draft(settings | fields, options, source.max_tokens, source.notes)


def _table_draft(table: Table, flags: Flags) -> Draft:
    found, match = _find_layout(table, flags), flags.match
    if found is None or (found.layout == "chat" and _only_asks(table, found)):
        return _prompts_draft(table, flags)
    answer = found.fields.get("reference", "reference")
    # A first reading, in which every column asks, shows what the layout makes of the cells.
    everything = "".join(f"{{{key}}}" for key in table.columns if key not in found.fields.values())
    laid = lay_out(_settings(table, layout=found.layout, fields=found.fields, template=everything or None), table).table
    inputs = _inputs(table, laid, found, flags, answer)

    columns = _column_settings(table, laid, found, inputs)
    if not found.grading:
        columns |= _cell_settings(laid, answer, inputs, flags)
    final = lay_out(_settings(table, **columns), table)
    tasks = tasks_of(final)
    graded = (None if match else _sql_draft(laid, tasks, inputs)) or _answer_draft(tasks, laid, answer, found, match)

    settings = _merge(graded.tasks, columns, laid, tasks)
    if found.layout == "table" and not final.left_out and "history" not in found.fields:
        del settings["layout"]
    notes = (*_column_notes(table, laid, found, inputs, settings), *final.notes(), *graded.notes)
    comma = {"decimal": ","} if settings.get("decimal") == "," and graded.env.get("match") in ("number", "text") else {}
    return replace(graded, tasks=settings, env=graded.env | comma, notes=notes)


def _prompts_draft(table: Table, flags: Flags) -> Draft:
    """For rows without answers. No instruction is added: the teacher is asked as the user's own program asks."""
    chat, tools = Chat.find(table, replace(flags, reference=None)), "tools" in table.columns
    inputs = flags.prompt or (chat and chat.inputs) or guess_inputs(table.without({"tools"}), "reference")
    columns = _column_settings(table, table, Found("table", {}), inputs) | {"layout": chat and chat.layout}
    system = guess_system(table)
    keys = columns | {"env": tools and "call", "system": system and f"{{{system}}}", "answers": _TEACHER}
    settings = {key: keys[key] for key in TaskSettings.model_fields if keys.get(key)}
    notes = (
        f"The prompt comes from {table.quoted(inputs)}.",
        f"{table.path.name} has no answers, so a teacher will "
        "give them. If a column has them, name it with --reference COLUMN.",
    )
    return Draft(settings, {"match": flags.match} if flags.match else {}, None, notes)


def _only_asks(table: Table, chat: Found) -> bool:
    turns = (as_turns(cell, bare=True) or () for cell in table.values(chat.fields["prompt"]))
    return "reference" not in chat.fields and all(turn["role"] != "assistant" for one in turns for turn in one[-1:])


def _settings(table: Table, **keys: Any) -> TaskSettings:
    return checked(TaskSettings, path=table.path.name, **keys)


def _find_layout(table: Table, flags: Flags) -> Found | None:
    """None where the rows have no answers."""
    layouts = [layout_named(flags.layout, "--layout")] if flags.layout else dict.fromkeys(LAYOUTS.values())
    if found := next(filter(None, (layout.find(table, flags) for layout in layouts)), None):
        history = guess_history(table)
        spare = history and history not in (*flags.prompt, *found.fields.values())
        return replace(found, fields={**found.fields, "history": history}) if history and spare else found
    if flags.layout not in (None, "table"):
        raise InputError(
            f'{table.path.name} is not in the layout "{flags.layout}". {table.listing} Leave out --layout.'
        )
    return None


def _inputs(table: Table, laid: Table, found: Found, flags: Flags, answer: str) -> Sequence[str]:
    if flags.prompt:
        refuse_transcripts(laid, flags.prompt, content_columns(laid.without({answer})), answer, "--prompt")
        return flags.prompt
    if found.inputs:
        honest = [key for key in found.inputs if not why_hidden(laid, key, found.inputs, answer)]
        return honest if honest and len(found.inputs) > 1 else found.inputs
    made = laid.columns.keys() - table.columns.keys()
    return guess_inputs(laid.without({*made, *found.fields.values()} - {answer}), answer)


def _column_settings(table: Table, laid: Table, found: Found, inputs: Sequence[str]) -> dict[str, Any]:
    alone = len(inputs) == 1 and found.frame == "{}" and inputs[0] in (*table.columns, "prompt")
    keys = ({"prompt": inputs[0]} if alone else {}) | dict(found.fields)
    usual = {("prompt", "prompt"), ("prompt", "messages"), ("reference", "reference")}
    if keys.get("prompt") == "messages" and "prompt" in table.columns:
        usual.remove(("prompt", "messages"))
    fields = {field: table.columns[key] for field, key in keys.items() if (field, key) not in usual}
    template = None if alone else found.frame.replace("{}", _template(laid, inputs, named=len(inputs) > 1))
    return {"layout": found.layout, "fields": fields, "template": template}


def _template(table: Table, inputs: Sequence[str], *, named: bool = True) -> str:
    names = [table.columns[key] for key in inputs]
    for name in names:
        if not Template.parse(f"{{{name}}}", inputs).names >= {column_key(name)}:
            raise InputError(f"{table.path.name}: a template cannot name the column {name!r}. Give it a plain name.")
    return "\n\n".join(f"{name[0].upper()}{name[1:]}: " * named + f"{{{name}}}" for name in names)


def _cell_settings(table: Table, answer: str, inputs: Sequence[str], flags: Flags) -> dict[str, Any]:
    cells, match = table.values(answer), flags.match
    if flags.decimal:
        return {"decimal": flags.decimal}
    if match != "regex" and spells_lists(cells):
        return {"lists": True}
    numbers = match in ("number", "math") or not (match or needs_all(cells, answer))
    return {"decimal": ","} if numbers and guess_mark(table, answer, inputs) == "," else {}


def _sql_draft(table: Table, tasks: Sequence[Task], inputs: Sequence[str]) -> Draft | None:
    references = [task.reference for task in tasks]
    if not is_sql(references) or not (databases := guess_databases(table)):
        return None
    settings: dict[str, Any] = {"env": "sql", "system": _SQL_INSTRUCTION}
    settings["fields"] = {field: table.columns[key] for field, key in databases.items() if field != key}
    env = {} if databases.get("schema") in inputs else {"show_schema": True}
    note = (
        "The references are SQL queries, so a reply passes when it returns the same rows from its task's database. "
        "The model sees the schema."
    )
    return Draft(settings, env, guess_max_tokens(references), (note,))


def _answer_draft(tasks: Sequence[Task], table: Table, answer: str, found: Found, match: str | None) -> Draft:
    references = [task.reference for task in tasks]
    grading = grading_for(match) if match else found.grading or _grading(tasks, table, answer, found)
    if found.grading and found.grading.match == grading.match:
        grading = found.grading
    settings: dict[str, Any] = {"system": grading.instruction}
    if grading.match == "choice" and not all("choices" in task.fields for task in tasks):
        settings["choices"] = guess_choices(references)
    if grading.match == "set" and is_vocabulary(references):
        settings["choices"] = [label for label in distinct_labels(map(items_of, references)) if label.lower() != NONE]
        settings["system"] = _SOME_OF.format(f', or "{NONE}"' * any(one in ([], NONE) for one in references))
    if grading.instruction == JSON.instruction and 0 < len(keys := _json_keys(references)) <= _MAX_JSON_KEYS:
        settings["system"] += f" Its keys: {', '.join(keys)}"
    notes = [f'The references are {grading.reason}, so replies are graded with match = "{grading.match}".']
    if grading.match != "set" and any(isinstance(one, list) and len(one) > 1 for one in references):
        notes.append("Where a reference is a list, any of its items passes. If all are needed, pass --match set.")
    if is_sql(references):
        notes.append('They look like SQL. To compare results instead, add a schema column and set env = "sql".')
    whole = [", ".join(items_of(one)) for one in references] if grading.match == "set" else references
    return Draft(settings, {"match": grading.match}, guess_max_tokens(whole, grading), tuple(notes))


def _grading(tasks: Sequence[Task], table: Table, answer: str, found: Found) -> Grading:
    references = [task.reference for task in tasks]
    several = found.layout != "rated" and needs_all(references, answer)
    if several is None:
        task = next(task for task in tasks if isinstance(task.reference, list) and len(task.reference) > 1)
        raise InputError(
            f"{task.source}: cannot tell whether a reply needs all of {as_label(task.reference)[:200]} or any one, and "
            f"the other rows of {table.quoted([answer])} do not show it. "
            "Pass --match set for all, or --match text for any."
        )
    if several:
        return SET
    if all("choices" in task.fields for task in tasks):
        return replace(CHOICE, reason="among each row's own choices")
    return guess_grading(references, answer, [task.prompt for task in tasks])


def _json_keys(references: Sequence[object]) -> list[str]:
    """Those that every reference has: a key that only some have would tell of their content."""
    objects = [value for value in map(as_json, references) if isinstance(value, dict)]
    return [key for first in objects[:1] for key in first if "{" not in key and all(key in value for value in objects)]


def _merge(graded: dict[str, Any], columns: dict[str, Any], table: Table, tasks: Sequence[Task]) -> dict[str, Any]:
    """The file's own system text comes before a guessed one."""
    settings = columns | graded | {"fields": columns["fields"] | graded.get("fields", {})}
    if all(task.messages[0].role == "system" for task in tasks):
        settings.pop("system", None)
    elif system := guess_system(table):
        settings["system"] = f"{{{system}}}"
    return {key: settings[key] for key in TaskSettings.model_fields if settings.get(key)}


def _column_notes(
    table: Table, laid: Table, found: Found, inputs: Sequence[str], settings: dict[str, Any]
) -> Iterator[str]:
    answer = found.fields.get("reference", "reference")
    if found.note:
        yield found.note
    options = [key for field, key in found.fields.items() if field.startswith(("option", "history"))]
    if shown := [key for key in laid.columns if key in (*inputs, *options) and key in {*table.columns, *found.inputs}]:
        yield f"The prompt comes from {laid.quoted(shown)}."
    if answer in table.columns:
        yield f"The reference comes from {table.quoted([answer])}."
    if settings.get("decimal") == ",":
        yield "Its numbers have a decimal comma."
    if settings.get("lists"):
        yield "Its cells are read as lists."
    databases = guess_databases(table).values() if settings.get("env") == "sql" else ()
    used = {*inputs, *found.fields.values(), *found.used, *TASK_FIELDS, guess_system(table), *databases} - {"prompt"}
    if empty := [key for key in table.columns if key not in used and all(map(is_empty, table.values(key)))]:
        yield f"There is nothing in {table.quoted(empty)}."
    judged = (key for key in table.columns if key in inputs or key not in (*used, *empty))
    reasons = {key: why_hidden(laid, key, inputs, answer) for key in judged}
    for key in (key for key, reason in reasons.items() if reason):
        if key in inputs:
            yield f"The model sees {table.quoted([key])}, though it seems to give the answer away: {reasons[key]}."
        else:
            yield f"The model does not see {table.quoted([key])}, which gives the answer away: {reasons[key]}."
    if unused := [key for key, reason in reasons.items() if not reason and key not in inputs]:
        yield f"The model does not see {table.quoted(unused)}. To show it a column, name it with --prompt."
