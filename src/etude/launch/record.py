"""A launch on disk: the snapshot that it runs from, what it was asked to do, and its log."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.errors import EtudeError
from etude.core.hashing import plain
from etude.core.policy import Policy
from etude.core.settings import Settings
from etude.files.writing import STATE, write_text
from etude.store.runs import LAUNCH, Runs


@dataclass(frozen=True, slots=True)
class Launch:
    """The settings of a launched run."""

    name: str | None
    policy: str
    snapshot: str
    seed: int
    check: bool
    smoke: bool
    ray: str | None

    @property
    def id(self) -> str:
        return Runs.id_of(LAUNCH, plain(self))

    def require_policy(self, current: Policy) -> None:
        if current.id != self.policy:
            raise EtudeError(
                f"it was launched on policy {self.policy}, and the current one is now {current.id}. "
                "Launch again, or go back with `etude policy rollback`"
            )


class JobOptions(Settings):
    """What a Ray job is told beyond the launch."""

    models: dict[str, Path]
    """The model folders on its node, by name."""
    workers: bool
    """False where it holds all of the cluster's GPUs itself, and so samples in its own process."""


_LAUNCH = TypeAdapter(Launch)


@dataclass(frozen=True, slots=True)
class LaunchFolder:
    project: Path
    run: str

    @property
    def path(self) -> Path:
        return self.project / STATE / "runs" / self.run

    @property
    def snapshot(self) -> Path:
        return self.path / "snapshot"

    @property
    def mirror(self) -> Path:
        return self.snapshot / "files"

    @property
    def record(self) -> Path:
        return self.path / "launch.json"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def job(self) -> Path:
        return self.path / "job.json"

    def read(self) -> Launch:
        return _LAUNCH.validate_json(self.record.read_bytes())

    def write(self, launch: Launch) -> None:
        write_text(self.record, _LAUNCH.dump_json(launch, indent=2).decode())
