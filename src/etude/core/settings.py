"""The base of every table in `etude.toml`. Each package owns the model of its own table."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from etude.core.errors import InputError

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    # Settings are hashed, so a default of 0 must become the 0.0 that a written one does.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    def hashed(self, always: str, but: str = "") -> dict[str, object]:
        """For an id: the keys named in `always`, and any other only where it differs from its default.

        So a new key changes no stored id. Those named in `but` have no part in the result.
        """
        changed = self.model_dump(exclude_defaults=True, exclude=set(but.split()))
        return self.model_dump(include=set(always.split())) | changed


def checked(kind: type[M], /, **options: object) -> M:
    """From a user's options. One that is None keeps its default, and a bad one is an InputError."""
    return _validated(kind, {}, options)


def override(settings: M, /, **options: object) -> M:
    """The settings with each option that is not None in place of their own value."""
    return _validated(type(settings), settings.model_dump(), options)


def _validated(kind: type[M], held: dict[str, object], options: dict[str, object]) -> M:
    try:
        return kind.model_validate(held | {name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """One line that names each value at fault."""
    faults = []
    for fault in error.errors():
        unknown = fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        reason = "unknown name" if unknown else fault["msg"].removeprefix("Value error, ")
        place = ".".join(str(part) for part in fault["loc"])
        faults.append(f"{place}: {reason}" if place else reason)
    return "; ".join(faults)
