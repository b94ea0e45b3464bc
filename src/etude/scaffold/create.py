"""A project from rows and a function that are held in Python. Its two files are written as `init --from` would."""

import inspect
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from etude.core.errors import InputError
from etude.core.hashing import short_id
from etude.core.progress import Progress
from etude.envs.function import FUNCTION, Reward
from etude.envs.function_digest import function_digest
from etude.files.rows import Row, column_key
from etude.files.tables import features_of, records_of, rows_of
from etude.files.writing import write_text
from etude.project.config import FILE, read_config
from etude.project.context import ProjectContext
from etude.rollout.settings import CollectSettings
from etude.scaffold.init import InitOptions, init
from etude.scaffold.starts import path_from
from etude.tasks.guess_columns import REFERENCE_NAMES
from etude.tasks.loading import TASK_FIELDS

_TASKS = "tasks.jsonl"
_OF_COLUMNS = ("path", "layout", "fields", "template", "choices", "decimal", "lists")
_MARK = "# Written by Project.create, which overwrites nothing that you edit: {} {}\n"
"""With the digests of the rest of `etude.toml`, and of the tasks."""
_MARKED = re.compile(_MARK.format(r"(\w+)", r"(\w+)"))


@dataclass(frozen=True, slots=True)
class Creation:
    tasks: Any
    reward: Reward | None
    options: InitOptions
    settings: Mapping[str, Any]


def create(folder: Path, wanted: Creation, progress: Progress) -> None:
    """Writes nothing unless the project would work, and nothing that is already as it should be."""
    folder = folder.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if wanted.reward is not None:
        _check_reward(wanted.reward)
    if not (rows := list(rows_of(records_of(wanted.tasks), features_of(wanted.tasks)))):
        raise InputError("tasks has no rows. Give at least one")
    with tempfile.TemporaryDirectory(prefix="etude-") as scratch:
        tables, notes = _guessed(Path(scratch, "guess"), rows, wanted)
        if (model := wanted.options.model) and not wanted.options.base_url and Path(model).is_dir():
            tables["model"]["name"] = path_from(folder, Path(model).resolve())
        files = {FILE: _toml(tables, wanted.settings), _TASKS: _lines(rows)}
        _try_out(folder, Path(scratch), files, wanted.reward)
    if _write(folder, files, progress):
        for note in notes:
            progress.note(_for_python(note))


def _check_reward(reward: Reward) -> None:
    try:
        inspect.signature(reward).bind("task", "reply")
    except TypeError as error:
        raise InputError(f"reward must be a function of two arguments, as in reward(task, reply): {error}") from None
    except ValueError:  # one that is written in C may not say what it takes
        pass


def _guessed(scratch: Path, rows: Sequence[Row], wanted: Creation) -> tuple[dict[str, Any], Sequence[str]]:
    """With a function, only the columns are guessed, and one is the reference only if its name says so."""
    known = {name for names in REFERENCE_NAMES for name in names} - set(map(column_key, wanted.options.prompt))
    answered = wanted.options.reference or any(column_key(name) in known for row in rows for name in row.values)
    if wanted.reward and not answered:  # `init` takes no table without answers
        rows = [replace(row, values={**row.values, "reference": f"-{at}-"}) for at, row in enumerate(rows)]
    write_text(scratch / _TASKS, _lines(rows))
    try:
        notes = init(scratch, replace(wanted.options, source=scratch / _TASKS), Progress()).notes
    except InputError as error:
        raise InputError(_for_python(str(error))) from None
    tables = tomlkit.parse((scratch / FILE).read_text(encoding="utf-8")).unwrap()
    return (_with_reward(tables, wanted.reward, bool(answered)), ()) if wanted.reward else (tables, notes)


def _with_reward(tables: dict[str, Any], reward: Reward, answered: bool) -> dict[str, Any]:
    """The prompt is the rows' own, with no guessed instruction, and `task.fields` has columns under their own names."""
    tasks = {key: one for key, one in tables["tasks"].items() if key in _OF_COLUMNS or one == "{system}"}
    tasks["env"] = FUNCTION
    layout = tables["tasks"].get("layout", "table")  # any leaves out the rows that have no reference
    if (layout != "table" and answered) or "history" in tasks.get("fields", {}):
        tasks["layout"] = layout
    if fields := tasks.get("fields"):
        taken = [fields[field] for field in ("prompt", "reference") if field in fields]
        fields |= {key: name for name in taken if (key := column_key(name)) not in TASK_FIELDS}
    collect = tables["collect"] | {"max_tokens": max(tables["collect"]["max_tokens"], CollectSettings().max_tokens)}
    del tables["train"]  # a function grades the model's own attempts, which is SFT's job
    return tables | {"tasks": tasks, "env": {"digest": function_digest(reward)}, "collect": collect}


def _toml(tables: dict[str, Any], settings: Mapping[str, Any]) -> str:
    """A setting is a table, or `table.key`. None removes a key that was guessed."""
    for name, given in settings.items():
        table, _, key = name.partition(".")
        if not isinstance(keys := {key: given} if key else given, Mapping):
            raise InputError(
                f'settings: name the table of {name!r}, as in {{"collect.k": 4}} or {{"collect": {{"k": 4}}}}'
            )
        merged = {**tables.get(table, {}), **keys}
        tables[table] = {
            key: str(one) if isinstance(one, Path) else one for key, one in merged.items() if one is not None
        }
    try:
        return tomlkit.dumps(tables)
    except (TypeError, ValueError) as error:
        raise InputError(f"settings: {error}. Give only values that {FILE} can hold") from None


def _lines(rows: Sequence[Row]) -> str:
    return "".join(json.dumps(row.values, ensure_ascii=False) + "\n" for row in rows)


def _try_out(folder: Path, scratch: Path, files: Mapping[str, str], reward: Reward | None) -> None:
    """So that a faulty call leaves the project of an earlier one as it was."""
    for name, text in files.items():
        write_text(scratch / name, text)
    try:
        config = read_config(scratch)
        if config.tasks.path != _TASKS or (reward and config.tasks.env != FUNCTION):
            raise InputError("settings cannot name [tasks] path, nor env where there is a reward. Remove it")
        if reward and config.train.processes > 1:
            raise InputError("a Python function cannot be sent to other processes. Leave [train] processes at 1")
        tasks = config.tasks.model_copy(update={"path": str(scratch / _TASKS)})
        with closing(ProjectContext(folder, Progress(), config.model_copy(update={"tasks": tasks}))) as context:
            _ = context.read_tasks
    except InputError as error:
        raise InputError(_for_python(str(error).replace(str(scratch / FILE), "settings"))) from None


def _for_python(text: str) -> str:
    """The caller has rows and arguments, not a file and flags."""
    text = text.replace(f"{_TASKS}, line", "row").replace(_TASKS, "the table")
    text = re.sub(r"--(prompt|reference) COLUMN( \(once for each\))?", r'\1="COLUMN"', text)
    text = re.sub(r"--(match|layout|decimal) (\w+|[.,])", r'\1="\2"', text)
    return re.sub(
        r"--(prompt|reference|model|base-url|match|layout|decimal)\b", lambda flag: flag[1].replace("-", "_"), text
    )


def _write(folder: Path, files: Mapping[str, str], progress: Progress) -> bool:
    """Whether anything changed. A file that the user has edited stays, as long as the call does not change it too."""
    found = {name: (folder / name).read_text("utf-8", "replace") for name in files if (folder / name).exists()}
    mark = _MARKED.match(found.get(FILE, ""))
    written = dict(zip((FILE, _TASKS), mark.groups(), strict=True)) if mark else {}
    held = found | ({FILE: found[FILE][mark.end() :]} if mark else {})
    texts = dict(files)
    for name, text in held.items():
        if text == files[name] or short_id(text) == written.get(name):
            continue
        if short_id(files[name]) != written.get(name):
            how = "was edited by hand" if mark else "already exists"
            raise InputError(
                f"{folder / name} {how}, and Etude will not overwrite it. Choose another folder, or open that project "
                "with Project(folder)"
            )
        progress.warn(f"{folder / name} was edited by hand, and the project goes by it as it is now.")
        texts[name] = text
    texts[FILE] = _MARK.format(short_id(files[FILE]), short_id(files[_TASKS])) + texts[FILE]
    changed = [name for name in (_TASKS, FILE) if texts[name] != found.get(name)]  # the mark last
    for name in changed:
        write_text(folder / name, texts[name])
    return bool(changed)
