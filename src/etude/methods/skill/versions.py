"""The versions of the user's skill: seeing them, applying one to the user's folder, and taking that back."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import with_lf, with_line_ends_of
from etude.core.policy import Policy
from etude.core.skill import Skill
from etude.files.skills import Skills
from etude.files.writing import make_folder, write_text, writing
from etude.methods.skill.stages import changed_files, diff
from etude.project.context import ProjectContext
from etude.project.policies import PolicyInfo, describe


@dataclass(frozen=True, slots=True)
class Applied:
    policy: str
    proven: bool
    folder: str
    """Relative to the project's."""
    before: str | None
    """The digest of the skill. None where there was no folder."""
    after: str
    files: list[str]
    applied: str
    rolled_back: str | None = None


_RECORDS = TypeAdapter(list[Applied])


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


def diff_skill(context: ProjectContext, name: str | None) -> SkillDiff:
    policy = context.lineage.find(name) if name else _latest(context)
    before, after = (context.provider.skills.get(digest) for digest in (_own(context), policy.skill))
    return SkillDiff(policy.id, _proven(context, policy), diff(before, after))


def apply_skill(context: ProjectContext, name: str) -> Applied:
    own, policy = _own(context), context.lineage.find(name)
    if policy.skill is None or context.provider.skills.is_among(own, [policy.skill]):
        other = _latest(context)
        offer = f". To take the unproven candidate, name it: etude skill apply {other.id}" if other.skill != own else ""
        raise InputError(f"nothing to apply: policy {policy.id} has no skill but your own{offer}")
    if not context.lineage.builds_on_own_skill(policy):
        raise InputError(
            f"the skill of policy {policy.id} no longer applies: your folder has changed since it was written. "
            "Run `etude skill improve` again"
        )
    folder = context.config.model.skill or f"skills/{Skill.blank().name}"
    applied = _applications(context).apply(policy.id, _proven(context, policy), folder, own, policy.skill)
    context.provider.forget_skills()
    return applied


def roll_back_skill(context: ProjectContext) -> Applied:
    undone = _applications(context).roll_back()
    context.provider.forget_skills()
    return undone


def skill_history(context: ProjectContext) -> SkillHistory:
    return SkillHistory([describe(context, policy) for policy in _candidates(context)], _applications(context).all())


@dataclass(frozen=True, slots=True)
class _Applications:
    """The only changes that are ever made to the user's skill folder, and the record from which they are undone."""

    skills: Skills
    root: Path
    """The project's folder."""

    def all(self) -> list[Applied]:
        """Oldest first."""
        try:
            return _RECORDS.validate_json(self._file.read_bytes()) if self._file.exists() else []
        except ValueError:
            raise EtudeError(f"{self._file} is damaged. Restore it, or delete it to start a new history") from None

    def apply(self, policy: str, proven: bool, folder: str, before: str | None, after: str) -> Applied:
        """It is recorded first, so that a crash between two files can be rolled back too."""
        with self._lock:
            changes = self._changes(folder, before, after)
            record = Applied(policy, proven, folder, before, after, sorted(changes), _now())
            self._save([*self.all(), record])
            self._write(folder, changes)
        return record

    def roll_back(self) -> Applied:
        with self._lock:
            records = self.all()
            if not (standing := [index for index, one in enumerate(records) if not one.rolled_back]):
                raise InputError("nothing to roll back: no skill has been applied")
            last = records[standing[-1]]
            self._write(last.folder, self._changes(last.folder, last.after, last.before))
            records[standing[-1]] = undone = replace(last, rolled_back=_now())
            self._save(records)
        return undone

    def _changes(self, folder: str, before: str | None, after: str | None) -> dict[str, bytes | None]:
        """Each file that differs, with its new content. The user's own edit of such a file is never overwritten."""
        old, new = (self.skills.get(digest) if digest else None for digest in (before, after))
        names = changed_files(old, new) if old and new else [*(old or new or Skill.blank()).files]
        place = self.root / Path(folder).expanduser()
        return {name: _changed(place / name, _content(old, name), _content(new, name)) for name in names}

    def _write(self, folder: str, changes: dict[str, bytes | None]) -> None:
        for name, content in changes.items():
            path = (self.root / Path(folder).expanduser() / name).resolve()  # a link stays one
            if content is None:
                path.unlink(missing_ok=True)
                continue
            mode = path.stat().st_mode if path.exists() else None
            with writing(path) as file:
                file.buffer.write(content)
            if mode:
                path.chmod(mode)

    def _save(self, records: list[Applied]) -> None:
        write_text(self._file, _RECORDS.dump_json(records, indent=2).decode())

    @property
    def _file(self) -> Path:
        return self.skills.root / "applied.json"

    @property
    def _lock(self) -> FileLock:
        return FileLock(make_folder(self.skills.root) / ".applying")


def _applications(context: ProjectContext) -> _Applications:
    return _Applications(context.provider.skills, context.folder)


def _own(context: ProjectContext) -> str | None:
    """As the folder is now."""
    context.provider.forget_skills()
    return context.provider.own_skill(context.config.model)


def _candidates(context: ProjectContext) -> list[Policy]:
    return [one.policy for one in context.store.policies.all() if one.training and one.training.edit]


def _latest(context: ProjectContext) -> Policy:
    """The current policy if its skill is not applied yet; or else the newest candidate, for choice a gated one."""
    own, current = _own(context), context.lineage.current()
    current = context.lineage.language_model(current) if current.head else current
    if current.skill != own:
        return current
    fresh = [one for one in _candidates(context) if one.skill != own and context.lineage.builds_on_own_skill(one)]
    return ([current, *fresh, *(one for one in fresh if context.store.gates.results(one.id))])[-1]


def _proven(context: ProjectContext, policy: Policy) -> bool:
    """An adapter that was trained on top of a skill says nothing of that skill, so the edit's own test counts."""
    edited = (step.policy for step in context.lineage.ancestry(policy) if step.training and step.training.edit)
    tests = context.store.gates.results(next(edited, policy).id)
    return bool(tests) and tests[-1]["decision"] == "better"


def _changed(path: Path, old: bytes | None, new: bytes | None) -> bytes | None:
    """The file keeps its line ends, which a checkout may have changed since the skill was stored."""
    now = path.read_bytes() if path.exists() else None
    if (now and with_lf(now)) not in (old and with_lf(old), new and with_lf(new)):
        raise InputError(f"{path} has changes of your own, which would be lost. Nothing was changed")
    if not now or not new or with_line_ends_of(new, now) == now:  # so that a rollback restores every byte
        return new
    return with_line_ends_of(now, new)


def _content(skill: Skill | None, name: str) -> bytes | None:
    return skill.files.get(name) if skill else None


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
