"""The `[tasks]` table."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from etude.core.settings import Settings
from etude.core.tasks import Split


class SplitSettings(Settings):
    """Shares in any unit: 60/20/20 and 3/1/1 are the same."""

    train: float = Field(default=60, gt=0)
    dev: float = Field(default=20, ge=0)
    test: float = Field(default=20, ge=0)

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        given = [getattr(self, name) for name in self.model_fields_set]
        if len(given) < 3 and any(0 < share < 1 for share in given):
            raise ValueError("give all of train, dev and test: one that is left out keeps its default of 60, 20 or 20")
        return self

    def shares(self) -> dict[Split, float]:
        """Fractions that sum to 1."""
        total = self.train + self.dev + self.test
        return {"train": self.train / total, "dev": self.dev / total, "test": self.test / total}


class TaskSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # for choices = [1, 2, 3]

    path: str = Field(min_length=1)
    """The task file, relative to `etude.toml`."""
    env: str = "answer"
    """The environment that grades the replies."""
    layout: str | None = None
    """How the rows are laid out. With a layout, rows without a usable reference are left out."""
    fields: dict[str, str] = Field(default_factory=dict)
    """The column of each field, where their names differ, as in `{reference="Queue"}`."""
    system: str | None = None
    """A system message, for rows that have none of their own."""
    template: str | None = Field(default=None, min_length=1)
    """The user's message, written from columns, in place of `prompt`."""
    choices: list[str] | None = Field(default=None, min_length=2)
    """The allowed answers, for rows that have none of their own."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of the references."""
    lists: bool = False
    """Read a reference such as `["a", "b"]` or `a|b` as a list."""
    answers: Literal["references", "teacher"] = "references"
    """With `"teacher"`, answers are the teacher's recorded replies, and `distill` asks for missing ones."""
    splits: SplitSettings = SplitSettings()
    """The shares of the splits, in any unit."""

    @field_validator("env")
    @classmethod
    def _built_in_in_any_case(cls, name: str) -> str:
        return name if ":" in name else name.strip().lower()
