"""The model card: what an export is, the evidence for it, and how to run it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from etude.core.policy import Policy, Training
from etude.core.sampling import Decoding
from etude.core.words import decided, fenced, literal
from etude.export.check import Check
from etude.export.usage import CHAT_TEMPLATE, NAME, UNKNOWN_PARSER, Usage

CARD = "README.md"
OPENING = "opening.json"


@dataclass(frozen=True, slots=True)
class Evidence:
    status: str
    proven: bool
    gates: Sequence[Mapping[str, Any]]
    """The stored results of the tests in which it was the candidate."""
    tests: Sequence[Mapping[str, Any]]
    """The stored comparisons on the test split."""
    trainings: Sequence[Training]
    """From the base model to this policy."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """How the policy was asked at the gate."""

    environment: str
    system: str | None
    template: str | None
    decoding: Decoding
    skill: str | None
    """Its folder in the export."""
    calls: bool = False
    """Whether it answers with calls to the tools that come with a question."""


def model_card(
    policy: Policy,
    hub_id: str | None,
    evidence: Evidence,
    check: Check | None,
    what: str,
    library: str | None,
    further: Iterable[str],
) -> str:
    """It holds no task and no reply. `further` has the paragraphs on how to ask and run it."""
    task = "text-classification" if policy.head else "text-generation"
    facts = {"base_model": hub_id, "library_name": library, "tags": ["etude"], "pipeline_tag": task}
    base = literal(policy.model) + (f" at {literal(policy.revision)}" if policy.revision else "")
    paragraphs = [
        f"---\n{yaml.safe_dump({name: fact for name, fact in facts.items() if fact})}---",
        f"# Policy {policy.id}",
        f"Exported by Etude from {base}, whose licence applies to it. This folder holds {what}.",
        *_evidence(evidence),
        *(
            [f"**Checked.** {check.sentence()} An engine that computes in fewer bits can change some replies."]
            if check
            else ()
        ),
        *_training(evidence.trainings),
        *further,
    ]
    return "\n\n".join(paragraphs) + "\n"


def _evidence(evidence: Evidence) -> Iterator[str]:
    yield "## Evidence"
    if evidence.proven:
        yield "**Proven.** It beat the policy before it in a paired test on held-out tasks, and was promoted."
    else:
        yield "**Unproven.** It was not promoted on a win at the gate."
    if evidence.status == "rolled back":
        yield "**It was rolled back since.**"
    rows = [
        f"| dev, test {gate['number']} against {gate['baseline']} | {_figures(gate['dev'])} | {_decision(gate)} |"
        for gate in evidence.gates
    ]
    rows += [f"| test | {_figures(test)} | decides nothing |" for test in evidence.tests]
    if rows:
        head = "| Split | Tasks | Before | After | Gain in points | Fixed | Broken | Errors | Decision |"
        yield "\n".join([head, "|---" * 9 + "|", *rows])


def _decision(gate: Mapping[str, Any]) -> str:
    """A refusal's reason may quote an answer, so only its check is named."""
    checks = dict.fromkeys(refusal["check"] for refusal in gate.get("refusals", ()))
    said = [decided(gate["decision"], gate["p_value"], gate["alpha"], bool(checks))]
    if checks:
        said.append(f"failed checks: {', '.join(checks)}")
    if scores := gate["dev"].get("scores"):
        said.append(f"on mean scores of {scores['before']:.1%} and {scores['after']:.1%}")
    if form := gate["dev"].get("form"):
        said.append(f"{100 * form:+.1f} points are form")
    if room := gate.get("max_tokens"):
        said.append(f"with room for {room} new tokens")
    return "; ".join(said)


def _figures(sides: Mapping[str, Any]) -> str:
    rates = " | ".join("-" if sides[side] is None else f"{sides[side]:.1%}" for side in ("before", "after"))
    low, high = (f"{100 * end:+.1f}" for end in sides["interval"])
    counts = f"{len(sides['fixed'])} | {len(sides['broken'])} | {sides['errors']}"
    return f"{sides['n']} | {rates} | {low} to {high} ({sides['confidence']:.0%} interval) | {counts}"


def _training(trainings: Sequence[Training]) -> Iterator[str]:
    if any(made.rows for made in trainings):
        yield "## Training"
        yield "\n".join(
            f"1. {made.method} on {'verified' if made.verified else '**unverified**'} rows "
            f"({', '.join(f'{count} {origin}' for origin, count in made.rows.items())}), from policy {made.parent}"
            for made in trainings
            if made.rows
        )


def asking(prompt: Prompt) -> Iterator[str]:
    decoding = prompt.decoding
    yield "## Prompt"
    yield (
        f"The evidence holds for the prompts of the environment {literal(prompt.environment)}, at temperature "
        f"{decoding.temperature:g} and with at most {decoding.max_tokens} new tokens. An environment's own "
        "instructions and tools are not part of the export; `etude serve` has them."
    )
    for title, text in (("The system message:", prompt.system), ("The user's message:", prompt.template)):
        if text:
            yield from (title, fenced(text))
    if prompt.calls:
        yield (f"Send the tools with each request. `{CHAT_TEMPLATE}` shows them to the model as in training.")
    if prompt.skill:
        yield (
            f"The skill in {literal(prompt.skill)} is part of the policy, and is not in the weights. The Modelfile has "
            f"it. For vLLM and llama.cpp, start each conversation with the messages in `{OPENING}`. If you send a "
            "system message of your own, end it with the skill's instructions."
        )


def running(usage: Usage, *, jinja_only: bool) -> Iterator[str]:
    """With `jinja_only`, the Modelfile has no template."""
    yield "## Running it"
    yield f"From this folder. Each serves the model as `{NAME}`. `llama.cpp/` is a copy of that project's source."
    if usage.vllm[-1].endswith(UNKNOWN_PARSER):
        yield f"For `{UNKNOWN_PARSER}`, take the one that vLLM's guide to tool calling names for the base model."
    if jinja_only:
        yield "Ollama must be 0.33 or newer. Older ones may not read the model's chat template, and need a `TEMPLATE`."
    for engine, lines in usage.commands().items():
        yield from (f"### {engine}", fenced("\n".join(lines), "sh"))
