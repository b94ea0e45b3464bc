"""The agent that makes a policy's attempts: the turn loop, or the user's own command."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from etude.core.attempts import Finish, Transcript
from etude.core.environment import Agent, Environment, Opening
from etude.core.errors import CrashError, EtudeError, InputError
from etude.core.hashing import derive_seed
from etude.core.messages import Message, Toolbox, ToolCall
from etude.core.policy import Policy
from etude.core.sampling import Decoding, Meter, Model
from etude.core.skill import Skill
from etude.core.tasks import Task
from etude.files.skills import write_skill
from etude.models import tool_tags
from etude.models.command import Command, as_text
from etude.models.faults import WindowError
from etude.models.provider import ModelProvider
from etude.rollout.grading import error_verdict
from etude.rollout.settings import Plan
from etude.sandbox.scratch import require_room, scratch


class ToolError(Exception):
    """A tool is broken, or was called in a way that its author did not foresee. `serve` tells no client the details."""


@asynccontextmanager
async def open_agent(
    provider: ModelProvider, policy: Policy, plan: Plan, exact: bool = True
) -> AsyncIterator[tuple[Agent, int]]:
    """Yields the agent, and how many attempts it should be given at once."""
    if policy.command:
        command = provider.command(policy)
        skill = provider.skills.get(policy.skill) if policy.skill else None
        yield CommandAgent(command, skill, provider.meter(policy)), provider.budget.in_flight(command.capacity)
    else:
        async with provider.open(policy, exact=exact) as model:
            yield ChatAgent(model, plan.decoding, plan.max_turns), model.capacity


@dataclass(frozen=True, slots=True)
class ChatAgent:
    """Asks the model, runs the tools that it calls, and asks again until it answers."""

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
        made = Transcript(sent, tuple(turns), specs, finish, prompt_tokens, completion_tokens, folder)
        last = completions[-1] if completions else None
        return replace(made, confidence=last.confidence, fallback=last.fallback) if last else made


def runs_tools(environment: Environment, task: Task) -> bool:
    with scratch() as folder:
        return bool(Toolbox(environment.start(task, folder).tools).runnable)


def call_tool(call: ToolCall, tools: Toolbox) -> Message:
    """Raises ToolError, unless it is surely the machinery that failed."""
    try:
        return tools.answer(call)
    except (EtudeError, ConnectionError):
        raise
    except Exception as error:
        raise ToolError(f"the tool {call.name} raised {error_verdict(error).feedback}") from error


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


def _total(counts: Iterable[int | None]) -> int | None:
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
