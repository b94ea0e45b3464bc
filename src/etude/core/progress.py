"""How long work tells its user what it is doing. This base class says nothing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


class Progress:
    def note(self, text: str) -> None:
        """Something worth knowing."""

    def warn(self, text: str) -> None:
        """Something that the user should probably change."""

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """What a training step measured, such as `loss`, `reward` and `reward/<part>`. Steps count from 1.

        A step that is reported again, as after a resume, replaces its earlier values.
        """

    def require_time(self, seconds: float) -> None:
        """Raises OutOfTime if there is a deadline, and so much more work would pass it."""

    @contextmanager
    def bar(self, label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        """Yields the function to call after each of the `total - done` steps that are left."""
        yield lambda: None
