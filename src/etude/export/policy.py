"""A policy as a folder that other engines run.

The formats. Each is a module with one `write`, and a line in the table.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from etude.core.errors import InputError
from etude.core.messages import Message, to_chat
from etude.core.policy import Policy
from etude.export import adapter, gguf, merged
from etude.export.card import CARD, OPENING, Evidence, Prompt, model_card
from etude.export.usage import CHAT_TEMPLATE, MODELFILE, Usage, go_template, modelfile
from etude.files.skills import write_skill
from etude.files.writing import STATE, write_text, writing_folder
from etude.models.loading import Checkpoint
from etude.models.wrappers import show_skill
from etude.project.context import ProjectContext
from etude.project.policies import describe
from etude.tasks.prompts import Template

FORMATS: dict[str, Callable[[Checkpoint, Path], Usage]] = {
    "adapter": adapter.write,
    "merged": merged.write,
    "gguf": gguf.write,
}


@dataclass(frozen=True, slots=True)
class ExportedPolicy:
    policy: str
    proven: bool
    format: str
    folder: str
    files: list[str]
    commands: dict[str, list[str]]
    """By engine, to be run in the folder."""


def export_policy(context: ProjectContext, folder: Path, format: str, name: str) -> ExportedPolicy:
    """The folder appears whole or not at all."""
    from etude.models.chat import ChatFormat

    format, folder = format.strip().lower(), folder.expanduser().resolve()
    if format not in FORMATS:
        raise InputError(f"a format is one of {', '.join(FORMATS)}, not {format!r}")
    if folder.is_relative_to(context.folder / STATE) or folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is in use. Name a folder that is new or empty")
    policy = context.lineage.find(name)
    if (weights := context.provider.in_process(policy)) is None:
        advice = "Set [model] weights" + ", or take the skill alone with `etude skill apply`" * bool(policy.skill)
        raise InputError(f"{policy.model!r} runs outside Etude, so there are no weights to export. {advice}")
    checkpoint, evidence = (
        replace(context.provider.checkpoint(weights), device="cpu", four_bit=False),
        _evidence(context, policy),
    )
    with writing_folder(folder) as draft:
        usage = FORMATS[format](checkpoint, draft)
        prompt, opening = _write_prompt(context, policy, draft)
        if prompt.calls:
            write_text(draft / CHAT_TEMPLATE, ChatFormat.load(checkpoint).template_with_tools)
            usage = usage.with_tools()
        hub_id = checkpoint.revision and checkpoint.location
        write_text(draft / CARD, model_card(policy, hub_id, evidence, prompt, usage))
        if (template := go_template(checkpoint)) is None:
            context.progress.warn(
                f"For Ollama, add a TEMPLATE to the {MODELFILE}: the chat template has no simple form."
            )
        write_text(draft / MODELFILE, modelfile(usage.sources, template, prompt.decoding, opening))
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return ExportedPolicy(policy.id, evidence.proven, format, str(folder), files, usage.commands())


def _write_prompt(context: ProjectContext, policy: Policy, folder: Path) -> tuple[Prompt, Sequence[Message]]:
    """Writes the skill, and the messages that every conversation starts with: a fixed system text, and the skill."""
    tasks, decoding = context.config.tasks, context.config.gate.plan(context.config.collect).decoding
    system, place = Template.parse(tasks.system or "", ()), None
    opening: Sequence[Message] = [Message("system", system.fill({}))] if system.text and not system.names else []
    if policy.skill:
        skill = context.provider.skills.get(policy.skill)
        opening, place = (
            show_skill(skill, opening),
            write_skill(skill, folder / "skills").relative_to(folder).as_posix(),
        )
    if opening:
        write_text(folder / OPENING, json.dumps([*map(to_chat, opening)], indent=2, ensure_ascii=False) + "\n")
    return Prompt(tasks.env, tasks.system, tasks.template, decoding, place, calls=tasks.env == "call"), opening


def _evidence(context: ProjectContext, policy: Policy) -> Evidence:
    info = describe(context, policy)
    results = [run.result for run in context.store.runs.all() if (run.kind, run.status) == ("improve", "done")]
    tests = [result["test"] for result in results if result.get("candidate") == policy.id and result["test"]["n"]]
    trainings = [step.training for step in context.lineage.ancestry(policy) if step.training]
    return Evidence(info.status, bool(info.proven), info.gates, tests, trainings[::-1])
