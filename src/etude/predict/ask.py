"""One question to a policy, through the project's prompt and tools. Nothing is graded or stored."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from etude.core.attempts import Finish, Transcript
from etude.core.environment import Opening
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.envs.call.environment import CallEnvironment
from etude.envs.openings import started_async
from etude.net.event_loops import complete
from etude.project.context import ProjectContext
from etude.rollout.agents import open_agent
from etude.tasks.prompts import Template


@dataclass(frozen=True, slots=True)
class Asked:
    policy: str
    answer: str | None
    """The reply, and any calls that it ended at. None where a reply in the `search` environment has no answer block."""
    sources: list[str]
    """Those that were cited, and had been retrieved."""
    invented: list[str]
    """Those that were cited, and had not."""
    reply: str
    finish: Finish
    turns: tuple[Message, ...]


def ask(context: ProjectContext, question: str, policy: str = "current") -> Asked:
    """Decodes as the gate does. It needs no task file, unless the tools are there."""
    from etude.envs.search.environment import SearchEnvironment

    if not question.strip():
        raise InputError("the question is empty")
    task, chosen = as_task(context, question.encode(errors="replace").decode()), context.lineage.find(policy)
    with tempfile.TemporaryDirectory(prefix="etude-", ignore_cleanup_errors=True) as folder:
        transcript = complete(_attempt(context, chosen, task, Path(folder)))
    if transcript.finish in ("failed", "timeout"):
        raise EtudeError(transcript.turns[-1].text)
    whole = (transcript.reply, transcript.finish, transcript.turns)
    if not isinstance(context.environment, SearchEnvironment):
        return Asked(chosen.id, transcript.shown, [], [], *whole)
    reply, retrieved = context.environment.read(task, transcript)
    sources = [source for source in reply.cited if source in retrieved]
    return Asked(chosen.id, reply.answer, sources, [source for source in reply.cited if source not in sources], *whole)


async def _attempt(context: ProjectContext, policy: Policy, task: Task, folder: Path) -> Transcript:
    plan = context.config.gate.plan(context.config.collect)
    async with (
        opening_of(context, task, folder) as opening,
        open_agent(context.provider, policy, plan, for_people=True) as (agent, _),
    ):
        return await agent.act(opening, folder, plan.seed)


@asynccontextmanager
async def opening_of(context: ProjectContext, task: Task, folder: Path) -> AsyncIterator[Opening]:
    """A question without tools of its own is offered those that all tasks of a `call` project share."""
    if isinstance(context.environment, CallEnvironment) and task.fields.get("tools") is None:
        if context.shared_tools is None:
            raise InputError(
                "this project's tasks have different tools, so a question needs its own. Give it to `etude predict` "
                "in a file with a tools column, or send it with `tools` to the model etude of `etude serve`"
            )
        task = replace(task, fields={**task.fields, "tools": context.shared_tools})
    async with AsyncExitStack() as stack:
        try:
            opening = await stack.enter_async_context(started_async(context.environment, task, folder))
        except (ValueError, LookupError) as error:
            raise InputError(f"this project's environment needs more than a question: {error}") from None
        yield opening


def as_task(context: ProjectContext, question: str) -> Task:
    """The question stands for the one column that `system` and `template` use."""
    settings = context.config.tasks
    system, template = (Template.parse(text or "", ()) for text in (settings.system, settings.template))
    columns = (system.names | template.names) - {"choices"}
    if len(columns) > 1 or (columns and not template.names - {"choices"}):
        raise InputError(f"this project's prompt needs more than a question: it uses {', '.join(sorted(columns))}")
    values: dict[str, str] = dict.fromkeys(columns, question)
    if "choices" in system.names | template.names:
        values["choices"] = ", ".join(settings.choices or context.read_tasks[0].fields["choices"])
    messages = [Message("system", system.fill(values))] if system.text else []
    messages.append(Message("user", template.fill(values) or question))
    return Task("ask", tuple(messages), fields={"question": question}, root=context.folder)
