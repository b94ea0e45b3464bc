"""The choices of a client's request. The model's words are passed on as they come, up to a stop string."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import asdict, replace
from typing import Any

from etude.core.attempts import Transcript
from etude.core.hashing import derive_seed
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Decoding, Model
from etude.models.sampler.batch import Live
from etude.web.chat import Chat, Piece

Tell = Callable[[str, str], None]
"""Takes the next text and the next reasoning."""

_CALL_TAG = "<tool_call>"


async def choices_of(
    chat: Chat,
    model: Model,
    policy: str,
    seed: int,
    make: Callable[[Model, int], Awaitable[Transcript]],
    tell: Callable[[Piece], object] | None,
    unset: Set[str] = frozenset(),
) -> list[Transcript]:
    """`make` gets the model and the seed of each. The first error ends them all."""

    async def choice(number: int) -> Transcript:
        def pass_on(text: str, reasoning: str) -> None:
            if tell:
                tell(Piece(policy, number, text, reasoning))

        streaming = StreamingModel(model, chat.options, pass_on if tell else None, unset)
        return await make(streaming, derive_seed(seed, number))

    tasks = []
    try:
        async with asyncio.TaskGroup() as group:
            for number in range(chat.n):
                tasks.append(group.create_task(choice(number)))
                await asyncio.sleep(0)  # a huge prompt is refused before every choice has tokenised it
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def reply_to(chat: Chat, decoding: Decoding, model: Model, seed: int) -> Transcript:
    """One turn, whose calls are the client's to run."""
    [reply] = await model.sample(chat.messages, chat.tools, decoding, [seed])
    sent, counts = reply.sent or chat.messages, (reply.prompt_tokens, reply.completion_tokens)
    made = Transcript(sent, (reply.message,), chat.tools, "length" if reply.cut_off else "stop", *counts)
    return replace(made, confidence=reply.confidence, fallback=reply.fallback)


class StreamingModel:
    """Takes one seed at a time. `tell` gets the text of every turn, with an empty line between two, and no calls."""

    capacity = 1

    def __init__(
        self, model: Model, options: Mapping[str, Any], tell: Tell | None, unset: Set[str] = frozenset()
    ) -> None:
        self._model, self._options, self._tell, self._unset = model, options, tell, unset
        self._gap = ""

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        turn = _Turn(self._options.get("stop", ()), bool(tools), self._pass_on)
        asked: dict[str, Any] = {"stream": self._tell is not None, "options": self._options, "unset": self._unset}
        live = Live(**asdict(decoding) | asked, listen=turn.hear)
        try:
            [completion] = await self._model.sample(messages, tools, live, seeds)
        finally:
            turn.wanted = False
        completion = turn.end(completion)
        if completion.message.text:
            self._gap = "\n\n"
        return [completion]

    def _pass_on(self, text: str, reasoning: str) -> None:
        if text:
            text, self._gap = self._gap + text, ""
        if self._tell and (text or reasoning):
            self._tell(text, reasoning)


class _Turn:
    """Holds back whatever may yet turn out to be a stop string or a call in tags."""

    def __init__(self, stops: Sequence[str], tools: bool, tell: Tell) -> None:
        self._stops, self._tools, self._tell = stops, tools, tell
        self._marks = [*stops, _CALL_TAG] if tools else stops
        self._held = ""
        self._told = self._reasoned = 0
        self.wanted = True

    def hear(self, text: str, reasoning: str) -> bool:
        if self.wanted:
            self._held += text
            self.wanted = not any(stop in self._held for stop in self._stops)
            sure = self._held[: min((_start(mark, self._held) for mark in self._marks), default=None)]
            self._say(sure.rstrip() if self._tools else sure, reasoning)  # space before a call is not part of the text
        return self.wanted

    def end(self, completion: Completion) -> Completion:
        message = completion.message
        if found := [message.text.index(stop) for stop in self._stops if stop in message.text]:
            message = replace(message, text=message.text[: min(found)])
            completion = replace(completion, message=message, cut_off=False)
        self._say(message.text[self._told :], message.reasoning[self._reasoned :])
        return completion

    def _say(self, text: str, reasoning: str) -> None:
        self._held = self._held[len(text) :]
        self._told += len(text)
        self._reasoned += len(reasoning)
        self._tell(text, reasoning)


def _start(mark: str, text: str) -> int:
    """Where `mark` first is in the text, or else where its beginning ends the text, or else the text's length."""
    if mark in text:
        return text.index(mark)
    return next(at for at in range(max(0, len(text) - len(mark)), len(text) + 1) if mark.startswith(text[at:]))
