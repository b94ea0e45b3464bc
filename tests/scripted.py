"""A model that follows a script, for testing logic without weights or a server."""

from collections.abc import Callable, Sequence

from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding

Script = Callable[[Sequence[Message], int], str | Message | Completion]


class ScriptedModel:
    """Replies with `script(messages, seed)`, and keeps what it was asked in `requests`."""

    capacity = 8

    def __init__(self, script: Script) -> None:
        self._script = script
        self.requests: list[tuple[Message, ...]] = []

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        self.requests.append(tuple(messages))
        return [_completion(self._script(messages, seed)) for seed in seeds]


def _completion(reply: str | Message | Completion) -> Completion:
    if isinstance(reply, Completion):
        return reply
    return Completion(Message("assistant", reply) if isinstance(reply, str) else reply)
