"""The project's LoRA adapters: one ordinary PEFT folder each, named by a digest of what is loaded from it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from etude.core.errors import EtudeError
from etude.core.hashing import short_id
from etude.files.atomic import copy_folder
from etude.files.fingerprint import file_digest
from etude.files.state import make_folder
from etude.models.saving import saving


@dataclass(frozen=True, slots=True)
class Adapters:
    root: Path

    def folder(self, adapter: str) -> Path:
        return self.root / adapter

    def add(self, source: Path) -> str:
        """Keep a copy of the adapter in `source`, and return its digest."""
        adapter = _digest(source)
        with saving(self.root), FileLock(make_folder(self.root) / ".lock"):
            if not self._intact(adapter):
                shutil.rmtree(self.folder(adapter), ignore_errors=True)
                copy_folder(source, self.folder(adapter))
        return adapter

    def verified(self, adapter: str) -> Path:
        if not self._intact(adapter):
            raise EtudeError(
                f"the adapter in {self.folder(adapter)} is missing or was changed. "
                "Restore it, or leave it with `etude policy rollback`"
            )
        return self.folder(adapter)

    def _intact(self, adapter: str) -> bool:
        try:
            return _digest(self.folder(adapter)) == adapter
        except (OSError, ValueError, KeyError):
            return False


def _digest(folder: Path) -> str:
    # The rest of the configuration holds a path, and the names of the layers in an order that varies.
    config = json.loads((folder / "adapter_config.json").read_bytes())
    return short_id(file_digest(folder / "adapter_model.safetensors"), config["r"], config["lora_alpha"])
