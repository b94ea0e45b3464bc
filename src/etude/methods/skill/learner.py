"""The learner that changes words: score, select, map, reduce, patch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.policy import Candidate, NothingToLearn, Observation, Policy, Training, TrainSplit
from etude.core.skill import Skill
from etude.files.skills import Skills
from etude.methods.skill.asking import TRIES, Asker
from etude.methods.skill.edits import PATCH, SHOWN, Answers, Editor
from etude.methods.skill.episodes import Episode, episodes, never_used
from etude.methods.skill.examples import CANDIDATES, as_patches, select_examples
from etude.methods.skill.patterns import Mapped, map_patterns, reduce_patterns
from etude.methods.skill.scoring import Scored, Scorer, Selected, select
from etude.methods.skill.stages import ROLES, Patch, Patched, Stages, patch_stage
from etude.models.spending import BYTES_PER_TOKEN, Step
from etude.project.config import SkillSettings

_RESULT_TOKENS = 30
_FORM_TOKENS = 200


@dataclass(frozen=True, slots=True)
class SkillLearner:
    settings: SkillSettings
    skills: Skills
    stages: Stages
    scorer: Scorer
    teacher: Asker | None
    answers: Answers
    own: Skill | None
    """The user's, which is the one that their logs can have used."""

    @property
    def identity(self) -> object:
        settings = self.settings.hashed("rounds held_back evidence_tokens max_tokens max_edit examples max_size")
        return {"method": "skill", **settings, "teacher": self.teacher and self.teacher.identity}

    @property
    def most_candidates(self) -> int:
        return len(ROLES) if self.teacher else CANDIDATES

    def steps(self, tasks: int, prompt_tokens: int) -> list[Step]:
        """The teacher's part of a round on so many tasks: each attempt that fits, the summary, and the edits."""
        if self.teacher is None:
            return []
        shown = min(prompt_tokens + _RESULT_TOKENS, self.settings.evidence_tokens // BYTES_PER_TOKEN)
        one_each, both = (min(sides * tasks, self.settings.evidence_tokens // shown) for sides in (1, 2))
        calls, read = one_each + 1 + len(ROLES), one_each + 1 + len(ROLES) * min(SHOWN, one_each)
        return [replace(self.teacher.step(calls, shown * read // calls + _FORM_TOKENS), possible=both - one_each)]

    def propose(self, current: Policy, train: TrainSplit) -> Sequence[Candidate]:
        skill = self.skills.get(current.skill)
        found = episodes(train.attempts, skill, used=self.own)
        if not found:
            raise NothingToLearn(f"In train, {never_used(skill)}.")
        scores = self.scorer.score(self.stages, found, train.scores)
        if all(one.score is None for one in scores):
            raise NothingToLearn(f"No attempt could be scored; see {self.stages.last_file}")
        if self.teacher:
            with self.teacher:
                if not (selected := select(self.stages, found, scores, self.settings.evidence_tokens, train.seed)):
                    raise NothingToLearn("No attempt fits [skill] evidence_tokens. Raise it.")
                mapped = map_patterns(self.stages, self.teacher, selected, train.seed)
                noted = [one for one, notes in zip(selected, mapped, strict=True) if notes.patterns]
                patched, results = self._edit(self.teacher, skill, noted, mapped, train, bool(current.command))
        else:
            mapped = []
            patched, results = self._pick_examples(skill, found, scores, train)

        def candidate(patch: Patch, result: Skill) -> Candidate:
            earlier = next((one for one in results if one.digest == patch.skill != skill.digest), None)
            parent = replace(current, skill=self.skills.add(earlier)) if earlier else current
            sources = [one for one in found if one.attempt.id in patch.attempts]
            origins = Counter(one.attempt.origin for one in sources)
            verified = all(one.attempt.verdict for one in sources)
            training = Training("skill", parent.id, origins, {}, verified, (), patch.edit, _evidence(sources, mapped))
            return Candidate(replace(current, skill=self.skills.add(result)), training)

        return [candidate(patch, result) for patch, result in zip(patched.patches, results, strict=True)]

    def _edit(
        self,
        teacher: Asker,
        skill: Skill,
        noted: Sequence[Selected],
        mapped: Sequence[Mapped],
        train: TrainSplit,
        is_command: bool,
    ) -> tuple[Patched, list[Skill]]:
        stages, settings, seed = self.stages, self.settings, train.seed
        if not noted:
            raise self._unusable("pattern", mapped[0].refusals)
        reduced = reduce_patterns(stages, teacher, skill, mapped, seed)
        if (lesson := reduced.lesson) is None:
            raise self._unusable("summary", reduced.refusals)

        opens_files = is_command or any(one.origin == "imported" for one in train.attempts)
        editor = Editor(teacher, self.answers, train.lost, settings.max_edit, settings.max_size, opens_files)
        given = (lesson.model_dump(), noted, train.lost, self.answers.digest)
        limits = (PATCH, teacher.identity, seed, settings.max_edit, settings.max_size)
        patched, results = patch_stage(stages, skill, given, limits, lambda: editor.write(skill, lesson, noted, seed))
        if not results:
            raise self._unusable("edit", patched.refusals)
        return patched, results

    def _pick_examples(
        self, skill: Skill, found: Sequence[Episode], scores: Sequence[Scored], train: TrainSplit
    ) -> tuple[Patched, list[Skill]]:
        groups, settings = {task.id: task.group for task in train.tasks}, self.settings
        sets = select_examples(
            self.stages, skill, found, scores, groups, train.lost, settings.examples, settings.max_size
        )
        if not sets:
            raise NothingToLearn(
                "There is no new verified attempt that fits [skill] max_size, so there is no worked example to add. "
                "A [teacher] in etude.toml can learn from failures and from unverified attempts too."
            )
        return patch_stage(self.stages, skill, sets, None, lambda: as_patches(skill, sets))

    def _unusable(self, what: str, refusals: Sequence[str]) -> NothingToLearn:
        if not refusals:
            return NothingToLearn(f"The teacher saw no {what} that would help.")
        return NothingToLearn(
            f"The teacher gave no usable {what} in {TRIES} tries ({refusals[-1]}); see {self.stages.last_file}. "
            "Try a stronger teacher, or worked examples with --no-teacher."
        )


def _evidence(sources: Sequence[Episode], mapped: Sequence[Mapped]) -> list[Observation]:
    if not mapped:
        return [Observation(one.stored) for one in sources]
    patterns = {one.attempt: one.patterns for one in mapped}
    return [
        Observation(one.stored, seen.pattern, seen.evidence) for one in sources for seen in patterns[one.attempt.id]
    ]
