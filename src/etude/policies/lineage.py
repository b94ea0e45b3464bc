"""Which policy is current, and the ways in which that changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.models.provider import ModelProvider
from etude.store.policies import Promotion, StoredPolicy
from etude.store.store import Store


@dataclass(frozen=True)
class Lineage:
    """The model that `etude.toml` names, and the promotions made on it. Naming another model starts another line."""

    store: Store
    provider: ModelProvider

    @property
    def base(self) -> Policy:
        return self.provider.policy(self.provider.model)

    @property
    def _name(self) -> str:
        return self.provider.model.weights or self.provider.model.name

    def current(self) -> Policy:
        return self._today(self.store.policies.promoted(self._name))

    def previous(self) -> Policy:
        """What a rollback would make current."""
        standing = [one.policy for one in self.promotions() if not one.rolled_back][-2:-1]
        return self._today(next((one.policy for one in self.store.policies.all() if one.policy.id in standing), None))

    def language_model(self, policy: Policy) -> Policy:
        """What to learn further from: the policy's weights and skill, or those that a head took the place of."""
        if policy.head:
            return self._today(next((one.policy for one in self.ancestry(policy) if not one.policy.head), None))
        return replace(policy, examples=None, constraint=None, fallback=None)

    def builds_on_own_skill(self, policy: Policy) -> bool:
        """Whether the user's folder holds the policy's skill, or one from which that was learned."""
        own = self.provider.own_skill(self.provider.model)
        return self.provider.skills.is_among(
            own, [policy.skill, *(step.policy.skill for step in self.ancestry(policy))]
        )

    def ancestry(self, policy: Policy) -> Iterator[StoredPolicy]:
        return self.store.policies.ancestry(policy.id)

    def _today(self, promoted: Policy | None) -> Policy:
        """What needs no weights goes with the model wherever that runs today. A skill gives way to the user's edits."""
        if promoted is None or promoted.head:
            return promoted or self.base
        policy = promoted if promoted.adapter else promoted.on(self.base)
        if self.builds_on_own_skill(promoted):
            return policy
        return replace(policy, skill=self.provider.own_skill(self.provider.model))

    def promotions(self) -> list[Promotion]:
        return self.store.policies.promotions(self._name)

    def find(self, name: str) -> Policy:
        """By `current`, `base`, `teacher`, or the start of an id."""
        name = name.strip().lower()
        if name in ("current", "base"):
            return self.current() if name == "current" else self.base
        if name == "teacher":
            return self.provider.policy(self.provider.required_teacher("to use that name"))
        known = {stored.policy for stored in self.store.policies.all()} | {self.base, self.current()}
        matches = [policy for policy in known if name and policy.id.startswith(name)]
        if len(matches) != 1:
            raise InputError(
                f"{'several policies match' if matches else 'no policy matches'} {name!r}. "
                "Use current, base, teacher, or an id from `etude policy list`"
            )
        return matches[0]

    def promote(self, policy: Policy, *, over: Policy) -> bool:
        """Make `policy` current, if `over` still is. It counts as proven if it passed its last test.

        That is against `over` or, with a fallback, against its teacher.
        """
        if policy.adapter and policy.model == self._name:
            self.provider.adapters.verified(policy.adapter)
        elif not policy.head and (not (policy.skill or policy.learned) or policy != policy.on(self.base)):
            raise InputError(
                f"policy {policy.id} has learned nothing for {self._name!r}. To go back, use `etude policy "
                "rollback`; to use another model, name it under [model] in etude.toml"
            )
        for learned in policy.learned:
            self.provider.learned.verified(learned)
        if not policy.head and not self.builds_on_own_skill(policy):
            raise InputError(f"policy {policy.id} was not made from the skill that [model] has now. Improve that one")
        self.provider.skills.get(policy.skill)
        baselines = {over.id, (self.provider.in_process(over) or over).id}
        if policy.fallback:
            baselines.add(self.provider.teacher_of(policy).id)
        with self.store.transaction():
            if (now := self.current()) != over:
                return now == policy  # another process may have promoted the same one
            if policy != over:
                self.store.policies.add(policy)
                self.store.policies.promote(self._name, policy, self.store.gates.proof(baselines, policy.id))
        return True

    def roll_back(self) -> None:
        if not self.store.policies.roll_back(self._name):
            raise InputError("nothing to roll back: the current policy is the base model")
