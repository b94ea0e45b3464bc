"""The ways in which task files are laid out. To add one, write it and list it here.

A format has fixed columns, and is known by them whenever the file is read. A layout may have any columns:
`etude init` finds them, and writes them under `[tasks]` with the layout's name.
"""

from collections.abc import Callable
from pathlib import Path

from etude.tasks.formats.calls import read_bfcl, read_call_rows
from etude.tasks.formats.chat import Chat, Preference, Rated
from etude.tasks.formats.code import read_humaneval, read_mbpp
from etude.tasks.formats.conll import Tagged
from etude.tasks.formats.layout import Layout, Published
from etude.tasks.formats.options import Options
from etude.tasks.formats.promptfoo import Promptfoo
from etude.tasks.formats.spider import Databases
from etude.tasks.formats.squad import read_beir, read_squad, read_squad_for_search
from etude.tasks.table import Source, Table

FORMATS: dict[Callable[[Source], Published | None], Callable[[Source], bool]] = {
    read_beir: lambda source: (source.path / "qrels").is_dir(),
    read_squad_for_search: lambda source: source.env == "search",
    read_squad: lambda source: source.has("paragraphs") or source.has("context", "answers"),
    read_humaneval: lambda source: source.has("task_id", "prompt", "entry_point", "canonical_solution", "test"),
    read_mbpp: lambda source: source.has("task_id", "code", "test_list"),
    read_bfcl: lambda source: source.env in ("", "call") and source.has("id", "question", "function"),
    read_call_rows: lambda source: source.env in ("", "call") and not source.path.is_dir(),
}
"""Each reader, and the sources that it is tried on. It returns None where the cells show another format."""

LAYOUTS: dict[str, type[Layout]] = {
    name: layout
    for layout in (Promptfoo, Preference, Rated, Chat, Databases, Tagged, Options, Layout)
    for name in layout.names
}
"""In the order in which they are tried. The last takes any table."""


def read_source(path: Path, env: str = "", table: Table | None = None) -> Published | Table:
    """A plain table, where no format claims the path. `table` is the file, if it has been read already."""
    source = Source(path, env, table)
    return (
        next((found for read, fits in FORMATS.items() if fits(source) and (found := read(source))), None)
        or source.table
    )
