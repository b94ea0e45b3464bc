"""Learning without a teacher: verified attempts as worked examples, picked to cover the tasks that fail.

A task is the words and word pairs of its request and of its verified reply. Each weighs as much as the failures of the
tasks that have it, if these are in more than one group: what one group alone has will not come up again. Examples are
picked greedily by the weight that they cover, which then counts for less.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from etude.clean.duplicates import shingles
from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.skill import Example, Skill
from etude.data.targets import sort_replies
from etude.files.cache import Stage
from etude.methods.skill.episodes import Episode
from etude.methods.skill.scoring import Scored
from etude.methods.skill.stages import Patch, Patched, Stages

CANDIDATES = 3

_ONCE_COVERED = 0.2

Feature = tuple[str, bytes]


@dataclass(frozen=True, slots=True)
class Worked:
    attempt: str
    task: str
    example: Example


def select_examples(
    stages: Stages,
    skill: Skill,
    episodes: Sequence[Episode],
    scores: Sequence[Scored],
    groups: Mapping[str, str],
    lost: Sequence[str],
    count: int,
    room: int,
) -> list[list[Worked]]:
    """A few sets with no example in common, each of up to `count` examples and within `room` bytes in the skill."""

    def make(_: Path) -> list[list[Worked]]:
        verified = _verified(episodes, {one.attempt for one in scores if one.success})
        weights = _weights(episodes, scores, verified, groups)
        left = [one for one in verified.values() if skill.examples_for(one.example) == list(skill.examples)]
        sets: list[list[Worked]] = []
        while len(sets) < CANDIDATES and (picked := _cover(skill, left, weights, count, room)):
            left = [one for one in left if one not in picked]
            if _edit(picked) not in lost:
                sets.append(picked)
        return sets

    def valid(sets: list[list[Worked]], _: Path) -> bool:
        ids = [one.attempt for picked in sets for one in picked]
        return len(ids) == len(set(ids)) and set(ids) <= {one.attempt for one in scores if one.success}

    stage = Stage("select", "examples 1", (skill.digest, episodes, scores, groups, lost), (count, room))
    return stages.run(stage, list[list[Worked]], make, valid)


def as_patches(skill: Skill, sets: Sequence[Sequence[Worked]]) -> Patched:
    def patch(picked: Sequence[Worked]) -> Patch:
        examples, attempts = tuple(one.example for one in picked), tuple(one.attempt for one in picked)
        return Patch("promote_success", skill.digest, _edit(picked), examples=examples, attempts=attempts)

    return Patched([patch(picked) for picked in sets], [])


def _edit(picked: Sequence[Worked]) -> str:
    return f"Worked examples from {', '.join(sorted(one.task for one in picked))}"


def _verified(episodes: Sequence[Episode], successes: set[str]) -> dict[str, Worked]:
    """Each task's shortest pass."""
    tasks = defaultdict(list)
    for episode in episodes:
        tasks[episode.task].append(episode.attempt)
    found = {}
    for task, attempts in tasks.items():
        for attempt in [one for one in sort_replies(attempts).passes if one.id in successes][:1]:
            messages = (*attempt.transcript.prompt, *attempt.transcript.turns)
            example = tuple(_plain(message) for message in messages if message.role != "system")
            if (example[0].role, example[-1].role) == ("user", "assistant"):
                found[task] = Worked(attempt.id, task, example)
    return found


def _plain(message: Message) -> Message:
    text = message.answer if message.role == "assistant" else message.text
    return replace(message, text=text, reasoning="", speaker=None)


def _features(messages: Sequence[Message]) -> set[Feature]:
    return {(one.role, shingle) for one in messages if one.role != "system" for shingle in shingles(one.text)}


def _weights(
    episodes: Sequence[Episode], scores: Sequence[Scored], verified: Mapping[str, Worked], groups: Mapping[str, str]
) -> Counter[Feature]:
    tries, prompts = defaultdict(list), {}
    for episode, scored in zip(episodes, scores, strict=True):
        if scored.score is not None and episode.attempt.origin != "repair":
            tries[scored.task].append(scored.success)
            prompts[scored.task] = episode.attempt.transcript.prompt
    failures: defaultdict[Feature, float] = defaultdict(float)
    having = defaultdict(set)
    for task, results in tries.items():
        for feature in _features(verified[task].example if task in verified else prompts[task]):
            failures[feature] += results.count(False) / len(results)
            having[feature].add(groups.get(task, task))
    # Whole numbers, so that sums and ties do not depend on the order of a set.
    return Counter({feature: round(1e6 * weight) for feature, weight in failures.items() if len(having[feature]) > 1})


def _cover(skill: Skill, left: Sequence[Worked], weights: Counter[Feature], count: int, room: int) -> list[Worked]:
    weights, features = weights.copy(), {one: _features(one.example) for one in left}
    picked: list[Worked] = []

    def worth(one: Worked) -> tuple[float, str]:
        return sum(weights[feature] for feature in features[one]) / (1 + len(features[one])) ** 0.5, digest(one.task)

    while features and len(picked) < count:
        for best in sorted(features, key=worth, reverse=True):
            covered = features.pop(best)
            if skill.with_examples([*skill.examples, *(one.example for one in picked), best.example]).size <= room:
                picked.append(best)
                for feature in covered:
                    weights[feature] = round(weights[feature] * _ONCE_COVERED)
                break
    return picked
