"""Reading `etude.toml`. A table belongs to the package that uses it, unless that lies above this one."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveInt, ValidationError, model_validator

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.settings import Settings, explain
from etude.files.text import read_lines
from etude.files.writing import write_text
from etude.judge.settings import JudgeSettings
from etude.models.provider import ModelProvider
from etude.models.settings import AgentSettings, ModelSettings
from etude.rollout.settings import CollectSettings, Plan, RaySettings
from etude.tasks.settings import TaskSettings
from etude.train.settings import TrainSettings

Metric = Literal["pass", "score"]
FILE = "etude.toml"

_TURNS_OF_AN_AGENT = 50


class GateSettings(Settings):
    temperature: float = Field(default=0.0, ge=0, le=10)
    """For both sides of the gate. Its other limits come from `[collect]`."""
    metric: Metric = "pass"
    """`"score"` tests the verdicts' scores, in place of pass or fail."""
    guards: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Task files, in each of which a winner may break no more tasks than it fixes."""

    def plan(self, collect: CollectSettings, seed: int = 0) -> Plan:
        """One attempt a task and no retries, within the limits of collection."""
        return collect.model_copy(update={"k": 1, "retries": 0, "temperature": self.temperature}).plan(seed)


class SkillSettings(Settings):
    rounds: int = Field(default=1, ge=1, le=100)
    """Each round collects anew, and builds on the last winner."""
    teacher: bool = True
    """Have `[teacher]`, if there is one, write edits. Otherwise worked examples are picked."""
    held_back: float = Field(default=0.3, gt=0, lt=1)
    """The share of train on which candidates are screened."""
    evidence_tokens: int = Field(default=8000, ge=200)
    """The total length of the attempts that the teacher reads in a round."""
    max_tokens: PositiveInt = 1024
    """The teacher's longest reply."""
    max_edit: int = Field(default=600, ge=20)
    """The characters that one edit may write, and may remove."""
    examples: int = Field(default=6, ge=1, le=100)
    """The worked examples that one candidate adds."""
    max_size: PositiveInt = 20_000
    """The bytes of SKILL.md and the worked examples together."""


class DistillSettings(Settings):
    max_loss: float = Field(default=0.05, gt=0, le=0.5)
    """The share of all requests that may be lost."""
    audit: float = Field(default=0.02, ge=0, le=1)
    """The share of the student's requests that `serve` sends to the teacher too."""
    cost_per_1000: float | None = Field(default=None, ge=0)
    """What 1,000 of the teacher's replies cost in US dollars. By default, the list price."""


class Config(Settings):
    model: ModelSettings
    teacher: ModelSettings | None = None
    user: ModelSettings | None = None
    agent: AgentSettings | None = None
    tasks: TaskSettings = TaskSettings(path="tasks.jsonl")
    """Only what learns from logs works without it."""
    env: dict[str, Any] = Field(default_factory=dict)
    collect: CollectSettings = CollectSettings()
    train: TrainSettings = TrainSettings()
    skill: SkillSettings = SkillSettings()
    gate: GateSettings = GateSettings()
    distill: DistillSettings = DistillSettings()
    judge: JudgeSettings = JudgeSettings()
    ray: RaySettings = RaySettings()

    @model_validator(mode="before")
    @classmethod
    def _allow_an_agent_more_turns(cls, tables: Any) -> Any:
        if isinstance(tables, dict) and tables.get("agent") and isinstance(own := tables.get("collect", {}), dict):
            return tables | {"collect": {"max_turns": _TURNS_OF_AN_AGENT} | own}
        return tables

    @model_validator(mode="after")
    def _check_agent(self) -> Self:
        if self.agent and (self.model.command or (self.teacher and self.teacher.command)):
            raise ValueError("[agent] needs models to talk to, and a command brings its own. Remove one of them")
        if self.agent and self.collect.retries:
            raise ValueError("an [agent] cannot be made to go on after feedback. Remove [collect] retries")
        return self

    def provider(self, folder: Path, progress: Progress) -> ModelProvider:
        return ModelProvider(self.model, self.teacher, folder, progress, agent=self.agent, user=self.user)


TABLES: dict[str, type[Settings]] = {
    name: table
    for name, field in Config.model_fields.items()
    for table in (field.annotation, *get_args(field.annotation))
    if isinstance(table, type) and issubclass(table, Settings)
}
_KEYS = {key: name for name, table in reversed(TABLES.items()) for key in table.model_fields}


def read_config(folder: Path) -> Config:
    path = folder / FILE
    if not path.is_file():
        raise InputError(f"there is no {FILE} in {folder}. Start a project with `etude init`, or name one with -C DIR")
    try:
        with path.open("rb") as file:
            document = tomllib.loads("".join(read_lines(file, str(path))))
        return Config.model_validate(_lower_names(document, path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}{_suggestion(error)}") from error


def amend_config(folder: Path, tables: Mapping[str, Mapping[str, object]]) -> None:
    """Set these keys in `etude.toml`, and keep all else as it is written."""
    import tomlkit

    with (path := folder / FILE).open("rb") as file:
        document = tomlkit.parse("".join(read_lines(file, str(path))))
    for name, keys in tables.items():
        table = document.setdefault(_as_spelled(name, document), {})
        table.update({_as_spelled(key, table): value for key, value in keys.items()})
    write_text(path, tomlkit.dumps(document))


def _as_spelled(name: str, names: Iterable[str]) -> str:
    return next((one for one in names if one.strip().lower() == name), name)


def _lower_names(table: dict[str, Any], path: Path, levels: int = 2) -> dict[str, Any]:
    """Tables and their keys match in any letter case. Deeper keys, and those of `[env]`, are the user's own."""
    lowered = {}
    for key, value in table.items():
        name = key.strip().lower()
        if name in lowered:
            raise InputError(f"{path}: {key!r} is set twice, in different letter case")
        inside = levels > 1 and name in TABLES and isinstance(value, dict)
        lowered[name] = _lower_names(value, path, levels - 1) if inside else value
    return lowered


def _suggestion(error: ValidationError) -> str:
    for fault in error.errors():
        if fault["type"] == "extra_forbidden":
            names = [*_KEYS, *Config.model_fields] if len(fault["loc"]) == 1 else list(_KEYS)
            for close in difflib.get_close_matches(str(fault["loc"][-1]), names, 1):
                table = len(fault["loc"]) == 1 and close in Config.model_fields
                return f". Did you mean [{close}]?" if table else f". Did you mean {close} under [{_KEYS[close]}]?"
    return ""
