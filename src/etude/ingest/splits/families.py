"""A family is a row and its near copies. Families are remembered, and they can merge but are never divided."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etude.core.tasks import Task
from etude.ingest.splits.file import Entry
from etude.ingest.splits.recognition import Claim, Row

_BARELY_CHANGED = 0.7
"""A row with this score against its old wording is no news: what it resembles now, it resembled when it was dealt."""


@dataclass(frozen=True, slots=True)
class Families:
    names: list[str]
    """Of each row's."""
    renamed: dict[str, str]
    bridged: set[str]
    """Those in which a new text joins what was dealt apart."""


def copies_among(tasks: Sequence[Task]) -> list[list[int]]:
    """The places of the tasks that are near copies, set by set."""
    from etude.clean.copies import near_copies

    return near_copies([task.subject for task in tasks], [Row.of(task).answer for task in tasks])


def grouped(tasks: Sequence[Task]) -> list[Task]:
    """For tasks that are not dealt: near copies without a group of their own get one group."""
    result = list(tasks)
    for alike in copies_among(tasks):
        free = [number for number in alike if not Row.of(tasks[number]).group]
        name = min((tasks[number].group for number in free), default="")
        for number in free:
            result[number] = replace(tasks[number], group=name)
    return result


def families(rows: Sequence[Row], claims: Sequence[Claim | None], entries: Sequence[Entry], compared: bool) -> Families:
    """Rows that were `compared` before, as they are now, are not compared again."""
    by_text = {entry.text: entry.family for entry in entries}
    changed = [not claim or claim.entry.text != row.text for row, claim in zip(rows, claims, strict=True)]
    nodes = [by_text.get(row.text, row.text) for row in rows]
    if compared and not any(changed):
        return Families(nodes, {}, set())
    from scipy.cluster.hierarchy import DisjointSet

    linked, old = DisjointSet(nodes), set(by_text.values())
    for alike in copies_among([row.task for row in rows]):
        for number in alike[1:]:
            linked.merge(nodes[alike[0]], nodes[number])
    members = defaultdict(list)
    for number, node in enumerate(nodes):
        members[linked[node]].append(number)

    result = Families([""] * len(rows), {}, set())
    for numbers in members.values():
        own = {nodes[number] for number in numbers}
        claimed = Counter(claim.entry.family for number in numbers if (claim := claims[number]))
        # A claim can be wrong, so it names a family but merges none: chains of wrong ones would merge them all.
        name = min(own & old or claimed or own, key=lambda name: (-claimed[name], name))
        result.renamed.update(dict.fromkeys(own & old, name))
        for number in numbers:
            result.names[number] = name
            claim = claims[number]
            new = changed[number] and (not claim or claim.score < _BARELY_CHANGED or rows[number].text in by_text)
            if new and len(own & old | claimed.keys()) > 1:
                result.bridged.add(name)
    return Families(
        [result.renamed.get(name, name) for name in result.names],
        result.renamed,
        {result.renamed.get(name, name) for name in result.bridged},
    )
