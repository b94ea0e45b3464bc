"""A server or a third-party library in the place of a network: each pass is a function to call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from etude.core.errors import EtudeError
from etude.core.halting import in_threads
from etude.models.networks.passes import Output

T = TypeVar("T")

Call = Callable[[], Output]


@dataclass(frozen=True, slots=True)
class Calls:
    at_once: int = 1

    def run(self, passes: Sequence[Callable[[], T]]) -> list[T | EtudeError]:
        with in_threads(_outcome, passes, self.at_once) as outcomes:
            return list(outcomes)

    def shared(self, passes: Sequence[Call]) -> int:
        return 0


def _outcome(call: Callable[[], T]) -> T | EtudeError:
    try:
        return call()
    except EtudeError as error:
        return error
