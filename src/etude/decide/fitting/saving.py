"""A fit as a registry entry, and a safetensors file beside the registry."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors.numpy import save

from etude.core.errors import InputError
from etude.decide.fitting.labelled import Labelled
from etude.decide.inputs import read_object
from etude.decide.registry import BUILT_IN, Registry
from etude.decide.settings import LocalSettings, ReadoutSettings
from etude.files.atomic import write_text, writing
from etude.models.networks.passes import Array
from etude.models.saving import check_writable, saving

_LOCATIONS = ("model", "base_model", "tokenizer", "adapter", "repo")


class Destination:
    """Checks at once, before any work, that the entry can be written."""

    def __init__(self, registry: Path, name: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise InputError(f"the name {name!r} must be made of letters, digits, dots and dashes")
        self._registry, self._name = registry.absolute(), name
        self._document()
        check_writable(registry, "Name a registry in another folder")

    def save(self, settings: ReadoutSettings, head: Mapping[str, Array], rows: Sequence[Labelled]) -> None:
        """The arrays go first, under a name of their own, so a crash leaves the entry that was there whole."""
        arrays = {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in head.items()}
        content = save(arrays | {"rows": np.unique([row.mark for row in rows])}, metadata={"version": "1"})
        file = self._registry.with_name(f"{self._name}.{hashlib.sha256(content).hexdigest()[:8]}.safetensors")
        entry = self._entry(settings, file.name, bool(head), rows)
        with saving(file.parent), FileLock(file.with_name(f".{self._registry.name}.lock")):
            with writing(file) as draft:  # an equal fit has the same name
                draft.buffer.write(content)
            document = self._document()
            document["models"][self._name] = entry
            write_text(self._registry, json.dumps(document, indent=2, ensure_ascii=False) + "\n")

    def _document(self) -> dict[str, Any]:
        source = self._registry if self._registry.exists() else BUILT_IN
        existing = Registry.load(source).entries.get(self._name)
        if existing and "fitted" not in existing.table:
            raise InputError(
                f"the registry already has a model {self._name!r}, which was not fitted. Choose another name"
            )
        return read_object(source)

    def _entry(self, settings: ReadoutSettings, file: str, has_head: bool, rows: Sequence[Labelled]) -> dict[str, Any]:
        config = settings.model_dump(mode="json", exclude_defaults=True, exclude={"fitted"})
        if "question" in config:
            config["question"] = dict(settings)["question"].model_dump()  # with its type, which is a default
        if isinstance(settings, LocalSettings) and (source := settings.weights().source).on_hub:
            config["revision"] = source.commit() or settings.revision
        same = all(row.question == rows[0].question for row in rows)
        question = {"question": rows[0].question.model_dump()} if same else {}
        if has_head:
            config |= {"head": file} | (question if settings.readout == "state_head" else {})
        config = self._portable(config) | {"fitted": {"rows": file} | ({} if "question" in config else question)}
        model, backend = config.pop("model"), config.pop("backend")
        return {"model": model, "backend": backend, "description": f"Fitted on {len(rows)} rows", "config": config}

    def _portable(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Paths inside the registry's folder become relative, so that the folder can be moved."""
        folder, result = self._registry.parent.resolve(), dict(table)
        for key, value in table.items():
            if isinstance(value, dict) and "file" in value:
                result[key] = self._portable(value)
            elif key in _LOCATIONS and isinstance(value, str) and Path(value).is_relative_to(folder):
                result[key] = f"./{Path(value).relative_to(folder).as_posix()}"
        return result
