"""Tasks from the rows of a file, which its layout first rewrites into plain prompts and references."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.tasks import Split, Task, wording
from etude.files.hub import locate
from etude.files.rows import SPLIT_NAMES, Row, column_key
from etude.tasks.formats import LAYOUTS, read_source
from etude.tasks.formats.chat import Rated, has_unweighted_ending
from etude.tasks.formats.layout import Flags, Layout, LeftOutError
from etude.tasks.giveaways import refuse_transcripts
from etude.tasks.prompts import Prompt, Prompter
from etude.tasks.settings import TaskSettings
from etude.tasks.table import (
    Table,
    as_json,
    as_label,
    as_list,
    as_text,
    as_whole,
    distinct_labels,
    is_empty,
    with_point,
)

TASK_FIELDS = ("id", "prompt", "reference", "group", "split", "choices")

_MAX_DERIVED_CHOICES = 1000


@dataclass(frozen=True, slots=True)
class Laid:
    settings: TaskSettings
    """Without the fields that the layout has used up."""
    table: Table
    originals: Sequence[Row]
    """The same rows as the file has them. Ids are made from these, so that no layout changes an id."""
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """From a reason to the places of its rows."""

    def notes(self) -> Iterator[str]:
        total = len(self.originals) + sum(map(len, self.left_out.values()))
        for reason, places in self.left_out.items():
            yield f"Left out {len(places):,} of {total:,} rows, in which {reason}. The first: {places[0]}."


def load_tasks(
    settings: TaskSettings, project_folder: Path, tell: Callable[[str], object] = str, table: Table | None = None
) -> list[Task]:
    """The file's tasks, in its order. Only a row's own split is set, and near copies are not grouped yet.

    `tell` hears of the rows that are left out. `table` is the file, if it has been read already.
    """
    path = locate(settings.path, project_folder)
    source = (table or Table.read(path)) if settings.layout else read_source(path, settings.env, table)
    if isinstance(source, Table):
        laid = lay_out(_with_needed_layout(settings, source), source, project_folder)
        for note in laid.notes():
            tell(note)
        return _without_blind_test(tasks_of(laid), settings)
    return make_tasks(source.complete(settings), source.table)


def make_tasks(settings: TaskSettings, table: Table) -> list[Task]:
    return tasks_of(lay_out(settings, table))


def unanswered_tasks(settings: TaskSettings, table: Table, folder: Path) -> list[Task]:
    """One task for each row, with the prompt that `load_tasks` would give it, and no reference.

    No row bears on another, so `table` may be any part of a file. Shared choices must be in the settings.
    What a row names, such as a database, may lie in `folder`.
    """
    laid = lay_out(settings, table, folder, answered=False)
    return [task if task.reference is None else replace(task, reference=None) for task in tasks_of(laid)]


def layout_named(name: str, named_by: str) -> type[Layout]:
    if name not in LAYOUTS:
        raise InputError(f"{named_by} is one of {', '.join(LAYOUTS)}, not {name!r}.")
    return LAYOUTS[name]


def lay_out(settings: TaskSettings, table: Table, project_folder: Path | None = None, *, answered: bool = True) -> Laid:
    """Unless the rows are `answered`, none is left out, and the columns of answers may be missing."""
    if not answered:
        present = {field: name for field, name in settings.fields.items() if column_key(name) in table.columns}
        settings = settings.model_copy(update={"fields": present})
    if not settings.layout:
        return Laid(settings, table, table.rows)
    kind = layout_named(settings.layout, "[tasks] layout")
    keys = {field: table.key(name, f"[tasks] fields.{field}") for field, name in settings.fields.items()}
    layout = kind(settings, table, keys, project_folder)

    rows, originals, left_out = [], [], defaultdict(list)
    for row in table.rows:
        try:
            rows.append(Row({**row.values, **layout.ask(row), **(_answer(layout, row) if answered else {})}, row.where))
            originals.append(row)
        except LeftOutError as reason:
            if not answered:
                raise InputError(f"{row.where}: {reason}. Mend or remove the row.") from None
            left_out[str(reason)].append(row.where)
    if left_out and not rows:
        reasons = "; ".join(f"in {len(places):,}, {reason}" for reason, places in left_out.items())
        raise InputError(f"No row of {table.path.name} can be a task: {reasons}. Mend them, or name another file.")

    fields = {field: name for field, name in settings.fields.items() if not field.startswith(kind.takes)}
    made = {key: key for key in chain(layout.adds, *(row.values for row in rows)) if key not in table.columns}
    laid = replace(table, columns={**table.columns, **made}, rows=tuple(rows))
    return Laid(settings.model_copy(update={"fields": fields}), laid, originals, left_out)


def tasks_of(laid: Laid) -> list[Task]:
    settings, table = laid.settings, laid.table
    fields = _find_fields(settings, table)
    extras = _extra_fields(fields, table)
    prompter = Prompter(settings, table, fields)
    if "reference" in fields and len(prompter.shown) > 1:
        refuse_transcripts(table, prompter.shown, prompter.shown, fields["reference"], "[tasks] template")
    own_choices = [_own_choices(row, fields) for row in table.rows]
    shared_choices = settings.choices or []
    if prompter.uses_choices and not shared_choices and not all(own_choices):
        shared_choices = _choices_from_references(table, fields)
    root = table.folder

    tasks = []
    for row, task_id, own in zip(table.rows, _ids(laid.originals, fields), own_choices, strict=True):
        choices = own or shared_choices
        prompt = prompter.prompt(row, choices)
        others = {field: row.values[key] for field, key in extras.items() if key in row.values}
        tasks.append(
            Task(
                id=task_id,
                messages=prompt.messages,
                reference=_meant(_reference(row, fields, prompt), settings, choices),
                fields=others | {"choices": choices} if choices else others,
                group=_label(row, fields, "group") or wording(prompt.subject),
                split=_split(row, fields),
                root=root,
                source=row.where,
                subject=prompt.subject,
            )
        )
    return tasks


def _answer(layout: Layout, row: Row) -> dict[str, Any]:
    try:
        return layout.answer(row)
    except LeftOutError:
        if layout.settings.answers == "teacher":
            return {layout.reference: None}
        raise


def _with_needed_layout(settings: TaskSettings, table: Table) -> TaskSettings:
    """Settings that name no layout get one only where a reply that the file marks as bad would be a reference."""
    if settings.layout or settings.env != "answer" or "history" in settings.fields:
        return settings
    reference = column_key(settings.fields.get("reference", "reference"))
    if reference in table.columns:
        could_mark = table.columns.keys() - {"id", "prompt", "split", reference}
        with suppress(InputError):
            if could_mark and (found := Rated.find(table, Flags(reference=reference))):
                fields = settings.fields | {"mark": found.fields["mark"]}
                return settings.model_copy(update={"layout": found.layout, "fields": fields})
    elif any(map(has_unweighted_ending, table.values(column_key(settings.fields.get("prompt", "messages"))))):
        return settings.model_copy(update={"layout": "chat"})
    return settings


def _without_blind_test(tasks: list[Task], settings: TaskSettings) -> list[Task]:
    """A benchmark often keeps the answers of its test split to itself."""
    answered = {task.split for task in tasks if task.reference is not None}
    if settings.env != "answer" or settings.answers == "teacher" or "test" in answered or not answered:
        return tasks
    return [task for task in tasks if task.split != "test"] or tasks


def _find_fields(settings: TaskSettings, table: Table) -> dict[str, str]:
    """From each field to its column's key. A column that the settings give to one field serves no other unasked."""
    mapped = {field: table.key(name, f"[tasks] fields.{field}") for field, name in settings.fields.items()}
    free = table.columns.keys() - mapped.values()
    chat = {"prompt": "messages"} if "messages" in free else {}
    by_name = {field: field for field in TASK_FIELDS if field in free}
    return chat | by_name | mapped


def _extra_fields(fields: Mapping[str, str], table: Table) -> dict[str, str]:
    unclaimed = {key: key for key in table.columns if key not in fields.values() and key != "choices"}
    return unclaimed | {field: key for field, key in fields.items() if field not in TASK_FIELDS}


def _cell(row: Row, fields: Mapping[str, str], field: str) -> Any:
    value = row.values.get(fields[field]) if field in fields else None
    return None if is_empty(value) else value


def _label(row: Row, fields: Mapping[str, str], field: str) -> str:
    value = _cell(row, fields, field)
    if isinstance(value, list | dict):
        raise InputError(f"{row.where}: {field} is a list or an object. Make it text or a number.")
    return as_label(value)


def _ids(rows: Iterable[Row], fields: Mapping[str, str]) -> Iterator[str]:
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for row in rows:
        task_id = _label(row, fields, "id")
        if not task_id:
            content = digest({key: as_label(value) for key, value in row.values.items() if not is_empty(value)})[:12]
            copies[content] += 1
            task_id = content if copies[content] == 1 else f"{content}-{copies[content]}"
        if task_id in places:
            raise InputError(
                f'{row.where}: the id "{task_id}" is also that of {places[task_id]}. '
                "Give each row its own, or rename the column to have ids made for you."
            )
        places[task_id] = row.where
        yield task_id


def _reference(row: Row, fields: Mapping[str, str], prompt: Prompt) -> Any:
    reference = _cell(row, fields, "reference")
    return (prompt.answer or None) if reference is None else reference


def _meant(reference: Any, settings: TaskSettings, choices: Sequence[str]) -> Any:
    if reference is None:
        return None
    if settings.lists:
        return reference if (items := as_list(reference)) == [reference] else items
    if settings.decimal == "," and isinstance(reference, str):
        reference = with_point(reference)
    if isinstance(reference, str | float) and (label := as_whole(reference)) in choices:
        return reference if as_text(reference).strip() in choices else label
    return reference


def _split(row: Row, fields: Mapping[str, str]) -> Split | None:
    name = _label(row, fields, "split")
    if name and name.lower() not in SPLIT_NAMES:
        raise InputError(f'{row.where}: "{name}" is not a split. Write train, dev or test, or leave it empty.')
    return SPLIT_NAMES.get(name.lower())


def _own_choices(row: Row, fields: Mapping[str, str]) -> list[str]:
    choices = as_json(_cell(row, fields, "choices"))
    if choices is None:
        return []
    if not isinstance(choices, list) or any(is_empty(item) or isinstance(item, list | dict) for item in choices):
        raise InputError(f'{row.where}: choices must be a JSON list of texts, such as ["yes", "no"].')
    return [as_label(choice) for choice in choices]


def _choices_from_references(table: Table, fields: Mapping[str, str]) -> list[str]:
    labels = distinct_labels(_cell(row, fields, "reference") for row in table.rows)
    if not 2 <= len(labels) <= _MAX_DERIVED_CHOICES:
        raise InputError(
            f"[tasks] uses {{choices}}, but {table.path.name} has {len(labels):,} distinct reference(s), and 2 to "
            f'{_MAX_DERIVED_CHOICES:,} can serve as choices. List them under [tasks]: choices = ["yes", "no"]'
        )
    return labels
