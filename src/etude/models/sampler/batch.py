"""What goes into the sampler and what comes out.

Sampling for a client that waits: its reply is heard as it is written, and can be ended early.
"""

import asyncio
import random
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from etude.core.sampling import Decoding
from etude.models.faults import RefusedError

if TYPE_CHECKING:
    from etude.models.chat import Follow

Listen = Callable[[str, str], bool]
"""Takes the next text and the next reasoning, either of which may be empty. False means that no more is wanted."""


@dataclass(eq=False, slots=True)
class Sample:
    """One continuation of a prompt, filled in as it is drawn.

    It has its own random stream, so its tokens do not depend on what else is in the batch.
    """

    prompt: tuple[int, ...]
    seed: int
    max_tokens: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stopped: bool = False
    """Whether the last token is a stop token."""
    stream: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self.restart()

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.tokens) >= self.max_tokens

    def restart(self) -> None:
        self.tokens, self.logprobs, self.stopped = [], [], False
        self.stream = random.Random(self.seed)

    def append(self, token: int, logprob: float, stop_ids: Collection[int]) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.stopped = token in stop_ids


@dataclass(frozen=True, slots=True)
class Live(Decoding):
    """The decoding of one sample. Two are equal when they can share a batch."""

    max_tokens: int = field(compare=False)
    _: KW_ONLY
    listen: Listen = field(compare=False)
    stream: bool = field(compare=False)
    """Whether a server is asked to stream. In process, `listen` hears every token anyway."""
    options: Mapping[str, Any] = field(compare=False)
    """Further keys of a chat request, for a server. In process only `stop` can be met, through `listen`."""


def new_sample(
    prompt: tuple[int, ...], seed: int, max_tokens: int, decoding: Decoding, follow: Callable[[], "Follow"]
) -> Sample:
    if not isinstance(decoding, Live):
        return Sample(prompt, seed, max_tokens)
    if unmet := sorted(decoding.options.keys() - {"stop"}):
        raise RefusedError(f"a model in process does not support {', '.join(unmet)}. Leave that out of the request")
    return _HeardSample(prompt, seed, max_tokens, decoding.listen, follow())


class _HeardSample(Sample):
    """Is filled in by the sampler's thread, and tells its text on the event loop."""

    def __init__(
        self,
        prompt: tuple[int, ...],
        seed: int,
        max_tokens: int,
        listen: Listen,
        follow: "Follow",
    ) -> None:
        super().__init__(prompt, seed, max_tokens)
        self._listen, self._follow, self._loop = listen, follow, asyncio.get_running_loop()
        self._told = 0
        self._wanted = True

    def append(self, token: int, logprob: float, stop_ids: Collection[int]) -> None:
        """A sample that is no longer wanted draws a stop token, and so leaves its batch like any other."""
        super().append(token if self._wanted else min(stop_ids), logprob, stop_ids)
        if not self.stopped:
            self._loop.call_soon_threadsafe(self._tell, len(self.tokens), token)

    def _tell(self, count: int, token: int) -> None:
        """After a restart the same tokens are drawn again, and are not told twice."""
        if count > self._told:
            self._told = count
            self._wanted = self._listen(*self._follow(token))
