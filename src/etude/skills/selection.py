"""The select stage: the few episodes that a teacher can learn most from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from etude.core.hashing import digest
from etude.core.messages import Message
from etude.files.cache import Stage
from etude.judge.shortening import cut, show
from etude.models.estimate import tokens_in
from etude.skills.episodes import Episode
from etude.skills.scoring import Scored
from etude.skills.stages import Stages

_LONGEST = 6000
"""Characters of one episode, however large the budget."""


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
