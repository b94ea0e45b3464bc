"""What policies have learned, as folders that are named by a digest of their content."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from etude.core.errors import EtudeError
from etude.core.hashing import short_id
from etude.files.cache import file_digest, folder_digests
from etude.files.writing import copy_folder, make_folder, saving

CHAT_SETTINGS = "chat_settings.json"


@dataclass(frozen=True, slots=True)
class Artifacts:
    root: Path
    noun: str = "content"

    def folder(self, name: str) -> Path:
        return self.root / name

    def add(self, source: Path) -> str:
        """Keep a copy of the folder, and return its digest."""
        name = self._digest(source)
        with saving(self.root), FileLock(make_folder(self.root) / ".lock"):
            if not self.is_intact(name):
                shutil.rmtree(self.folder(name), ignore_errors=True)
                copy_folder(source, self.folder(name))
        return name

    def write(self, fill: Callable[[Path], object]) -> str:
        """Keep what `fill` puts into an empty folder."""
        with saving(self.root), TemporaryDirectory(prefix=".", dir=make_folder(self.root)) as scratch:
            fill(Path(scratch))
            return self.add(Path(scratch))

    def verified(self, name: str) -> Path:
        if not self.is_intact(name):
            raise EtudeError(
                f"the {self.noun} in {self.folder(name)} is missing or was changed. "
                "Restore it, or leave it with `etude policy rollback`"
            )
        return self.folder(name)

    def is_intact(self, name: str) -> bool:
        try:
            return self._digest(self.folder(name)) == name
        except (OSError, ValueError, KeyError):
            return False

    def _digest(self, folder: Path) -> str:
        return short_id(folder_digests(folder))


@dataclass(frozen=True, slots=True)
class Adapters(Artifacts):
    """One ordinary PEFT folder for each LoRA adapter."""

    noun: str = "adapter"

    def chat_settings(self, name: str) -> dict[str, Any] | None:
        """Those that it was trained with. An adapter of release 0.1.0 does not say."""
        path = self.folder(name) / CHAT_SETTINGS
        return json.loads(path.read_bytes()) if path.is_file() else None

    def _digest(self, folder: Path) -> str:
        # The rest of the configuration holds a path, and the names of the layers in an order that varies.
        config = json.loads((folder / "adapter_config.json").read_bytes())
        return short_id(file_digest(folder / "adapter_model.safetensors"), config["r"], config["lora_alpha"])
