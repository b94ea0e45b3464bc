"""The score and select stages: one score for each episode, and the few that a teacher can learn most from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.attempts import Score
from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.files.cache import Stage
from etude.judge import rules
from etude.judge.cases import cut, show
from etude.judge.judge import Judge
from etude.judge.scoring import announce_scoring, score_attempts
from etude.methods.skill.episodes import Episode
from etude.methods.skill.stages import Stages
from etude.models.spending import Forecast, tokens_in

_WEAK = 0.25
"""How far a weak sign, or a judge's opinion of a graded attempt, moves a score from its end of the scale."""
_JUDGE_FAILED = "judge failed"
_SCORE = TypeAdapter(Score)
_LONGEST = 6000
"""Characters of one episode, however large the budget."""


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
        attempts, cache = [one.attempt for one in episodes], _Journal(self.journal)
        announce_scoring(self.forecast, self.judge, attempts, cache=cache)
        with self.progress.bar("judge", len(episodes)) as advance:
            scoring = score_attempts(self.judge, attempts, cache=cache, advance=advance)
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
    """The judge's cache, in a file. A damaged line is passed over."""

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


@dataclass(frozen=True, slots=True)
class Selected:
    attempt: str
    task: str
    success: bool
    text: str
    """The episode as the teacher reads it."""
    tokens: int


def select(
    stages: Stages, episodes: Sequence[Episode], scores: Sequence[Scored], tokens: int, seed: int
) -> list[Selected]:
    by_id = {one.attempt.id: one for one in episodes}

    def make(_: Path) -> list[Selected]:
        chosen: list[Selected] = []
        for task in _in_order(_extremes(scores, by_id), seed):
            # A third of the budget each, so that a success and a failure always fit together.
            shown = _shown(task, by_id, min(_LONGEST, tokens))
            if sum(one.tokens for one in chosen + shown) <= tokens:
                chosen += shown
            if tokens - sum(one.tokens for one in chosen) < min(one.tokens for one in shown) / 2:
                break
        return chosen

    def valid(chosen: list[Selected], _: Path) -> bool:
        ids = {one.attempt for one in chosen}
        return len(ids) == len(chosen) and ids <= by_id.keys() and sum(one.tokens for one in chosen) <= tokens

    return stages.run(Stage("select", "1", (episodes, scores), (tokens, seed)), list[Selected], make, valid)


def _extremes(scores: Sequence[Scored], episodes: dict[str, Episode]) -> list[list[Scored]]:
    """Each task's worst failure and best success, of those that it has. A failure that ran to its end says more."""
    tasks = defaultdict(list)
    for one in scores:
        if one.score is not None:
            tasks[one.task].append(one)

    def worth(one: Scored) -> tuple[bool, float]:
        return not episodes[one.attempt].attempt.transcript.cut_off, abs((one.score or 0) - 0.5)

    sides = ([[one for one in task if one.success == side] for side in (False, True)] for task in tasks.values())
    return [[max(side, key=worth) for side in task if side] for task in sides]


def _in_order(tasks: Sequence[list[Scored]], seed: int) -> list[list[Scored]]:
    """Tasks with both sides first. Within each part, one of every kind of failure and a success, then a second."""
    seen: Counter[object] = Counter()
    places = []
    for task in sorted(tasks, key=lambda task: digest(seed, task[0].task)):
        kind = (len(task), task[0].success or task[0].notes[:30])
        places.append(((-len(task), seen[kind], task[0].success), task))
        seen[kind] += 1
    return [task for _, task in sorted(places, key=lambda place: place[0])]


def _shown(task: Sequence[Scored], episodes: dict[str, Episode], characters: int) -> list[Selected]:
    shown, part = [], characters // 6
    for one in task:
        episode = episodes[one.attempt]
        lines = [show(episode.messages, characters - 2 * part).text]
        lines.append(f"Result: {'success' if one.success else 'failure'}. {cut(one.notes, part)}".strip())
        if episode.sign == "corrected":
            lines.append(f"The user then said: {cut(episode.reaction, part)}")
        elif one is not task[-1] and (passed := episodes[task[-1].attempt].attempt).verdict:
            lines.append(f"A reply that passed: {cut(passed.transcript.shown, part)}")
        text = "\n".join(lines)
        shown.append(Selected(one.attempt, one.task, one.success, text, tokens_in([Message("user", text)])))
    return shown
