"""A policy as a folder that other engines run. A format of weights is a module with `write` and `read`, in FORMATS."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError, InputError
from etude.core.hashing import digest
from etude.core.messages import Message, to_chat
from etude.core.policy import Policy
from etude.core.sampling import Decoding
from etude.envs.openings import preview
from etude.envs.tools import Toolbox
from etude.export import adapter, gguf, merged, prompt
from etude.export.card import CARD, OPENING, Evidence, Prompt, asking, model_card, running
from etude.export.check import PROMPTS, Check, check_export
from etude.export.source import Source
from etude.export.usage import MODELFILE, Usage, go_template, modelfile
from etude.files.skills import write_skill
from etude.files.writing import STATE, write_text, writing_folder
from etude.models.loading import loading
from etude.models.wrappers import show_skill
from etude.project.context import ProjectContext
from etude.project.policies import describe
from etude.tasks.prompts import Template

_Written = tuple[dict[str, list[str]], Check | None]

_HEAD, _PROMPT = "sentence-transformers", "prompt"
_LEAST_WINDOW = 8192
_ANY_PROMPT = Transcript((Message("user", "Hello."),), ())


@dataclass(frozen=True, slots=True)
class Format:
    write: Callable[[Source, Path], Usage]
    read: Callable[[Source, Path, dict[str, Any]], tuple[Any, Any]]
    """The model in 32 bits and its tokenizer, given the options of `from_pretrained`."""
    scope: str
    """What a check through `read` covers."""


FORMATS = {
    "adapter": Format(adapter.write, adapter.read, "It was loaded with transformers and PEFT, and no other engine."),
    "merged": Format(merged.write, merged.read, "It was loaded with transformers, and no other engine."),
    "gguf": Format(
        gguf.write,
        gguf.read,
        "The file's weights, chat template and stop tokens were run with transformers. Its vocabulary and position "
        "settings were not checked, and llama.cpp was not run.",
    ),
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
    check: Check | None
    """None where nothing in it can be run here."""


def export_policy(context: ProjectContext, folder: Path, format: str | None, name: str) -> ExportedPolicy:
    """The folder appears whole and checked, or not at all."""
    folder, policy = folder.expanduser().resolve(), context.lineage.find(name)
    if policy.fallback:
        raise InputError(
            f"policy {policy.id} needs its teacher, so `etude serve` and `etude predict` run it. To export its student "
            f"alone, which answers everything and has no bound on its loss, give --policy {policy.student.id}"
        )
    format = _format_for(policy, format and format.strip().lower())
    if folder.is_relative_to(context.folder / STATE) or folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is in use. Name a folder that is new or empty")
    evidence = _evidence(context, policy)
    if format in FORMATS:
        commands, check = _write_weights(FORMATS[format], context, policy, evidence, folder)
    else:
        commands, check = (_write_head if policy.head else _write_without_weights)(context, policy, evidence, folder)
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return ExportedPolicy(policy.id, evidence.proven, format, str(folder), files, commands, check)


def _format_for(policy: Policy, wanted: str | None) -> str:
    """The first that it has, unless one is wanted."""
    if wanted and wanted not in (*FORMATS, _HEAD, _PROMPT):
        raise InputError(f"a format is one of {', '.join([*FORMATS, _HEAD, _PROMPT])}, not {wanted!r}")
    formats = [_HEAD] if policy.head else [_PROMPT] if policy.examples else [*FORMATS]
    if policy.constraint and not (policy.adapter or policy.examples):
        formats.insert(0, _PROMPT)
    if wanted and wanted not in formats:
        what = "a head on a text encoder" if policy.head else "retrieved examples" if policy.examples else "weights"
        advice = (
            ' For weights, run `etude policy rollback`, set [train] methods = ["references", "sft"], and improve again'
        )
        raise InputError(
            f"policy {policy.id} answers with {what}, and has no {wanted} form. Leave out --format, and it is exported "
            f"as {formats[0]}.{advice * (wanted in FORMATS)}"
        )
    return wanted or formats[0]


def _write_head(context: ProjectContext, policy: Policy, evidence: Evidence, folder: Path) -> _Written:
    from etude.export import head as export
    from etude.models.head import Head

    head = Head.load(context.provider.learned.verified(str(policy.head)))
    with writing_folder(folder) as draft:
        export.write(head, draft)
        check = export.check(head, draft, _at_the_gate(context, evidence)[1])
        hub_id = policy.model if policy.revision else None
        card = model_card(policy, hub_id, evidence, check, "a classifier", _HEAD, export.paragraphs(head))
        write_text(draft / CARD, card)
    return {"Python": export.usage(head)}, check


def _write_without_weights(context: ProjectContext, policy: Policy, evidence: Evidence, folder: Path) -> _Written:
    with writing_folder(folder) as draft:
        asked, _ = _write_prompt(context, policy, _at_the_gate(context, evidence)[0], draft)
        further = [*asking(asked), *prompt.write(context.provider, policy, draft)]
        write_text(draft / CARD, model_card(policy, None, evidence, None, "the way to ask that model", None, further))
    return {}, None


def _write_weights(
    format: Format, context: ProjectContext, policy: Policy, evidence: Evidence, folder: Path
) -> _Written:
    if (weights := context.provider.in_process(policy)) is None:
        advice = "Set [model] weights" + ", or take the skill alone with `etude skill apply`" * bool(policy.skill)
        raise InputError(f"{policy.model!r} runs outside Etude, so there are no weights to export. {advice}")
    checkpoint, (decoding, gated) = context.provider.checkpoint(weights), _at_the_gate(context, evidence)
    asked = gated or [*_openings(context, policy)]
    tools = context.config.tasks.env == "call" or any(one.tools for one in asked)
    source = Source.load(replace(checkpoint, device="cpu", four_bit=False), tools=tools)
    if decoding.temperature or weights != policy or policy.constraint:
        asked = [Transcript(one.prompt, (), one.tools) for one in asked]
    # Four bits change replies outright, and so may today's date in a prompt.
    binding = not checkpoint.four_bit and "strftime_now" not in source.template

    with writing_folder(folder) as draft:
        usage = format.write(source, draft)
        usage = usage.with_tools(source.written_call()) if tools else usage
        context.progress.note("Checking the export's replies.")
        check = _check(source, format, draft, asked, binding)
        how, opening = _write_prompt(context, policy, decoding, draft)
        template = None if tools else go_template(source.chat.tokenizer, source.template)
        write_text(
            draft / MODELFILE, modelfile(usage.weights, template, decoding, _window(source, gated, decoding), opening)
        )
        further = [
            *asking(how),
            *prompt.write(context.provider, policy, draft),
            *running(usage, jinja_only=not template),
        ]
        hub_id = checkpoint.revision and checkpoint.location
        write_text(draft / CARD, model_card(policy, hub_id, evidence, check, usage.what, usage.library, further))
    return usage.commands(), check


def _evidence(context: ProjectContext, policy: Policy) -> Evidence:
    info = describe(context, policy)
    results = [run.result for run in context.store.runs.all() if (run.kind, run.status) == ("improve", "done")]
    tests = [result["test"] for result in results if result.get("candidate") == policy.id and result["test"]["n"]]
    trainings = [step.training for step in context.lineage.ancestry(policy) if step.training]
    return Evidence(info.status, bool(info.proven), info.gates, tests, trainings[::-1])


def _at_the_gate(context: ProjectContext, evidence: Evidence) -> tuple[Decoding, list[Transcript]]:
    """The decoding and the transcripts of its last test, shuffled; or else the decoding that a test would have."""
    run = context.store.runs.get(evidence.gates[-1]["dev"]["runs"][1]) if evidence.gates else None
    if run is None:
        return context.config.gate.plan(context.config.collect).decoding, []
    attempts = sorted(context.store.attempts.of_run(run.id), key=lambda attempt: digest(attempt.task_id))
    said = [one.transcript for one in attempts if one.graded]
    # An agent may have held its replies to a form, so only its requests are of use.
    asked = [Transcript(first.prompt, (), first.tools) for one in said for first in (one.conversations or ())[:1]]
    return Decoding(**run.settings["plan"]["decoding"]), asked or [one for one in said if one.conversations is None]


def _openings(context: ProjectContext, policy: Policy) -> Iterator[Transcript]:
    """How a few dev tasks begin. Weights can be exported where there are none, or none can start."""
    with suppress(EtudeError):
        for task in context.split("dev")[:PROMPTS]:
            opening = preview(context.environment, task)
            skill = context.provider.skills.get(policy.skill) if policy.skill else None
            messages = show_skill(skill, opening.messages) if skill else tuple(opening.messages)
            yield Transcript(messages, (), Toolbox(opening.tools).specs)


def _check(source: Source, format: Format, folder: Path, asked: Sequence[Transcript], binding: bool) -> Check:
    def read() -> tuple[Any, Any]:
        with loading(source.checkpoint) as options:
            return format.read(source, folder, options)

    usable = [*islice(filter(source.can_be_asked, asked), PROMPTS**2)]
    return check_export(source, read, usable or [_ANY_PROMPT], format.scope, binding=binding)


def _write_prompt(
    context: ProjectContext, policy: Policy, decoding: Decoding, folder: Path
) -> tuple[Prompt, Sequence[Message]]:
    """Writes the skill, and the messages that every conversation starts with: a fixed system text, and the skill."""
    tasks = context.config.tasks
    system, place = Template.parse(tasks.system or "", ()), None
    opening: Sequence[Message] = [Message("system", system.fill({}))] if system.text and not system.names else []
    if policy.skill:
        skill = context.provider.skills.get(policy.skill)
        opening = show_skill(skill, opening)
        place = write_skill(skill, folder / "skills").relative_to(folder).as_posix()
    if opening:
        write_text(folder / OPENING, json.dumps([*map(to_chat, opening)], indent=2, ensure_ascii=False) + "\n")
    return Prompt(tasks.env, tasks.system, tasks.template, decoding, place, tasks.env == "call"), opening


def _window(source: Source, gated: Sequence[Transcript], decoding: Decoding) -> int:
    """Room for the gate's longest prompt and a reply. A model's whole window can take more memory than its weights."""
    needed = max(_LEAST_WINDOW, max((one.prompt_tokens or 0 for one in gated), default=0) + decoding.max_tokens)
    return min(needed, source.window or needed)
