"""From an environment's name in `etude.toml` to the environment, and to a hash of how it grades."""

import builtins
import importlib
import importlib.util
import inspect
import itertools
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from etude.core.environment import Environment
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.settings import explain
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn
from etude.files.cache import source_digest
from etude.files.python import is_sibling, module_file, source_files
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings

BUILT_IN = {
    "answer": "etude.envs.answer.environment:AnswerEnvironment",
    "sql": "etude.envs.sql.environment:SqlEnvironment",
    "function": "etude.envs.function:FunctionEnvironment",
    "code": "etude.envs.code.environment:CodeEnvironment",
    "repo": "etude.envs.repo.environment:RepoEnvironment",
    "search": "etude.envs.search.environment:SearchEnvironment",
    "rubric": "etude.envs.rubric:RubricEnvironment",
    "call": "etude.envs.call.environment:CallEnvironment",
}

_loads = itertools.count(1)


@dataclass(frozen=True, slots=True)
class EnvironmentSpec:
    """All that a worker needs to rebuild an environment. Each fault in it is an InputError."""

    name: str
    """A built-in's name, or `file.py:Class`."""
    options: Mapping[str, Any]
    """The `[env]` table."""
    root: Path
    """The project's folder."""
    judge: JudgeSettings = field(default_factory=JudgeSettings)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", dict(self.options))  # not every mapping can be pickled

    def build(self, judge: Judge | None = None) -> Environment:
        """`judge` is one that was made from the same settings, so that its model is loaded once."""
        if self.name in BUILT_IN:
            environment = self._build_built_in()
        else:
            path, name = self._user_class()
            environment = _construct(_load_class(path, name), self.options, path)
        if environment.judged:
            environment.judge = judge or Judge(self.judge, self.root)
        return environment

    def digest(self) -> str:
        """Changes with the options and the grader's code, but not with the project's place. Runs no user code."""
        options = to_jsonable_python(self.options)  # TOML has dates
        if self.name in BUILT_IN:
            return digest(self.name, self._built_in_class().version, options)
        path, name = self._user_class()
        sources = {file.relative_to(path.parent).as_posix(): source_digest(file) for file in source_files(path)}
        return digest(path.name, name, sources, options)

    def former_digests(self) -> list[str]:
        """What `digest` gave under each earlier version of a built-in."""
        versions = range(1, self._built_in_class().version) if self.name in BUILT_IN else ()
        return [digest(self.name, version, to_jsonable_python(self.options)) for version in versions]

    def _built_in_class(self) -> type[BuiltIn]:
        kind: type[BuiltIn] = pkgutil.resolve_name(BUILT_IN[self.name])
        return kind

    def _build_built_in(self) -> Environment:
        try:
            return self._built_in_class()(self.root, **self.options)
        except ValueError as error:
            raise InputError(
                f"[env] {explain(error) if isinstance(error, ValidationError) else error}. "
                f"Correct it in etude.toml; docs/reference/environments.md lists the options of {self.name!r}."
            ) from None

    def _user_class(self) -> tuple[Path, str]:
        file, _, name = self.name.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError(
                f"There is no environment {self.name!r}. "
                f'Set [tasks] env to one of {", ".join(BUILT_IN)}, or to your own as "file.py:Class".'
            )
        if not (path := (self.root / file).resolve()).is_file():
            raise InputError(f"There is no file {path}. In [tasks] env, give its path from the project's folder.")
        return path, name


def validate_tasks(environment: Environment, tasks: Iterable[Task]) -> None:
    """Raises InputError at the first task that cannot be graded."""
    for task in tasks:
        try:
            environment.validate(task)
        except (ValueError, OSError) as error:
            place = f"{task.source}: " if task.source else ""
            raise InputError(f"{place}task {task.id!r} cannot be graded: {error}") from None


def _load_class(path: Path, name: str) -> type[Environment]:
    sys.meta_path.insert(0, package := _FolderPackage(path.parent))
    try:
        module = importlib.import_module(f"{package.name}.{package.adopt(path)}")
    except (Exception, SystemExit) as error:
        raise InputError(f"{_locate(error, path)}. Fix the file so that it can be imported.") from error
    kind = getattr(module, name, None)
    if kind is None:
        found = [key for key, value in vars(module).items() if _is_environment(value) and value is not Environment]
        advice = f"Name one that it has: {', '.join(found)}" if found else f"Define `class {name}(Environment)` there"
        raise InputError(f"{path} has no class {name}. {advice}.")
    if not _is_environment(kind):
        raise InputError(f"{path}: {name} is not an environment. Write `class {name}(etude.Environment)`.")
    if inspect.isabstract(kind):
        raise InputError(f"{path}: {name} lacks a method. Define {', '.join(sorted(kind.__abstractmethods__))}.")
    return kind


def _is_environment(value: object) -> TypeGuard[type[Environment]]:
    return isinstance(value, type) and issubclass(value, Environment)


def _construct(kind: type[Environment], options: Mapping[str, Any], path: Path) -> Environment:
    signature = inspect.signature(kind)
    try:
        signature.bind_partial(**options)  # first, since a misspelt option also leaves one missing
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "no options"
        raise InputError(f"[env] {error}. Correct it in etude.toml: {kind.__name__} takes {known}.") from None
    try:
        return kind(**options)
    except (Exception, SystemExit) as error:
        raise InputError(f"{_locate(error, path)}. Check [env] and the constructor of {kind.__name__}.") from error


def _locate(error: BaseException, path: Path) -> str:
    """The error, after the last line of the user's own code that it passed."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    own = source_files(path)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in own]
    place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else path
    return f"{place}: {type(error).__name__}: {error}"


class _FolderPackage(MetaPathFinder, Loader):
    """A private package for the folder of a user's file, new for each load, which leaves `sys.path` alone.

    `import sibling` in its modules is sent here, even from inside a function. So two projects never share a module,
    and nothing is reused from an earlier load or from bytecode.
    """

    def __init__(self, folder: Path) -> None:
        self.name = f"_etude_user_{next(_loads)}"
        self._folder = folder
        self._adopted: dict[str, Path] = {}

    def adopt(self, path: Path) -> str:
        """The module name for a file that is loaded by its path, and so may have dots in its name."""
        name = path.stem.replace(".", "_")
        self._adopted[f"{self.name}.{name}"] = path
        return name

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = fullname.split(".")
        if package != self.name:
            return None
        place = self._folder.joinpath(*parts)
        file = self._adopted.get(fullname) or (module_file(place) if parts else None)
        if file is None:
            return ModuleSpec(fullname, None, is_package=True) if place.is_dir() else None
        spec = ModuleSpec(fullname, self, origin=str(file), is_package=file.name == "__init__.py")
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        importer = Path(str((globals or {}).get("__file__")))
        if level or not is_sibling(top, self._folder, importer):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{top}"]
