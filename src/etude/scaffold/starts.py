"""A project that is yet to be written, from the user's table of tasks or from their documents."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.tasks import Task
from etude.corpus.ingest import beir_corpus, list_files
from etude.corpus.readers import READERS
from etude.envs.loading import EnvironmentSpec, validate_tasks
from etude.evaluate.check import check_task, lenders, too_faulty
from etude.files import tables
from etude.files.conll import is_conll
from etude.files.tables import is_saved_dataset, split_files
from etude.files.text import suffix_of
from etude.project.config import FILE
from etude.scaffold.draft import draft
from etude.scaffold.requests import REQUESTS, Recorded, from_log, is_request_log
from etude.scaffold.templates import template_files
from etude.tasks.formats import read_source
from etude.tasks.formats.layout import Flags, Published
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_CORPUS = "docs"

_SAMPLE = 500
_ABOUT_DATA = re.compile(r"readme|licen[cs]e|citation|changelog|dataset_infos?\.json", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Start:
    files: Mapping[str, str]
    """The text of each, by name."""
    notes: Sequence[str] = ()
    """For the user: what was guessed, or found."""
    prepare: Callable[[], Sequence[str]] = tuple
    """Work that must wait until the files are written. It returns more notes."""
    has_tasks: bool = True
    next: str = "improve"
    """The command to go on with."""
    teacher: Mapping[str, Any] | None = None
    """What is known of it, where the tasks need one."""


def from_table(folder: Path, source: Path, flags: Flags, path: str = "") -> Start:
    """With its columns and its grading guessed. `path` is how the settings name the source, if not by its place."""
    noted: list[str] = []
    if is_request_log(table := Table.read(source, noted.append)) and not (flags.reference or flags.layout):
        return from_recorded(from_log(table), flags)
    guessed = draft(table, flags)
    keys: dict[str, Any] = guessed.tasks | ({"system": flags.system} if flags.system else {})
    settings = TaskSettings(path=source.name, **keys)
    tasks_table = {"path": path or path_from(folder, source)} | {key: _laid_out(value) for key, value in keys.items()}
    if settings.answers == "teacher":
        load_tasks(settings, source.parent, table=table)
        return _for_distilling({"tasks": tasks_table, "env": guessed.env}, [*dict.fromkeys(noted), *guessed.notes])
    notes, options, sound = [*dict.fromkeys(noted), *guessed.notes], guessed.env, True
    try:
        tasks = load_tasks(settings, source.parent, table=table)
        validate_tasks(EnvironmentSpec(settings.env, options, folder).build(), tasks)
        if settings.env == "answer":
            passing, found = _checked(folder, options, tasks, settled=bool(flags.match))
            notes, options, sound = notes + found, passing or options, passing is not None
    except InputError as error:
        notes.append(f"Mend this before you go on: {error}")
        sound = False

    written = {
        "model": {"name": DEFAULT_MODEL},
        "tasks": tasks_table,
        "env": options,
        "collect": {"k": 8, "max_tokens": guessed.max_tokens},
        "train": {"method": "auto"},
    }
    files = {FILE: tomlkit.dumps({name: keys for name, keys in written.items() if keys})}
    return Start(files, notes, next="improve" if sound else "check")


def from_recorded(recorded: Recorded, flags: Flags) -> Start:
    if flags != Flags(match=flags.match):
        raise InputError("recorded requests are taken as they were sent. Of the options for a table, give only --match")
    tables, notes = dict(recorded.tables), recorded.notes
    if flags.match:
        tables |= {"tasks": tables["tasks"] | {"env": "answer"}, "env": {"match": flags.match}}
    start = _for_distilling(tables, notes)
    return replace(start, files={**start.files, REQUESTS: recorded.rows})


def _for_distilling(tables: Mapping[str, Mapping[str, Any]], notes: Sequence[str]) -> Start:
    written = {"model": {"name": DEFAULT_MODEL}, **tables, "teacher": {}, "train": {"method": "auto"}}
    text = tomlkit.dumps({name: keys for name, keys in written.items() if keys})
    return Start({FILE: text}, notes, next="distill", teacher=tables.get("teacher", {}))


def from_documents(folder: Path, source: Path | None, progress: Progress) -> Start:
    """A `search` project. A BEIR folder or a SQuAD file brings its questions with it."""
    if source is None:
        raise InputError("the search template starts from your documents. Name their folder with --from")
    if not list_files([source]).files:
        raise InputError(f"{source} holds no document that Etude reads. docs/reference/search.md lists the formats")
    files, index = template_files("search"), partial(_index, folder, source, progress)
    if not (published := _published(source)):
        return Start(files, prepare=index, has_tasks=False, next=f"corpus questions {_CORPUS}")
    settings = tomlkit.parse(files[FILE])
    settings["tasks"]["path"] = path_from(folder, source)
    settings["env"].update(published.options)
    return Start({FILE: tomlkit.dumps(settings)}, published.notes, index)


def holds_documents(source: Path) -> bool:
    """Else it is taken for a table of tasks."""
    return not _is_data_set(source) if source.is_dir() else suffix_of(source) in READERS and not is_conll(source)


def path_from(folder: Path, source: Path) -> str:
    """As `etude.toml` names the source: relative, so that the two can move together, and no home folder is shown."""
    return Path(os.path.relpath(source, folder) if source.anchor == folder.anchor else source).as_posix()


def _checked(
    folder: Path, guess: dict[str, Any], tasks: Sequence[Task], *, settled: bool
) -> tuple[dict[str, Any] | None, list[str]]:
    """The first of the guess and the plainer matches to pass the check on a sample, or None. No model is loaded."""
    sample, notes = tasks[:: math.ceil(len(tasks) / _SAMPLE)], []
    others = lenders(sample)
    # Under another match, a set or a pattern would mean something else.
    plainer = [] if settled or guess["match"] in ("set", "regex") else ["text", "exact"]
    for match in dict.fromkeys([guess["match"], *plainer]):
        environment = EnvironmentSpec("answer", guess | {"match": match, "entailment": "none"}, folder).build()
        results = [check_task(environment, task, 1, others.get(task.id)) for task in sample]
        faults = [result.faults[0] for result in results if result.faults]
        if not too_faulty(results, sample):
            tried = sum(result.forms + result.cheats for result in results)
            rest = (
                f"; it misgrades some on {len(faults)}, which `etude check` lists" if faults else ", and graded right"
            )
            notes.append(
                f'match = "{match}" was tried with {tried:,} right and wrong replies to {len(sample):,} tasks{rest}.'
            )
            return guess | {"match": match}, notes
        notes.append(f'match = "{match}" will not do: on task {faults[0].task_id}, {faults[0].reason}.')
    return None, [*notes, "Mend the references before you go on: `etude check` lists the faults."]


def _laid_out(value: object) -> object:
    """A mapping on one line, and a list one item to a line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    return value


def _is_data_set(folder: Path) -> bool:
    """Its files of train and test rows are at least as many as its documents, or it has tables and no documents."""
    if is_saved_dataset(folder) or beir_corpus(folder):
        return is_saved_dataset(folder)
    listing, parts = list_files([folder]), split_files(folder, tables.READERS)
    documents = [path for path in listing.files if path not in parts and not _ABOUT_DATA.match(path.name)]
    if parts:
        return len(parts) >= len(documents)
    return not documents and any(suffix_of(Path(name)) in tables.READERS for name in listing.skipped)


def _index(folder: Path, source: Path, progress: Progress) -> list[str]:
    from etude.corpus.corpora import Corpora
    from etude.corpus.ingest import ingest

    done = ingest(Corpora(folder), _CORPUS, [source], progress)
    notes = [f"The corpus {_CORPUS!r} has {done.corpus.chunks:,} chunks of {source}."]
    if done.skipped:
        notes.append(f"Skipped {len(done.skipped):,} file(s) of other kinds, such as {done.skipped[0]}.")
    return notes + [f"Unreadable: {one.reason}" for one in done.unreadable]


def _published(source: Path) -> Published | None:
    if not (source / "qrels").is_dir() and not source.name.lower().endswith((".json", ".json.gz")):
        return None
    found = read_source(source, "search")
    return found if isinstance(found, Published) and found.env == "search" else None
