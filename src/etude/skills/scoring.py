"""The score stage: one effective score for each episode, from the most reliable source that has one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.progress import Progress
from etude.core.scores import Score
from etude.files.cache import Stage
from etude.judge import rules
from etude.judge.judge import Judge
from etude.judge.scoring import announce_scoring, score_attempts
from etude.models.forecast import Forecast
from etude.skills.episodes import Episode
from etude.skills.stages import Stages

_WEAK = 0.25
"""How far a weak sign, or a judge's opinion of a graded attempt, moves a score from its end of the scale."""
_JUDGE_FAILED = "judge failed"
_SCORE = TypeAdapter(Score)


@dataclass(frozen=True, slots=True)
class Scored:
    attempt: str
    task: str
    score: float | None
    """From 0 to 1. None where it says nothing about the skill, as when the machinery failed."""
    scorer: str
    notes: str = ""

    @property
    def success(self) -> bool:
        return self.score is not None and self.score > 0.5


@dataclass(frozen=True, slots=True)
class Scorer:
    judge: Judge
    journal: Path
    """Keeps the judge's scores of episodes, which are in no store."""
    progress: Progress
    forecast: Forecast

    def score(self, stages: Stages, episodes: Sequence[Episode], stored: Mapping[str, Score]) -> list[Scored]:
        """Rules, then the verdict, then the person's reaction. The judge is asked only about what is left."""
        known = {one.attempt.id: self._without_judge(one, stored.get(one.attempt.id)) for one in episodes}
        owed = [one for one in episodes if known[one.attempt.id] is None]

        def make(_: Path) -> list[Scored]:
            judged = self._judged(owed) if owed else {}
            return [scored or judged[attempt] for attempt, scored in known.items()]

        def valid(scores: list[Scored], _: Path) -> bool:
            return [one.attempt for one in scores] == list(known) and all(0 <= (one.score or 0) <= 1 for one in scores)

        stage = Stage("score", f"1, rules {rules.VERSION}", (episodes, stored), self.judge.version if owed else None)
        return stages.run(stage, list[Scored], make, valid, lambda done: all(s.scorer != _JUDGE_FAILED for s in done))

    def _without_judge(self, episode: Episode, stored: Score | None) -> Scored | None:
        attempt = episode.attempt
        ruled = rules.apply_rules(attempt.transcript, attempt.verdict)
        if ruled and not (ruled[0] == "empty" and episode.sign == "interrupted"):
            return _scored(episode, ruled[1].value, f"rule:{ruled[0]}", ruled[1].notes)
        if attempt.verdict:
            passed, notes = float(attempt.outcome == "pass"), attempt.verdict.feedback
            if stored is None or stored.scorer.startswith("rule:"):
                return _scored(episode, passed, "verdict", notes)
            blended = (1 - _WEAK) * passed + _WEAK * (passed if stored.value is None else stored.value)
            scorer, notes = f"verdict, {stored.scorer}", f"{notes} {stored.notes}".strip()
            return _scored(episode, None if stored.environment_fault else blended, scorer, notes)
        if episode.sign in ("interrupted", "corrected"):
            return _scored(episode, _WEAK, f"sign:{episode.sign}", f"The user {episode.sign} the assistant.")
        if self.judge.settings.kind == "rules":
            return _scored(episode, 1 - _WEAK, "sign:moved on") if episode.sign else _scored(episode, None, "none")
        return None

    def _judged(self, episodes: Sequence[Episode]) -> dict[str, Scored]:
        attempts, shelf = [one.attempt for one in episodes], _Journal(self.journal)
        announce_scoring(self.forecast, self.judge, attempts, shelf=shelf)
        with self.progress.bar("judge", len(episodes)) as advance:
            scoring = score_attempts(self.judge, attempts, shelf=shelf, advance=advance)
        if scoring.errors:
            reason = next(iter(scoring.errors.values()))
            self.progress.warn(f"The judge failed on {len(scoring.errors)} episodes, which are left out: {reason}")

        def scored(episode: Episode) -> Scored:
            if (score := scoring.scores.get(episode.attempt.id)) is None:
                return _scored(episode, None, _JUDGE_FAILED, scoring.errors[episode.attempt.id])
            return _scored(episode, None if score.environment_fault else score.value, score.scorer, score.notes)

        return {one.attempt.id: scored(one) for one in episodes}


def _scored(episode: Episode, score: float | None, scorer: str, notes: str = "") -> Scored:
    return Scored(episode.attempt.id, episode.task, score, scorer, notes)


class _Journal:
    """A shelf for the judge, in a file. A damaged line is passed over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._scores: dict[tuple[str, str, str], Score] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):
                self._remember(_SCORE.validate_json(line))

    def get(self, attempt: str, scorer: str, version: str) -> Score | None:
        return self._scores.get((attempt, scorer, version))

    def add(self, scores: Iterable[Score]) -> None:
        with self._path.open("ab") as file:
            for score in scores:
                if self.get(score.attempt, score.scorer, score.version) is None:
                    self._remember(score)
                    file.write(b"\n" + _SCORE.dump_json(score))

    def _remember(self, score: Score) -> None:
        self._scores[score.attempt, score.scorer, score.version] = score
