"""A registry entry's `decision` table: its layers, and the keys that readouts share. Each readout adds its own."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationInfo, model_validator

from etude.core.errors import InputError, gist
from etude.core.settings import Settings
from etude.decide.questions import Question, QuestionType, check_depth
from etude.files.cache import file_digest
from etude.files.rows import MAX_DEPTH
from etude.models.networks.loading import Weights
from etude.models.networks.sources import Source

Table = dict[str, Any]


def _located(name: str, info: ValidationInfo) -> str:
    """The context has the registry's folder and the entry's model, which "auto" stands for."""
    if info.context is None:
        return name
    return str(info.context["model"]) if name == "auto" else locate(name, info.context["folder"])


Location = Annotated[str, Field(min_length=1), AfterValidator(_located)]


class Artifact(Settings):
    """A small file: by itself a path from the registry's folder, or with `repo` a file of a checkpoint."""

    file: str
    repo: Location | None = None
    revision: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_registry_folder(cls, value: Any, info: ValidationInfo) -> Any:
        value = {"file": value} if isinstance(value, str) else value
        if info.context and isinstance(value, dict) and isinstance(value.get("file"), str) and not value.get("repo"):
            return value | {"repo": str(info.context["folder"])}
        return value

    def path(self) -> Path:
        return Source(self.repo or str(Path.cwd()), self.revision).file(self.file)


class Calibration(Settings):
    """Probabilities are softmax(logits / temperature + bias), with a bias for each option's key."""

    temperature: PositiveFloat = 1.0
    bias: dict[str, float] = Field(default_factory=dict)


class Fitted(Settings):
    """What `fit` leaves in an entry, besides what it learned."""

    rows: Artifact
    """Holds a hash of each row, by which `eval` knows them again."""
    question: Question | None = None
    """The question, if all rows had the same."""


class ReadoutSettings(Settings):
    model: str
    backend: str
    """This and `model` are the entry's own."""
    readout: str
    question_types: tuple[QuestionType, ...] = Field(default=("choice", "score", "noul"), min_length=1)
    temperature: PositiveFloat = 1.0
    """For the types of question that `calibration` leaves out."""
    calibration: dict[QuestionType, Calibration] = Field(default_factory=dict)
    batch_size: PositiveInt = 32
    fitted: Fitted | None = None

    def fingerprint(self) -> dict[str, Any]:
        """What the answers depend on, with each file given by its content. Defaults are left out."""
        values = self.model_dump(exclude_defaults=True, exclude={"batch_size", "device", "fitted"})
        return values | {name: file_digest(value.path()) for name, value in self if isinstance(value, Artifact)}


class LocalSettings(ReadoutSettings):
    """For a model that runs in this process."""

    base_model: Location | None = None
    """The weights, where the entry's model is only an adapter or a head."""
    revision: str | None = None
    tokenizer: Location | None = None
    adapter: Location | None = None
    adapter_revision: str | None = None
    adapter_folder: str | None = None
    gguf_file: str | None = None
    """With the llama backend and a model on the hub: which of its files."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    trust_remote_code: bool = False
    window: PositiveInt | None = None
    shorten: Literal["start", "middle", "end"] | None = None
    """The part to drop of a state that is too long. Without it the request is refused."""

    def fingerprint(self) -> dict[str, Any]:
        weights, values = self.weights(), super().fingerprint()
        sources = {"model": weights.source, "tokenizer": weights.tokenizer, "adapter": weights.adapter}
        places = (*sources, "base_model", "revision", "adapter_revision")
        versions = {name: source.version() for name, source in sources.items() if source}
        return {name: value for name, value in values.items() if name not in places} | versions

    def weights(self, classes: int | None = None) -> Weights:
        source = Source(self.base_model or self.model, self.revision)
        return Weights(
            source=source,
            tokenizer=Source(self.tokenizer) if self.tokenizer and self.tokenizer != source.location else None,
            adapter=Source(self.adapter, self.adapter_revision) if self.adapter else None,
            adapter_folder=self.adapter_folder,
            classes=classes,
            device=self.device,
            trust_remote_code=self.trust_remote_code,
            window=self.window,
            batch_size=self.batch_size,
        )


def takes(*names: str) -> AfterValidator:
    """Annotates a setting as a template: text with these names in braces, as in `str.format`, and nothing more."""

    def check(template: str) -> str:
        for _, name, spec, conversion in Formatter().parse(template):
            if name is not None and (name not in names or spec or conversion):
                known = ", ".join(f"{{{one}}}" for one in names)
                raise ValueError(f"{{{name}}} is not one of {known}; write a literal brace twice")
        return template

    return AfterValidator(check)


def locate(name: str, folder: Path) -> str:
    """The absolute path, where `name` is one from the folder. Otherwise it stays a hub id."""
    try:
        path = folder / Path(name).expanduser()
        return str(path.resolve()) if path.exists() else name
    except (OSError, RuntimeError) as error:
        raise InputError(f"{name[:200]!r} is neither a hub id nor a usable path: {gist(error)[:200]}") from None


def merged(*layers: Mapping[str, Any]) -> Table:
    """Tables are merged key by key, at any depth. Otherwise the last layer wins."""
    result: Table = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both_tables else value
    return result


def nested(path: str, value: object) -> Table:
    """`{"a": {"b": value}}` for the path "a.b"."""
    *outer, last = path.split(".", MAX_DEPTH)  # which is too deep already
    return reduce(lambda inner, key: {key: inner}, reversed(outer), {last: value})


def decision_table(config: Mapping[str, Any]) -> Table:
    """`{"a": 1}`, `{"decision": {"a": 1}}` and `{"decision.a": 1}` say the same. Of the three, the later form wins.

    Deeper keys are not split at dots, since they may be names of options.
    """
    inner = config.get("decision", {})
    if not isinstance(inner, dict):
        raise ValueError("decision must be an object")
    flat = {key: value for key, value in config.items() if key.partition(".")[0] != "decision"}
    dotted = {key.removeprefix("decision."): value for key, value in config.items() if key.startswith("decision.")}
    return merged(*map(_undotted, (flat, inner, dotted)))


def _undotted(table: Mapping[str, Any]) -> Table:
    layers = [nested(key, table[key]) for key in sorted(table, key=lambda key: key.count("."))]
    for layer in layers:
        check_depth(layer)
    return merged(*layers)
