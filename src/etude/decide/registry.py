"""The registry: a JSON file that names models and says how to read each."""

import datetime
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from etude.core.errors import InputError
from etude.core.settings import Settings, explain
from etude.decide import jev_compat
from etude.decide.questions import read_object
from etude.decide.readouts.table import DEFAULT, READOUTS
from etude.decide.settings import LocalSettings, ReadoutSettings, Table, decision_table, locate, merged
from etude.models.networks.sources import Source

BUILT_IN = Path(__file__).with_name("registry.json")
_ALIASES = ("jev-latest", "jev-preview")
"""The names by which TypeSafe's clients ask for the default."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    model: str
    """A hub id or an absolute path. For a server, its name there."""
    backend: str
    table: Mapping[str, Any]
    """The recipe, the config file and the inline config, merged."""
    folder: Path
    """Where paths start from."""
    description: str = ""
    release_date: str = ""
    refusal: str | None = None
    """Why it cannot be used."""

    def check(self) -> None:
        """What can be told without the checkpoint, whose metadata may still supply a missing key or the readout."""
        with self._explained():
            table = self.table
            if "readout" not in table:
                own_keys = {key for readout in READOUTS.values() for key in readout.Settings.model_fields}
                undecided = own_keys - LocalSettings.model_fields.keys()
                table = {key: value for key, value in table.items() if key not in undecided}
            try:
                self._parse(table)
            except ValidationError as error:
                if any(fault["type"] != "missing" for fault in error.errors()):
                    raise

    def settings(self) -> ReadoutSettings:
        """Reads the checkpoint's metadata, which may download its config.json, but loads no weights."""
        with self._explained():
            if not _runs_here(self.table):
                return self._parse(self.table)
            table = merged(self._metadata(), self.table)
            if not _runs_here(table):
                raise ValueError("its checkpoint asks for a call to a server, which only the registry may")
            return self._parse(table)

    def _metadata(self) -> Table:
        if self.backend == "llama":
            from etude.models.networks.gguf import gguf_metadata, gguf_path

            source = Source(self.model, self.table.get("revision"))
            config = gguf_metadata(gguf_path(source, self.table.get("gguf_file")))
        else:
            own, implied = jev_compat.translate(self.table)
            pinned = implied | own
            # A revision is that of the weights, which may be another repository's.
            revision = pinned.get("revision") if pinned.get("base_model") in (None, self.model) else None
            config = Source(self.model, revision).config()
        return _untrusting(decision_table({key: config[key] for key in config if key.partition(".")[0] == "decision"}))

    def _parse(self, table: Mapping[str, Any]) -> ReadoutSettings:
        own, implied = jev_compat.translate(table)
        readout = own.get("readout", DEFAULT)
        if not isinstance(readout, str) or readout not in READOUTS:
            raise ValueError(f"there is no readout {readout!r}, only: {', '.join(READOUTS)}")
        kind: type[ReadoutSettings] = READOUTS[readout].Settings
        suited = {key: value for key, value in implied.items() if key in kind.model_fields}
        values = merged(suited, own, {"readout": readout, "model": self.model, "backend": self.backend})
        return kind.model_validate(values, context={"folder": self.folder, "model": self.model})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, ZeroDivisionError) as error:
            reason = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"the registry's model {self.name!r}: {reason}") from None


@dataclass(frozen=True, slots=True)
class Registry:
    entries: Mapping[str, Entry]
    default: str

    @classmethod
    def load(cls, path: Path | str | None = None) -> Self:
        """The user's file, or else the built-in one. Nothing is downloaded."""
        file = Path(path or BUILT_IN).absolute()
        document = read_object(file)
        try:
            return cls.parse(document, file.parent)
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None

    @classmethod
    def parse(cls, document: Mapping[str, Any], folder: Path) -> Self:
        """Paths in the document start from the folder."""
        try:
            parsed = _Document.model_validate(document)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        entries = {name: _entry(name, model, parsed.recipes, folder) for name, model in parsed.models.items()}
        usable = [name for name, entry in entries.items() if not entry.refusal]
        default = parsed.default or (usable or list(entries))[0]
        if default not in entries:
            raise InputError(f"the default {default!r} is not one of the models: {', '.join(entries)}")
        if refusal := entries[default].refusal:
            raise InputError(f"the default {default!r} {refusal}")
        return cls(entries, default)

    def usable(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.refusal]

    def entry(self, name: str | None = None) -> Entry:
        if name is None or (name in _ALIASES and name not in self.entries):
            name = self.default
        if name not in self.entries:
            known = ", ".join(entry.name for entry in self.usable())
            raise InputError(f"there is no model {name[:200]!r} in the registry, only: {known}")
        if refusal := self.entries[name].refusal:
            raise InputError(f"the model {name!r} {refusal}")
        return self.entries[name]

    def including(self, name: str, readout: str | None = None, folder: Path = Path()) -> Self:
        """With an entry for a hub id or a path that is not in the registry yet. Other names are left as they are."""
        if name in self.entries or not ("/" in name or (folder / name).exists()):
            if readout:
                raise InputError(f"{name!r} is not a hub id or a path, so its readout is the registry's to name")
            return self
        backend = "llama" if name.lower().endswith(".gguf") else "transformers"
        model = {"model": name, "backend": backend, "config": {"readout": readout} if readout else {}}
        return replace(
            self, entries={**self.entries, **self.parse({"models": {name: model}}, folder.absolute()).entries}
        )


class _Model(Settings):
    model: str = Field(min_length=1)
    backend: Literal["transformers", "llama", "mlx"] = "transformers"
    recipe: str | None = None
    config_path: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    enabled: bool = True
    support_status: Literal["supported", "experimental", "pending", "unsupported"] = "supported"
    description: str | None = None
    release_date: datetime.date = datetime.date(1970, 1, 1)

    @property
    def refusal(self) -> str | None:
        if self.backend == "mlx":
            return "needs the mlx backend, which Etude does not have. Use the checkpoint's PyTorch or GGUF weights"
        if self.support_status in ("pending", "unsupported"):
            return f"has the support_status {self.support_status!r} in the registry"
        return None if self.enabled else "is not enabled in the registry"


class _Document(Settings):
    version: Literal[1] = 1
    default: str | None = None
    recipes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    models: dict[str, _Model] = Field(min_length=1)


def _runs_here(table: Mapping[str, Any]) -> bool:
    readout = READOUTS.get(jev_compat.translate(table)[0].get("readout", DEFAULT))
    return readout is None or issubclass(readout.Settings, LocalSettings)


def _untrusting(table: Mapping[str, Any]) -> Table:
    """A checkpoint cannot vouch for its own code."""
    kept = {key: value for key, value in table.items() if key != "trust_remote_code"}
    return {key: _untrusting(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _entry(name: str, model: _Model, recipes: Mapping[str, Mapping[str, Any]], folder: Path) -> Entry:
    layers = [_recipe(name, model.recipe, recipes)] if model.recipe else []
    if model.config_path and not model.refusal:
        layers.append(read_object(folder / model.config_path))
    try:
        table = merged(*map(decision_table, [*layers, model.config]))
    except ValueError as error:
        raise InputError(f"the model {name!r}: {error}") from None
    description, date = model.description or model.model, model.release_date.isoformat()
    entry = Entry(name, locate(model.model, folder), model.backend, table, folder, description, date, model.refusal)
    if not entry.refusal:
        entry.check()
    return entry


def _recipe(model: str, name: str, recipes: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
    """The name of a readout is a recipe too."""
    if name in recipes:
        return recipes[name]
    if name in READOUTS or name in jev_compat.RECIPES:
        return {"readout": name}
    raise InputError(
        f"the model {model!r} names the recipe {name!r}, which is not among: {', '.join([*recipes, *READOUTS])}"
    )
