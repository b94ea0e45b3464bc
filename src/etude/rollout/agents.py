"""The agent that makes a policy's attempts: the turn loop, or the user's own command."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from etude.core.attempts import Finish, Transcript
from etude.core.budget import Meter
from etude.core.environment import Agent, Opening
from etude.core.errors import CrashError, InputError
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.skill import Skill
from etude.core.tools import Toolbox
from etude.files.skills import write_skill
from etude.models import tool_tags
from etude.models.command import Command, as_text
from etude.models.engines import Engines
from etude.rollout.chat import ChatAgent
from etude.rollout.settings import Plan
from etude.sandbox.scratch import require_room


@asynccontextmanager
async def open_agent(engines: Engines, policy: Policy, plan: Plan) -> AsyncIterator[tuple[Agent, int]]:
    """Yields the agent, and how many attempts it should be given at once."""
    if policy.command:
        command = engines.command(policy)
        skill = engines.skills.get(policy.skill) if policy.skill else None
        yield CommandAgent(command, skill, engines.meter(policy)), engines.budget.in_flight(command.capacity)
    else:
        async with engines.open(policy) as model:
            yield ChatAgent(model, plan.decoding, plan.max_turns), model.capacity


@dataclass(frozen=True, slots=True)
class CommandAgent:
    """Runs the command in the attempt's folder, with the skill where that agent looks. Each run counts as one call."""

    command: Command
    skill: Skill | None
    meter: Meter

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        tools = Toolbox(opening.tools)
        if tools.runnable:
            raise InputError("this environment has tools, which an agent command cannot call. Use a model instead")
        self.meter.spend()
        workspace, prompt = opening.workspace, command_prompt(opening)
        if workspace:
            await asyncio.to_thread(workspace.lay_out, folder)
        skills = folder / self.command.settings.skills_folder
        placed = await asyncio.to_thread(_place, self.skill, prompt, folder, skills) if self.skill else None

        sent = tool_tags.flatten(prompt, tools.specs) if tools.specs else prompt
        try:
            made = await self.command.run(as_text(sent), folder, placed)
        except CrashError:
            require_room(folder if folder.is_dir() else folder.parent)
            raise
        self.meter.replied()

        try:
            changes = await asyncio.to_thread(workspace.reply, folder, placed or skills) if workspace else ""
        except (OSError, RecursionError) as error:
            raise CrashError(f"what the command left in its folder cannot be read: {error}") from None
        if placed and placed.resolve().is_relative_to(folder.resolve()):  # it is no part of the work that is graded
            await asyncio.to_thread(shutil.rmtree, placed, ignore_errors=True)
        finish: Finish = "length" if made.cut_off and not changes else "stop"
        reply = Message("assistant", changes) if changes else made.message
        if tools.specs:
            reply = tool_tags.read_calls(reply.text, len(prompt))
        return Transcript(prompt, (reply,), tools.specs, finish, folder=folder)


def command_prompt(opening: Opening) -> tuple[Message, ...]:
    retry = opening.messages[-1].speaker == "environment"
    return tuple(opening.workspace.request if opening.workspace and not retry else opening.messages)


def _place(skill: Skill, prompt: Sequence[Message], folder: Path, skills: Path) -> Path:
    """A repository may hold a version of the skill already, or a link to the user's own, which must not be written."""
    target = skills / skill.name
    for step in reversed([target, *target.parents[: len(target.parts) - len(folder.parts) - 1]]):
        if step.is_symlink():
            step.unlink()
    shutil.rmtree(target, ignore_errors=True)
    if len(allowed := skill.examples_for(prompt)) < len(skill.examples):
        skill = skill.with_examples(allowed)
    return write_skill(skill, skills)
