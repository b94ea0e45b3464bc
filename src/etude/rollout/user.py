"""A second model that plays the user. It sees its brief and the replies; no system text, reasoning or tool."""

from collections.abc import Sequence
from dataclasses import dataclass

from etude.core.errors import AttemptError, InputError
from etude.core.messages import Message
from etude.core.sampling import ROOM_TO_THINK, Decoding, Model

DONE = "[DONE]"

_ROLE = f"""You play a person who is talking to an assistant. Write only that person's next message, and keep it short.
Tell what your brief says when you are asked for it, and invent nothing. Once your need is met, or cannot be, write \
{DONE} and nothing else.

Your brief:
"""
_GREETING = Message("user", "Hello. How can I help?")


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    model: Model | None = None
    temperature: float = 0

    async def answer(self, brief: str, conversation: Sequence[Message], seed: int) -> list[Message]:
        """Its next message, or none once it is done. Whatever goes wrong with it is an error, and never a fail."""
        if self.model is None:
            raise InputError("this environment simulates a user. Name its model in a [user] table, with [model]'s keys")
        seen = [Message("system", _ROLE + brief), _GREETING]
        for one in conversation:
            role = {"user": "assistant", "assistant": "user"}.get(one.role)
            if role and (text := one.answer if one.role == "assistant" else one.text):
                earlier = f"{seen.pop().text}\n\n" if seen[-1].role == role else ""
                seen.append(Message("user" if role == "user" else "assistant", earlier + text))
        if seen[-1].role != "user":
            return []  # an empty reply ends the conversation
        try:
            [said] = await self.model.sample(seen, (), Decoding(self.temperature, ROOM_TO_THINK), [seed])
        except AttemptError as error:
            raise AttemptError(f"the simulated user failed: {error}") from None
        if said.cut_off or not said.message.answer:
            raise AttemptError(f"the simulated user's message was {'cut off' if said.cut_off else 'empty'}")
        return [] if DONE in said.message.answer else [Message("user", said.message.answer)]
