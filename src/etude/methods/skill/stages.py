"""Running a stage through the project's cache, and the patch stage that every learner of skills ends with."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar, get_args

from pydantic import TypeAdapter

from etude.core.skill import Example, Skill
from etude.files.cache import Stage, StageCache
from etude.files.skills import read_skill, write_skill
from etude.files.writing import STATE

T = TypeVar("T")
Role = Literal["mitigate_failure", "promote_success"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Failures show what a skill lacks, so their edit comes first, and a harmful one for the successes cannot sink it."""


@dataclass(frozen=True, slots=True)
class StageReport:
    name: str
    cached: bool
    file: str


@dataclass(frozen=True, slots=True)
class Stages:
    """Each leaves its result in `<stage>.json`."""

    cache: StageCache
    reports: list[StageReport] = field(default_factory=list)

    @property
    def last_file(self) -> str:
        """As found from the project's folder, since a message that names it may end up in a report."""
        return "".join(self.reports[-1].file.rpartition(STATE)[1:])

    def run(
        self,
        stage: Stage,
        kind: type[T],
        make: Callable[[Path], T],
        valid: Callable[[T, Path], bool],
        complete: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """`make` and `valid` get the stage's folder, for any files beside the result."""
        adapter, name = TypeAdapter(kind), f"{stage.name}.json"

        def produce(artifacts: Path, _work: Path) -> None:
            (artifacts / name).write_bytes(adapter.dump_json(make(artifacts), indent=2))

        def load(artifacts: Path) -> T:
            value = adapter.validate_json((artifacts / name).read_bytes())
            if not valid(value, artifacts):
                raise ValueError(f"{artifacts / name} is not a valid result of its stage")
            return value

        result = self.cache.run(stage, produce, load, complete)
        self.reports.append(StageReport(stage.name, result.cached, str(result.folder / name)))
        return result.value


@dataclass(frozen=True, slots=True)
class Patch:
    role: Role
    skill: str
    """The digest of the skill that it was written for."""
    edit: str
    """What it does, for a person and for the memory of edits that lost."""
    old: str = ""
    new: str = ""
    examples: tuple[Example, ...] = ()
    attempts: tuple[str, ...] = ()
    """Those that it was learned from."""
    candidate: str = ""
    """The digest of the result."""
    place: str = ""
    """Which of the skill's `texts` it changes."""

    def apply(self, skill: Skill) -> Skill:
        """Raises ValueError if it does not apply."""
        if skill.digest != self.skill:
            raise ValueError(f"the patch was written for the skill {self.skill}, and this is {skill.digest}")
        if self.examples:
            return skill.with_examples([*skill.examples, *self.examples])
        return skill.replacing(self.old, self.new, self.place)


@dataclass(frozen=True, slots=True)
class Patched:
    patches: list[Patch]
    refusals: list[str]


def patch_stage(
    stages: Stages, skill: Skill, input: object, settings: object, propose: Callable[[], Patched]
) -> tuple[Patched, list[Skill]]:
    """Returns the skill after each patch too. A patch is for `skill`, or for the result of an earlier one.

    The stage's folder has a whole copy of each skill that results.
    """

    def make(folder: Path) -> Patched:
        proposed = propose()
        results = _results(skill, proposed.patches)
        for number, result in enumerate(results, start=1):
            write_skill(result, folder / str(number))
            (folder / f"{number}.diff").write_bytes(diff(skill, result).encode())
        patches = [replace(one, candidate=made.digest) for one, made in zip(proposed.patches, results, strict=True)]
        return replace(proposed, patches=patches)

    def valid(patched: Patched, folder: Path) -> bool:
        roles, digests = [one.role for one in patched.patches], [one.candidate for one in patched.patches]
        copies = [read_skill(folder / str(number + 1) / skill.name).digest for number in range(len(digests))]
        applied = [one.digest for one in _results(skill, patched.patches)]
        return roles == sorted(roles, key=ROLES.index) and digests == copies == applied

    patched = stages.run(Stage("patch", "1", (skill.digest, input), settings), Patched, make, valid)
    return patched, _results(skill, patched.patches)


def diff(before: Skill, after: Skill) -> str:
    """In the unified format, with LF line ends."""
    return "".join(line for name in changed_files(before, after) for line in _file_diff(name, before, after))


def changed_files(before: Skill, after: Skill) -> list[str]:
    old, new = before.lf_files, after.lf_files
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def _file_diff(name: str, before: Skill, after: Skill) -> Iterator[str]:
    sides = {"a": before.lf_files.get(name), "b": after.lf_files.get(name)}
    old, new = ([line.decode(errors="replace") for line in (one or b"").splitlines(True)] for one in sides.values())
    source, target = ("/dev/null" if content is None else f"{side}/{name}" for side, content in sides.items())
    for line in difflib.unified_diff(old, new, source, target):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _results(skill: Skill, patches: Sequence[Patch]) -> list[Skill]:
    results: list[Skill] = []
    for patch in patches:
        results.append(patch.apply(next((one for one in results if one.digest == patch.skill), skill)))
    return results
