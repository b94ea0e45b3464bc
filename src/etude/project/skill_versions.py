"""The versions of the user's skill: seeing them, applying one to the user's folder, and taking that back."""

from dataclasses import dataclass

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.skill import Skill
from etude.project.parts import Parts
from etude.project.policies import PolicyInfo, describe
from etude.skills.applying import Applications, Applied
from etude.skills.patches import diff


@dataclass(frozen=True, slots=True)
class SkillDiff:
    policy: str
    proven: bool
    """Whether it won its last test at the gate."""
    diff: str


@dataclass(frozen=True, slots=True)
class SkillHistory:
    """Oldest first."""

    candidates: list[PolicyInfo]
    applied: list[Applied]


def diff_skill(parts: Parts, name: str | None) -> SkillDiff:
    policy = parts.lineage.find(name) if name else _latest(parts)
    before, after = (parts.engines.skills.get(digest) for digest in (_own(parts), policy.skill))
    return SkillDiff(policy.id, _proven(parts, policy), diff(before, after))


def apply_skill(parts: Parts, name: str) -> Applied:
    own, policy = _own(parts), parts.lineage.find(name)
    if policy.skill is None or parts.engines.skills.is_among(own, [policy.skill]):
        other = _latest(parts)
        offer = f". To take the unproven candidate, name it: etude skill apply {other.id}" if other.skill != own else ""
        raise InputError(f"nothing to apply: policy {policy.id} has no skill but your own{offer}")
    if not parts.lineage.builds_on_own_skill(policy):
        raise InputError(
            f"the skill of policy {policy.id} no longer applies: your folder has changed since it was written. "
            "Run `etude skill improve` again"
        )
    folder = parts.config.model.skill or f"skills/{Skill.blank().name}"
    applied = _applications(parts).apply(policy.id, _proven(parts, policy), folder, own, policy.skill)
    parts.engines.forget_skills()
    return applied


def roll_back_skill(parts: Parts) -> Applied:
    undone = _applications(parts).roll_back()
    parts.engines.forget_skills()
    return undone


def skill_history(parts: Parts) -> SkillHistory:
    return SkillHistory([describe(parts, policy) for policy in _candidates(parts)], _applications(parts).all())


def _applications(parts: Parts) -> Applications:
    return Applications(parts.engines.skills, parts.folder)


def _own(parts: Parts) -> str | None:
    """As the folder is now."""
    parts.engines.forget_skills()
    return parts.engines.own_skill(parts.config.model)


def _candidates(parts: Parts) -> list[Policy]:
    return [one.policy for one in parts.store.policies.all() if one.training and one.training.edit]


def _latest(parts: Parts) -> Policy:
    """The current policy if its skill is not applied yet; or else the newest candidate, for choice a gated one."""
    own, current = _own(parts), parts.lineage.current()
    if current.skill != own:
        return current
    fresh = [one for one in _candidates(parts) if one.skill != own and parts.lineage.builds_on_own_skill(one)]
    return ([current, *fresh, *(one for one in fresh if parts.store.gates.results(one.id))])[-1]


def _proven(parts: Parts, policy: Policy) -> bool:
    """An adapter that was trained on top of a skill says nothing of that skill, so the edit's own test counts."""
    edited = (step.policy for step in parts.lineage.ancestry(policy) if step.training and step.training.edit)
    tests = parts.store.gates.results(next(edited, policy).id)
    return bool(tests) and tests[-1]["decision"] == "better"
