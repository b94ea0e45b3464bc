"""A table's rows, rewritten by its layout into plain prompts and references."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from etude.core.errors import InputError
from etude.files.rows import Row, column_key
from etude.ingest.formats import LAYOUTS
from etude.ingest.formats.chat import has_unweighted_ending
from etude.ingest.formats.layout import Flags, Layout, LeftOutError
from etude.ingest.formats.rated import Rated
from etude.ingest.settings import TaskSettings
from etude.ingest.table import Table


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
            rows.append(Row({**row.values, **layout.ask(row), **(layout.answer(row) if answered else {})}, row.where))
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


def with_needed_layout(settings: TaskSettings, table: Table) -> TaskSettings:
    """Settings that name no layout get one only where a reply that the file marks as bad would be a reference."""
    if settings.layout or settings.env != "answer" or "history" in settings.fields:
        return settings
    reference = column_key(settings.fields.get("reference", "reference"))
    if reference in table.columns:
        with suppress(InputError):
            if found := Rated.find(table, Flags(reference=reference)):
                fields = settings.fields | {"mark": found.fields["mark"]}
                return settings.model_copy(update={"layout": found.layout, "fields": fields})
    elif any(map(has_unweighted_ending, table.values(column_key(settings.fields.get("prompt", "messages"))))):
        return settings.model_copy(update={"layout": "chat"})
    return settings
