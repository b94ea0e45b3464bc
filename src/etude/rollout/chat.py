"""The turn loop: ask the model, run the tools that it calls, and ask again until it answers."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from etude.core.attempts import Finish, Transcript
from etude.core.environment import Opening
from etude.core.errors import EtudeError
from etude.core.hashing import derive_seed
from etude.core.messages import Message, ToolCall
from etude.core.sampling import Decoding, Model
from etude.core.tools import Toolbox
from etude.models.faults import WindowError
from etude.rollout.grading import error_verdict


class ToolError(Exception):
    """A tool is broken, or was called in a way that its author did not foresee. `serve` tells no client the details."""


@dataclass(frozen=True, slots=True)
class ChatAgent:
    model: Model
    decoding: Decoding
    max_turns: int

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        tools = Toolbox(opening.tools)
        prompt, specs = tuple(opening.messages), tools.specs
        turns: list[Message] = []
        completions = []
        finish: Finish = "turns"
        for turn in range(self.max_turns):
            messages = [*prompt, *turns]
            try:
                [completion] = await self.model.sample(messages, specs, self.decoding, [derive_seed(seed, turn)])
            except WindowError:
                retry = (prompt[-1].role, prompt[-1].speaker) == ("user", "environment")
                if not (turns or retry):  # the task's own prompt is too long
                    raise
                finish = "length"
                break
            completions.append(completion)
            turns.append(completion.message)
            if completion.cut_off or tools.ends_attempt(completion.message.tool_calls):
                finish = "length" if completion.cut_off else "stop"
                break
            for call in completion.message.tool_calls:
                turns.append(await asyncio.to_thread(call_tool, call, tools))

        prompt_tokens = _total(completion.prompt_tokens for completion in completions)
        completion_tokens = _total(completion.completion_tokens for completion in completions)
        sent = (completions[0].sent if completions else None) or prompt
        return Transcript(sent, tuple(turns), specs, finish, prompt_tokens, completion_tokens, folder)


def call_tool(call: ToolCall, tools: Toolbox) -> Message:
    """Raises ToolError, unless it is surely the machinery that failed."""
    try:
        return tools.answer(call)
    except (EtudeError, ConnectionError):
        raise
    except Exception as error:
        raise ToolError(f"the tool {call.name} raised {error_verdict(error).feedback}") from error


def _total(counts: Iterable[int | None]) -> int | None:
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
