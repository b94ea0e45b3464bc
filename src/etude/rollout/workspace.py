"""What a user's program is asked, and the files that it is given to change."""

import asyncio
from pathlib import Path

from etude.core.environment import Opening
from etude.core.errors import CrashError, InputError
from etude.core.messages import Message


def command_prompt(opening: Opening) -> tuple[Message, ...]:
    retry = opening.messages[-1].speaker == "environment"
    return tuple(opening.workspace.request if opening.workspace and not retry else opening.messages)


async def laid_out(opening: Opening, folder: Path) -> tuple[Message, ...]:
    """Returns the prompt."""
    if opening.brief:
        raise InputError("this environment simulates a user, and a program of yours answers only once. Use a model")
    if opening.workspace:
        await asyncio.to_thread(opening.workspace.lay_out, folder)
    return command_prompt(opening)


async def changes_in(opening: Opening, folder: Path, without: Path) -> str:
    """As a reply. Empty if there are none."""
    try:
        return await asyncio.to_thread(opening.workspace.reply, folder, without) if opening.workspace else ""
    except (OSError, RecursionError) as error:
        raise CrashError(f"what the command left in its folder cannot be read: {error}") from None
