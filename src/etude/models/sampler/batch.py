"""What goes into a sampler and what comes out."""

import asyncio
import random
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from etude.core.sampling import Constrained, Decoding
from etude.models.faults import RefusedError

if TYPE_CHECKING:
    from etude.models.chat import Follow
    from etude.models.sampler.grammar import Matcher

Listen = Callable[[str, str], bool]
"""Takes the next text and the next reasoning, either of which may be empty. False means that no more is wanted."""

_MET = {"stop", "response_format", "tool_choice", "parallel_tool_calls"}
"""The first through `listen`, and the others by a grammar."""
_HINTS = {"reasoning_effort", "verbosity"}
"""Frameworks send these for the model that they expect. They promise nothing about a reply."""


@dataclass(eq=False, slots=True)
class Sample:
    """One continuation of a prompt, filled in as it is drawn.

    It has random numbers of its own, so its tokens do not depend on what else is in the batch.
    """

    prompt: tuple[int, ...]
    decoding: Decoding
    seed: int
    max_tokens: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stopped: bool = False
    """Whether the last token is a stop token."""
    ended_early: bool = False
    """Whether that was put there for a listener, and is not the model's."""
    matcher: "Matcher | None" = None
    """Says which tokens may come next, under a constraint."""
    _stream: random.Random = field(init=False)
    _draws: list[float] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._stream = random.Random(self.seed)

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.tokens) >= self.max_tokens

    def draw(self, ahead: int = 0) -> float:
        """The random number that picks the next token, or a later one. It is in (0, 1]."""
        while len(self._draws) <= len(self.tokens) + ahead:
            self._draws.append(1 - self._stream.random())
        return self._draws[len(self.tokens) + ahead]

    def append(self, token: int, logprob: float, stop_ids: Collection[int]) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.stopped = token in stop_ids

    def restart(self) -> None:
        self.tokens, self.logprobs, self.stopped = [], [], False


class Sampler(Protocol):
    max_rows: int
    """The most samples that it works on at once. It may be lowered between steps."""
    running: list[Sample]
    """Those that the last step worked on, even if it failed."""

    def step(self, samples: Sequence[Sample]) -> None:
        """Take some of the samples further. They are all that are wanted, oldest first: it forgets any other."""

    def reset(self) -> None:
        """Forget all work in progress, after a step has failed."""


@dataclass(frozen=True, slots=True)
class Live(Constrained):
    """For a client that waits: its reply is heard as it is written, and can be ended early.

    Two are equal when they pick tokens alike.
    """

    max_tokens: int = field(compare=False)
    _: KW_ONLY
    listen: Listen = field(compare=False)
    stream: bool = field(compare=False)
    """Whether a server is asked to stream. In process, `listen` hears every token anyway."""
    options: Mapping[str, Any] = field(compare=False)
    """Further keys of a chat request, for a server. Few can be met in process."""
    unset: Set[str] = field(default=frozenset(), compare=False)
    """The keys that the client left out, where a server is to use its own defaults for them."""


def new_sample(
    prompt: tuple[int, ...], decoding: Decoding, seed: int, max_tokens: int, follow: Callable[[], "Follow"]
) -> Sample:
    if not isinstance(decoding, Live):
        return Sample(prompt, decoding, seed, max_tokens)
    if unmet := sorted(decoding.options.keys() - _MET - _HINTS):
        raise RefusedError(f"a model in process does not support {', '.join(unmet)}. Leave that out of the request")
    return _HeardSample(prompt, decoding, seed, max_tokens, follow())


class _HeardSample(Sample):
    """Is filled in by the sampler's thread, and tells its text on the event loop."""

    def __init__(self, prompt: tuple[int, ...], decoding: Live, seed: int, max_tokens: int, follow: "Follow") -> None:
        super().__init__(prompt, decoding, seed, max_tokens)
        self._listen, self._follow, self._loop = decoding.listen, follow, asyncio.get_running_loop()
        self._told = 0
        self._wanted = True

    def append(self, token: int, logprob: float, stop_ids: Collection[int]) -> None:
        """A sample that is no longer wanted draws a stop token, and so leaves its batch like any other."""
        self.ended_early = not self._wanted
        super().append(min(stop_ids) if self.ended_early else token, logprob, stop_ids)
        if not self.stopped:
            self._loop.call_soon_threadsafe(self._tell, len(self.tokens), token)

    def _tell(self, count: int, token: int) -> None:
        """After a restart the same tokens are drawn again, and are not told twice."""
        if count > self._told:
            self._told = count
            self._wanted = self._listen(*self._follow(token))
