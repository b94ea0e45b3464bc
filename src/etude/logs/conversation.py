"""One conversation from a log, and who speaks in it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import Message, Role, ToolCall, ToolSpec
from etude.logs.content import UnknownError

INTERRUPTION = Message("user", "[Request interrupted by user]", speaker="environment")
"""Stands wherever a person stopped the agent or took a request back, whatever the log's own way of saying so."""

_USUAL: dict[str, Role] = {
    **dict.fromkeys(("human", "user", "in"), "user"),
    **dict.fromkeys(("agent", "assistant", "gpt", "chatgpt", "bard", "bing", "ai", "bot", "model", "out"), "assistant"),
    **dict.fromkeys(("env", "environment"), "tool"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "tool_response", "ipython"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


class Conversation(NamedTuple):
    """Role `user` is a `human`, the `environment` for a harness's notices, or a subagent's parent `agent`.

    Role `tool` is the result of an action. It has no call id if the agent wrote the action in its text.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    reward: float | None = None
    group: str = ""
    """The log's id of the task or session, if it has one. Conversations with one group share a split."""
    text_actions: int = 0
    """Commands that the agent wrote in its text. They stay there, as its prompt asked for them that way."""
    ready: bool = False
    """A finished document, not a chat. It is the text of the only message."""
    source: str = ""
    caveat: str = ""
    """What the user should know of how it was read."""

    def read_from(self, source: str) -> "Conversation":
        """With its source, and with its results paired with their calls."""
        kept = self.tools, self.reward, self.group, self.text_actions, self.ready
        return Conversation(_paired(self.messages), *kept, source, self.caveat)


class Roles:
    """The user's role map, over the usual names. Letter case, Unicode form and outer space do not matter."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        if wrong := [speaker for speaker in mapping.values() if _key(speaker) not in _USUAL]:
            raise InputError(f"a speaker is human, agent, env or system, not {wrong[0]!r}")
        self._mapped = {_key(name): _USUAL[_key(speaker)] for name, speaker in mapping.items()}
        self._plain = {name: role for name, role in _USUAL.items() if name not in self._mapped}
        self.unused = {_key(name) for name in mapping}
        self.senders: Counter[str] = Counter()

    def of(self, name: object) -> Role:
        if role := self._plain.get(str(name)) or self._find(name) or _USUAL.get(_key(name)):
            return role
        raise UnknownError("role", name, " (say who it is with --role)")

    def of_sender(self, name: object, sender_id: object, usual: Role) -> Role:
        self.senders[str(name or sender_id or "unnamed")] += 1
        return self._find(sender_id) or self._find(name) or usual

    def _find(self, name: object) -> Role | None:
        self.unused.discard(_key(name))
        return self._mapped.get(_key(name))


def split_group(conversation: Conversation) -> str:
    """What decides its split, and does not change as it grows: the log's id, or else its first two exchanges.

    Graded conversations are tries at a task, so those with one opening request stay together.
    """
    spoken = [message for message in conversation.messages if message.role != "system"]
    opening = [(one.text, one.tool_calls and one.tool_calls[0].arguments) for one in spoken[:4]]
    return "log-" + digest(conversation.group or opening[: 4 if conversation.reward is None else 1])[:16]


def as_sent(messages: Iterable[Message]) -> Iterator[Message]:
    """For chat templates, which take a `tool` message only after a call, and a `system` message only at the start."""
    begun = False
    for message in messages:
        misplaced = (message.role == "tool" and message.call_id is None) or (message.role == "system" and begun)
        begun = begun or message.role != "system"
        yield replace(message, role="user") if misplaced else message


def take_back(messages: list[Message], requests: int) -> list[Message]:
    """Cut the last few human requests, with all that followed, off `messages`. They are returned as interrupted."""
    starts = [index for index, message in enumerate(messages) if message.speaker == "human"]
    if not starts or requests < 1:
        return []
    start = starts[-requests:][0]
    abandoned = messages[start:]
    del messages[start:]
    return abandoned if abandoned[-1] == INTERRUPTION else [*abandoned, INTERRUPTION]


def _paired(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Every call with an id, and every result with the id of its call.

    A result whose id is absent or matches no open call answers the first open call of the latest reply.
    """
    done: list[Message] = []
    waiting: dict[str, None] = {}
    latest: list[str] = []
    for message in messages:
        if message.tool_calls:
            if not all(latest := [call.id for call in message.tool_calls]):
                latest = [given or f"call_{len(done)}_{index}" for index, given in enumerate(latest)]
                calls = [
                    ToolCall(id, one.name, one.arguments) for id, one in zip(latest, message.tool_calls, strict=True)
                ]
                message = Message("assistant", message.text, message.reasoning, tuple(calls))
            waiting.update(dict.fromkeys(latest))
        elif message.role == "assistant":
            latest = []
        elif message.role == "tool":
            if message.call_id not in waiting:
                message = Message("tool", message.text, call_id=next((id for id in latest if id in waiting), None))
            waiting.pop(message.call_id or "", None)
        done.append(message)
    return tuple(done)


def _key(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()
