"""Starting a project: from a template, or from the user's table, repository or documents."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import ROOM_TO_THINK
from etude.core.settings import checked
from etude.core.tasks import Task
from etude.envs.loading import EnvironmentSpec
from etude.evaluate.check import prompt_of
from etude.files.hub import HubDataset, locate
from etude.files.writing import write_text
from etude.models.settings import ModelSettings
from etude.project.config import FILE, Config, read_config
from etude.scaffold.requests import from_proxy, is_proxy
from etude.scaffold.starts import (
    DEFAULT_MODEL,
    Start,
    from_documents,
    from_recorded,
    from_table,
    holds_documents,
    path_from,
)
from etude.scaffold.templates import template_files
from etude.scaffold.templates.repo_tasks import repo_files
from etude.tasks.formats.layout import Flags
from etude.tasks.loading import load_tasks

_ANY_QUESTION = Task("example", (Message("user", "(a question)"),))
_DEFAULT_MODEL_LINE = re.compile(r"(?<=^\[model\]\n)name = .*\n", re.MULTILINE)
_GROUPS_FOR_DEV = 10
"""Of fewer, dev may get none, and too few to measure."""
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")
"""Claude Code looks only in its own."""


@dataclass(frozen=True, slots=True)
class InitOptions:
    template: str | None = None
    source: Path | str | None = None
    """Text may also be the id of a data set on the Hub."""
    prompt: Sequence[str] = ()
    reference: str | None = None
    model: str | None = None
    base_url: str | None = None
    agent_skill: bool = False
    """Alone, it adds the skill to a project that is there already."""
    match: str | None = None
    layout: str | None = None
    decimal: str | None = None
    system: str | None = None


@dataclass(frozen=True, slots=True)
class Started:
    folder: str
    files: list[str]
    tasks: int
    notes: Sequence[str]
    """What was guessed or found."""
    preview: Sequence[Message]
    """The first task's prompt, as the model will get it."""
    next: str
    """The command to go on with."""


def init(folder: Path, options: InitOptions, progress: Progress) -> Started:
    """Writes nothing if a file is in the way. Files that are already as they should be are not in the way."""
    folder = folder.expanduser().resolve()
    model = _model_table(folder, options.model, options.base_url)
    start = _start(folder, options, progress)
    if start.teacher is None:
        files, lacking = _with_model(start.files, model), list[str]()
    else:
        files, lacking = _with_teacher(start.files, start.teacher, model)
    _write(folder, files := files | (_agent_skill_files() if options.agent_skill else {}))
    notes = [*start.prepare(), *start.notes, *lacking]

    config = read_config(folder)
    tasks = load_tasks(config.tasks, folder) if start.has_tasks else []
    environment = EnvironmentSpec(config.tasks.env, config.env, folder, config.judge).build()
    preview = prompt_of(environment, tasks[0] if tasks else _ANY_QUESTION)
    return Started(str(folder), sorted(files), len(tasks), notes, preview, _next(start, config, tasks))


def write_agent_skill(folder: Path) -> list[str]:
    _write(folder.expanduser(), files := _agent_skill_files())
    return sorted(files)


def _start(folder: Path, options: InitOptions, progress: Progress) -> Start:
    template, source = options.template, Path(options.source).expanduser().resolve() if options.source else None
    if options == InitOptions(agent_skill=True) and (folder / FILE).exists():
        return Start({}, has_tasks=locate(read_config(folder).tasks.path, folder).exists())
    flags = Flags(
        tuple(options.prompt), options.reference, options.layout, options.match, options.decimal, options.system
    )
    if not template and isinstance(options.source, str) and (dataset := HubDataset.typed(options.source)):
        dataset = dataset.pinned()
        return from_table(folder, dataset.folder(), flags, str(dataset))
    if source and not source.exists():
        raise InputError(f"{source} does not exist. Check the path")
    if source and not template and is_proxy(source):
        return from_recorded(from_proxy(source), flags)
    if source and not template and not holds_documents(source):
        return from_table(folder, source, flags)
    if flags != Flags():
        raise InputError(
            "--prompt, --reference, --match, --layout, --decimal and --system are for the columns of a table given "
            "with --from, without --template"
        )
    if template == "repo":
        return Start(*repo_files(folder, source, DEFAULT_MODEL, progress))
    if template == "search" or (source and not template):
        return from_documents(folder, source, progress)
    if source:
        raise InputError("give --template or --from, not both")
    return Start(template_files(template or "answer"))


def _next(start: Start, config: Config, tasks: Sequence[Task]) -> str:
    """A template trains weights, which a server alone does not give. Rows of the user's may be too few for a dev."""
    if start.next != "improve" or not config.model.base_url or config.model.weights:
        return start.next
    splits, groups = {task.split for task in tasks}, {task.group for task in tasks if task.split != "test"}
    has_dev = "dev" in splits or (splits != {"train"} and len(groups) >= _GROUPS_FOR_DEV)
    if not has_dev:
        return "eval --split all"
    return "improve" if config.train.method == "auto" else "eval"


def _model_table(folder: Path, name: str | None, base_url: str | None) -> dict[str, str]:
    if not base_url:
        return {"name": path_from(folder, Path(name).resolve()) if Path(name).is_dir() else name} if name else {}
    if not name:
        raise InputError("--base-url needs --model: the name under which the server knows the model")
    checked(ModelSettings, name=name, base_url=base_url)
    return {"name": name, "base_url": base_url}


def _with_model(files: Mapping[str, str], model: Mapping[str, str]) -> dict[str, str]:
    """The model's keys take the place of the line that names the default, and so come before any comment."""
    if not model:
        return dict(files)
    settings = tomlkit.parse(_DEFAULT_MODEL_LINE.sub(lambda _: tomlkit.dumps(model), files[FILE], count=1))
    if "base_url" in model:
        settings["collect"]["max_tokens"] = max(settings["collect"]["max_tokens"], ROOM_TO_THINK)
    return {**files, FILE: tomlkit.dumps(settings)}


def _with_teacher(
    files: Mapping[str, str], known: Mapping[str, Any], model: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """And a note, if it is left to the user. A model on a server is the teacher, since a student runs in process."""
    job = {key: one for key, one in known.items() if key == "job_body"}
    teacher = dict(model) | job if "base_url" in model else dict(known)
    files = _with_model(files, {} if "base_url" in model else model)
    if "base_url" in teacher:
        return files | {FILE: f"{files[FILE]}\n{tomlkit.dumps({'teacher': teacher})}"}, []
    example = {"name": teacher.get("name") or "NAME", "base_url": "https://HOST/v1", "api_key_env": "VARIABLE"}
    lines = "".join(f"# {line}\n" for line in tomlkit.dumps({"teacher": example | job}).splitlines())
    return files | {FILE: f"{files[FILE]}\n{lines}"}, [f"Name the model to replace under [teacher] in {FILE}."]


def _agent_skill_files() -> dict[str, str]:
    text = resources.files(__package__).joinpath("templates", "SKILL.md").read_text(encoding="utf-8")
    return {f"{skills}/etude/SKILL.md": text for skills in _SKILL_FOLDERS}


def _write(folder: Path, files: Mapping[str, str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise InputError(f"{folder / name} already exists, and Etude will not overwrite it. Choose another folder")
    for name in sorted(files, key=lambda name: name == FILE):  # last, so that a project is never half there
        write_text(folder / name, files[name])
