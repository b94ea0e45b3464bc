"""What is known about the project's policies."""

from dataclasses import dataclass
from typing import Any, Literal

from etude.core.policy import Policy, Training
from etude.project.context import ProjectContext


@dataclass(frozen=True, slots=True)
class PolicyInfo:
    id: str
    current: bool
    status: Literal["base", "candidate", "promoted", "rolled back"]
    proven: bool | None
    """Whether it had won at the gate when it was last promoted. None if it never was."""
    model: str
    revision: str | None
    base_url: str | None
    adapter: str | None
    """The adapter's folder."""
    skill: str | None
    """The folder of the project's copy of its skill."""
    command: str | None
    examples: str | None
    """The folder of its index of examples. So are `constraint`, `head` and `fallback` folders."""
    constraint: str | None
    head: str | None
    fallback: str | None
    training: Training | None
    gates: list[dict[str, Any]]
    """Every test in which it was the candidate, oldest first."""


def list_policies(context: ProjectContext) -> list[PolicyInfo]:
    policies = dict.fromkeys(
        [context.lineage.base, *(stored.policy for stored in context.store.policies.all()), context.lineage.current()]
    )
    return [describe(context, policy) for policy in policies]


def describe(context: ProjectContext, policy: Policy) -> PolicyInfo:
    promotions = [promotion for promotion in context.lineage.promotions() if promotion.policy == policy.id]
    standing = [promotion for promotion in promotions if not promotion.rolled_back]
    training = next((stored.training for stored in context.store.policies.all() if stored.policy == policy), None)
    learned = training or policy.adapter or policy.learned

    def folder(name: str | None) -> str | None:
        return name and str(context.provider.learned.folder(name))

    return PolicyInfo(
        id=policy.id,
        current=policy == context.lineage.current(),
        status="promoted" if standing else "rolled back" if promotions else "candidate" if learned else "base",
        proven=(standing or promotions)[-1].proven if promotions else None,
        model=policy.model,
        revision=policy.revision,
        base_url=policy.base_url,
        adapter=context.provider.adapter_folder(policy),
        skill=context.provider.skill_folder(policy),
        command=policy.command,
        examples=folder(policy.examples),
        constraint=folder(policy.constraint),
        head=folder(policy.head),
        fallback=folder(policy.fallback),
        training=training,
        gates=context.store.gates.results(policy.id),
    )
