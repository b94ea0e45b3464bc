"""The actor on a Ray job's node through which the project sends the job's files, and reads back what it has made."""

import sys
from contextlib import closing
from pathlib import Path

from etude.files.bundle import PARCEL_BYTES, files_under, mirrored
from etude.files.state import STATE
from etude.models.adapters import Adapters
from etude.rollout.ray.depot import Depot
from etude.store.database import FILE
from etude.store.runs import Run
from etude.store.store import Store
from etude.store.transfer import Bookmark, News


class Courier(Depot):
    def __init__(self, token: str, project: Path) -> None:
        super().__init__(token)
        self._state = mirrored(self._mirror, project) / STATE

    def python(self) -> str:
        return sys.executable

    def has_store(self) -> bool:
        return (self._state / FILE).exists()

    def install_store(self, sent: Path) -> None:
        mirrored(self._mirror, sent).rename(self._state / FILE)

    def news(self, run: str, since: Bookmark) -> tuple[News, Run | None]:
        with closing(Store(self._state)) as store:
            return store.transfer.news(run, since), store.runs.get(run)

    def adapter_files(self, adapter: str) -> list[str]:
        folder = self._adapter(adapter)
        return [path.relative_to(folder).as_posix() for path in files_under(folder)]

    def read_adapter(self, adapter: str, name: str, offset: int) -> bytes:
        with (self._adapter(adapter) / name).open("rb") as file:
            file.seek(offset)
            return file.read(PARCEL_BYTES)

    def _adapter(self, adapter: str) -> Path:
        return Adapters(self._state / "adapters").folder(adapter)
