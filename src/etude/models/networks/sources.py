"""Where a network's files are: on the hub, or on this machine."""

import importlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from etude.core.errors import InputError, gist
from etude.core.hashing import digest
from etude.files.cache import file_digest
from etude.models.loading import reading, untrusted
from etude.models.networks.passes import Array


@dataclass(frozen=True, slots=True)
class Source:
    location: str
    """A hub id, or an absolute path."""
    revision: str | None = None

    @property
    def on_hub(self) -> bool:
        return not Path(self.location).is_absolute()

    def find(self, name: str) -> Path | None:
        """The file of that name, downloaded if need be. None where the source lacks it."""
        if not self.on_hub:
            return path if (path := Path(self.location, name)).is_file() else None
        with reading(self.location):
            from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

            try:
                return Path(hf_hub_download(self.location, name, revision=self.revision))
            except errors.RemoteEntryNotFoundError:
                return None
            except errors.LocalEntryNotFoundError:
                if try_to_load_from_cache(self.location, name, revision=self.revision) is None:
                    raise
                return None  # the cache remembers that there is none

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise InputError(f"{self.location} has no file {name!r}. Check the model's entry in the registry")
        return path

    def config(self) -> dict[str, Any]:
        """The checkpoint's config.json. An adapter has none."""
        if (path := self.find("config.json")) is None:
            return {}
        with reading(path):
            return dict(json.loads(path.read_bytes()))

    def commit(self) -> str | None:
        """What the revision of a model or an adapter on the hub stands for now."""
        found = self.find("config.json") or self.find("adapter_config.json")
        return found.parent.name if found else None

    def version(self) -> str:
        """The hub's commit, or a digest of the files."""
        if self.on_hub:
            return self.commit() or f"{self.location}@{self.revision}"
        if (place := Path(self.location)).is_file():
            return file_digest(place)
        files = (path for path in place.iterdir() if path.is_file() and not path.name.startswith("."))
        return digest({path.name: file_digest(path) for path in files})


def extra(module: str, name: str) -> Any:
    """A library that only the extra of that name installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this model needs {module}. Run `pip install 'etude[{name}]'` ({gist(error)})") from error


def read_arrays(path: Path, *, trusted: bool) -> dict[str, Array]:
    """The arrays of a safetensors, npz or PyTorch file. Nested names are joined by dots."""
    with reading(path):
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return {name: array.astype(float) for name, array in archive.items() if array.dtype.kind in "fiu"}
        import torch
        from safetensors.torch import load_file

        if path.suffix == ".safetensors":
            return dict(_flattened(load_file(path)))
        if not trusted:
            raise untrusted(f"{path.name} is a pickle")
        return dict(_flattened(torch.load(path, map_location="cpu", weights_only=True)))


def _flattened(tensors: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in tensors.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif hasattr(value, "double"):
            yield f"{prefix}{name}", value.detach().double().numpy()
