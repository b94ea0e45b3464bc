"""The `[env]` table of the `sql` environment."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from etude.core.settings import Settings


class SqlSettings(Settings):
    database: Path | None = None
    """For tasks that have no database of their own. Relative to the project's folder."""
    show_schema: bool = False
    tolerance: NonNegativeFloat = 1e-9
    """How far two floats may differ, absolutely or as a share of the larger."""
    copies: int = Field(default=8, ge=0, le=100)
    """Varied copies of the data, on which a reply must agree with the reference too."""
    max_steps: PositiveInt = 50_000_000
    """Instructions of SQLite's virtual machine, for one query."""
    max_rows: PositiveInt = 10_000
    timeout: PositiveFloat = 10
    """Seconds of CPU time for one verdict. It catches what is slow in few steps."""
