"""A project from the user's table of tasks, with its columns and its grading guessed."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit

from etude.core.errors import InputError
from etude.core.tasks import Task
from etude.envs.loading import EnvironmentSpec, validate_tasks
from etude.files.tables import notes_on
from etude.ingest.draft import draft
from etude.ingest.formats.layout import Flags
from etude.ingest.settings import TaskSettings
from etude.ingest.tasks import load_tasks
from etude.project.config import FILE
from etude.project.starts.start import DEFAULT_MODEL, Start, path_from
from etude.rollout.checking import check_task, lenders, too_faulty

_SAMPLE = 500
_MEND = "Mend"


def from_table(folder: Path, source: Path, flags: Flags, path: str = "") -> Start:
    """`path` is how the settings name the source, if not by its place."""
    guessed = draft(source, **asdict(flags))
    settings = TaskSettings(path=source.name, **guessed.tasks)
    notes, options = [*notes_on(source), *guessed.notes], guessed.env
    try:
        tasks = load_tasks(settings, source.parent)
        validate_tasks(EnvironmentSpec(settings.env, options, folder).build(), tasks)
        if settings.env == "answer":
            options, found = _checked(folder, options, tasks, settled=bool(flags.match))
            notes += found
    except InputError as error:
        notes.append(f"{_MEND} this before you go on: {error}")

    tables = {
        "model": {"name": DEFAULT_MODEL},
        "tasks": {"path": path or path_from(folder, source)}
        | {key: _laid_out(value) for key, value in guessed.tasks.items()},
        "env": options,
        "collect": {"k": 8, "max_tokens": guessed.max_tokens},
    }
    files = {FILE: tomlkit.dumps({name: table for name, table in tables.items() if table})}
    return Start(files, notes, next="check" if notes[-1].startswith(_MEND) else "improve")


def _checked(
    folder: Path, guess: dict[str, Any], tasks: Sequence[Task], *, settled: bool
) -> tuple[dict[str, Any], list[str]]:
    """The guess or, if it fails the check on a sample, the first plainer match that passes. No model is loaded."""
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
    return guess, [*notes, f"{_MEND} the references before you go on: `etude check` lists the faults."]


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
