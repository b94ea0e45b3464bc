"""Running a stage through the project's cache. Each leaves its result in `<stage>.json`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from etude.files.cache import Stage, StageCache
from etude.files.state import STATE

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class StageReport:
    name: str
    cached: bool
    file: str


@dataclass(frozen=True, slots=True)
class Stages:
    cache: StageCache
    reports: list[StageReport] = field(default_factory=list)

    @property
    def last_file(self) -> str:
        """As found from the project's folder, since a message that names it may end up in a report."""
        return "".join(self.reports[-1].file.rpartition(STATE)[1:])

    def run(
        self,
        stage: Stage,
        kind: type[T],
        make: Callable[[Path], T],
        valid: Callable[[T, Path], bool],
        complete: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """`make` and `valid` get the stage's folder, for any files beside the result."""
        adapter, name = TypeAdapter(kind), f"{stage.name}.json"

        def produce(artifacts: Path, _work: Path) -> None:
            (artifacts / name).write_bytes(adapter.dump_json(make(artifacts), indent=2))

        def load(artifacts: Path) -> T:
            value = adapter.validate_json((artifacts / name).read_bytes())
            if not valid(value, artifacts):
                raise ValueError(f"{artifacts / name} is not a valid result of its stage")
            return value

        result = self.cache.run(stage, produce, load, complete)
        self.reports.append(StageReport(stage.name, result.cached, str(result.folder / name)))
        return result.value
