"""The `[judge]` table."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from etude.judge.cases import rubric_text
from etude.models.settings import ModelSettings

Kind = Literal["decision", "reward", "chat", "rules"]

CHAT_TRIES = 3
"""How often a chat model is asked about one case, until its reply holds a score."""

REGISTRY_DEFAULT = "jev-latest"
_CHAT_KEYS = sorted({*ModelSettings.model_fields, "max_tokens"} - {"name"})


class JudgeSettings(ModelSettings):
    """A chat model takes the keys of `[model]`. Any other model has its settings in a registry."""

    kind: Kind = "decision"
    """`"decision"`, `"reward"`, `"chat"` or `"rules"`. With `base_url`, the default is `"chat"`."""
    name: str = Field(default=REGISTRY_DEFAULT, min_length=1)
    """A name in the registry, a Hub id, a folder, or a model on the server."""
    registry: str | None = None
    """A registry of decision and reward models, in place of the built-in one."""
    rubric: str = ""
    """A text or a list of points. A task's own `rubric` is added to it."""
    threshold: float = Field(default=0.5, ge=0, lt=1)
    """As a grader, the judge passes what it scores above this."""
    margin: float = Field(default=0.1, ge=0, le=1)
    """Scores that are closer than this tie."""
    max_chars: int = Field(default=12_000, ge=500)
    """The longest conversation that the judge reads whole."""
    max_tokens: PositiveInt = 1024
    """A chat model's longest reply."""

    @model_validator(mode="before")
    @classmethod
    def _servers_chat(cls, table: Any) -> Any:
        return {"kind": "chat"} | table if isinstance(table, dict) and table.get("base_url") else table

    @field_validator("rubric", mode="before")
    @classmethod
    def _as_text(cls, rubric: object) -> str:
        return rubric_text(rubric)

    @model_validator(mode="after")
    def _suits_kind(self) -> Self:
        if self.kind in ("chat", "reward") and self.name == REGISTRY_DEFAULT:
            raise ValueError(f"a {self.kind} model has no default; set name")
        if self.kind == "reward" and self.rubric:
            raise ValueError('a reward model reads no rubric; remove it, or set kind = "chat" or "decision"')
        if self.kind == "chat" and self.registry:
            raise ValueError("a chat model is in no registry; remove registry")
        stray = [key for key in _CHAT_KEYS if getattr(self, key) != _default(key)]
        if self.kind != "chat" and stray:
            raise ValueError(f'{stray[0]} applies to kind = "chat"; other models have their settings in a registry')
        return self


def _default(key: str) -> object:
    return JudgeSettings.model_fields[key].get_default(call_default_factory=True)
