"""A project's settings, tasks and environment as they are now, and the context to work from them elsewhere."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomlkit
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from etude.collect.collector import Collector
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.tasks import Task
from etude.envs.loading import EnvironmentSpec
from etude.envs.portable import pack, unpack, unpack_task, with_digest
from etude.files.bundle import Bundle, mirrored
from etude.files.writing import writing_folder
from etude.models.provider import ModelProvider
from etude.project.config import FILE, Config
from etude.project.context import ProjectContext
from etude.tasks.deal import Deal, Straddle

_TASK = TypeAdapter(Task)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Its paths lead into a mirror of the bundle that came with it."""

    settings: Mapping[str, Any]
    """As in `etude.toml`."""
    root: Path
    tasks: Sequence[Task]
    """Those without a split are the guards."""
    grader: str
    """The original's digest, so that runs on the snapshot and on the project share their attempts."""
    straddling: Sequence[Straddle] = ()

    @classmethod
    def of(cls, context: ProjectContext) -> tuple[Self, Bundle]:
        packed = pack(context.spec, context.environment, [*context.tasks, *context.guards])
        settings = context.config.model_dump(exclude_unset=True, exclude_none=True)
        settings |= {"tasks": settings["tasks"] | {"env": packed.name}, "env": packed.options}
        tasks = [with_digest(replace(task, subject=()), task.digest) for task in packed.tasks]  # they are dealt
        return cls(settings, context.spec.root, tasks, context.collector.grader, context.deal.straddling), packed.bundle

    @property
    def digest(self) -> str:
        tasks = sorted((task.digest, task.group, str(task.split)) for task in self.tasks)
        return digest(to_jsonable_python(self.settings), tasks, self.grader)

    def save(self, folder: Path, bundle: Bundle) -> None:
        """`folder` appears whole or not at all."""
        with writing_folder(folder) as draft:
            bundle.copy(draft / "files")
            (draft / FILE).write_text(tomlkit.dumps(_for_toml(self.settings)), encoding="utf-8")
            about = {"root": self.root, "grader": self.grader, "straddling": self.straddling}
            (draft / "snapshot.json").write_text(json.dumps(to_jsonable_python(about)))
            with (draft / "tasks.jsonl").open("w", encoding="utf-8") as file:
                for task in self.tasks:
                    print(json.dumps(to_jsonable_python(task) | {"digest": task.digest}), file=file)

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = json.loads((folder / "snapshot.json").read_bytes())
        with (folder / "tasks.jsonl").open("rb") as file:
            tasks = [with_digest(_TASK.validate_python(row), row["digest"]) for row in map(json.loads, file)]
        settings = tomllib.loads((folder / FILE).read_text(encoding="utf-8"))
        straddling = [Straddle(**one) for one in about.get("straddling", ())]
        return cls(settings, Path(about["root"]), tasks, about["grader"], straddling)


class SnapshotContext(ProjectContext):
    """The store and adapters are those of the project in `folder`, as are model folders that `models` lacks."""

    def __init__(
        self,
        snapshot: Snapshot,
        mirror: Path,
        folder: Path,
        progress: Progress,
        models: Mapping[str, Path] | None = None,
    ) -> None:
        super().__init__(folder, progress, Config.model_validate(unpack(snapshot.settings, mirror)))
        self._snapshot, self._mirror, self._models = snapshot, mirror, models or {}

    @cached_property
    def spec(self) -> EnvironmentSpec:
        return replace(super().spec, root=mirrored(self._mirror, self._snapshot.root))

    @cached_property
    def read_tasks(self) -> list[Task]:
        return [unpack_task(task, self._mirror) for task in self._snapshot.tasks]

    @cached_property
    def deal(self) -> Deal:
        return Deal([task for task in self.read_tasks if task.split], self._snapshot.straddling)

    @cached_property
    def is_taught(self) -> bool:
        """Its tasks have their references already."""
        return False

    @cached_property
    def guards(self) -> list[Task]:
        return [task for task in self.read_tasks if not task.split]

    @cached_property
    def read_guards(self) -> list[Task]:
        return self.guards

    @cached_property
    def provider(self) -> ModelProvider:
        return replace(super().provider, folders=self._models)

    @cached_property
    def collector(self) -> Collector:
        return Collector(self.store, self.environment, self._snapshot.grader, self.provider, self.progress)


def _for_toml(value: Any) -> Any:
    """Settings may hold paths."""
    match value:
        case Mapping():
            return {key: _for_toml(item) for key, item in value.items()}
        case list() | tuple():
            return [_for_toml(item) for item in value]
    return str(value) if isinstance(value, Path) else value
