"""Giving each task its split and its group, so that what was trained on never turns up in dev or test.

A row's own split comes first, then that of its own group, then the one that it had, then that of its near copies.
What is left is dealt.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from etude.core.errors import InputError
from etude.core.tasks import Split, Task, assign_splits, first_of
from etude.tasks.recognition import Claim, Entry, Row, clues_of, recognise

_BARELY_CHANGED = 0.7
"""A row with this score against its old wording is not new: what it resembles now, it resembled when it was dealt."""


@dataclass(frozen=True, slots=True)
class Straddle:
    """Near copies in more than one split, by id."""

    tasks: list[str]
    withheld: list[str]
    """Those in train that are not trained on. Where the task file itself keeps them apart, it has its way."""


@dataclass(frozen=True, slots=True)
class Deal:
    tasks: list[Task]
    straddling: Sequence[Straddle]

    @property
    def withheld(self) -> set[str]:
        return {task_id for straddle in self.straddling for task_id in straddle.withheld}

    def warning(self) -> str | None:
        """For the start of training."""
        splits = {task.id: task.split for task in self.tasks}
        sets = ([splits.get(task_id) for task_id in straddle.tasks] for straddle in self.straddling)
        if not (count := sum(one.count("dev") + one.count("test") for one in sets if "train" in one)):
            return None
        left_out = f" {len(self.withheld)} train tasks are left out for it." if self.withheld else ""
        return (
            f"{count} dev or test tasks have a near copy in train, so a gain on them may be memory.{left_out} "
            "`etude check` lists them."
        )


def deal(
    rows: Sequence[Row],
    shares: Mapping[Split, float],
    entries: Sequence[Entry],
    recall: Callable[[Sequence[Row]], list[Split | None]],
    compared: bool,
) -> tuple[Deal, list[Entry], Counter[tuple[Split, Split]]]:
    """The deal, the entries to keep, and how many tasks moved from which split to which.

    `recall` is asked for the splits of the rows that no entry knows. `compared` says that the entries already
    hold the near copies among these very rows.
    """
    claims = recognise(rows, entries)
    families = _families(rows, claims, entries, compared)
    placements = _placements(rows, claims, families, shares, recall)
    had = [one.was for one in placements]
    gone = _join_bridged(placements, _gone(placements, entries, families), families.bridged)

    units = _unit_splits(placements, gone, shares)
    splits = [_split(one, units[one.unit]) for one in placements]
    if splits != had:  # groups are named as the next deal will find them, since their names decide what is held back
        settled = [replace(one, was=split) for one, split in zip(placements, splits, strict=True)]
        units = _unit_splits(settled, gone, shares)
    dealt = [
        replace(one.row.task, split=split, group=one.unit if split == units[one.unit] else f"{one.unit}-{split}")
        for one, split in zip(placements, splits, strict=True)
    ]
    moves = Counter((old, new) for old, new in zip(had, splits, strict=True) if old and old != new)
    return Deal(dealt, list(_straddling(placements, splits))), [*_entries(placements, splits), *gone], moves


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


@dataclass(frozen=True, slots=True)
class _Families:
    """A family is a row and its near copies. Families are remembered, and they can merge but are never divided."""

    names: list[str]
    """Of each row's."""
    renamed: dict[str, str]
    bridged: set[str]
    """Those in which a new text joins what was dealt apart."""


@dataclass(slots=True)
class _Placement:
    row: Row
    claim: Claim | None
    family: str
    was: Split | None
    own: Split | None
    carved: bool
    """It says train in a file that has no dev, which is to say: not test."""
    unit: str = ""
    """The rows with which it is dealt: its own group, that of a near copy, or its family."""

    @property
    def placed(self) -> bool:
        return bool(self.row.group or self.row.task.split)


def _families(
    rows: Sequence[Row], claims: Sequence[Claim | None], entries: Sequence[Entry], compared: bool
) -> _Families:
    """Rows that were `compared` before, as they are now, are not compared again."""
    by_text = {entry.text: entry.family for entry in entries}
    changed = [not claim or claim.entry.text != row.text for row, claim in zip(rows, claims, strict=True)]
    nodes = [by_text.get(row.text, row.text) for row in rows]
    if compared and not any(changed):
        return _Families(nodes, {}, set())
    from scipy.cluster.hierarchy import DisjointSet

    linked, old = DisjointSet(nodes), set(by_text.values())
    for alike in copies_among([row.task for row in rows]):
        for number in alike[1:]:
            linked.merge(nodes[alike[0]], nodes[number])
    members = defaultdict(list)
    for number, node in enumerate(nodes):
        members[linked[node]].append(number)

    result = _Families([""] * len(rows), {}, set())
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
    return _Families(
        [result.renamed.get(name, name) for name in result.names],
        result.renamed,
        {result.renamed.get(name, name) for name in result.bridged},
    )


def _placements(
    rows: Sequence[Row],
    claims: Sequence[Claim | None],
    families: _Families,
    shares: Mapping[Split, float],
    recall: Callable[[Sequence[Row]], list[Split | None]],
) -> list[_Placement]:
    _require_whole_groups(rows)
    unknown = [row for row, claim in zip(rows, claims, strict=True) if not claim]
    recalled = iter(recall(unknown) if unknown else ())
    carving = shares["dev"] > 0 and {row.task.split for row in rows} - {None} == {"train", "test"}
    hosts: dict[str, str] = {}
    for row, family in zip(rows, families.names, strict=True):
        if row.group:
            hosts[family] = min(row.group, hosts.get(family, row.group))
    placements = []
    for row, claim, family in zip(rows, claims, families.names, strict=True):
        was, carved = claim.split if claim else next(recalled), carving and row.task.split == "train"
        own = None if carved else row.task.split
        placements.append(_Placement(row, claim, family, was, own, carved, row.group or hosts.get(family, family)))
    return placements


def _require_whole_groups(rows: Sequence[Row]) -> None:
    firsts: dict[str, Task] = {}
    for task in (row.task for row in rows if row.group and row.task.split):
        if (first := firsts.setdefault(task.group, task)).split != task.split:
            raise InputError(
                f"the group {task.group!r} is in two splits: task {first.id!r} ({first.source}) is in {first.split} "
                f"and task {task.id!r} ({task.source}) in {task.split}. Tasks with one group must share a split"
            )


def _gone(placements: Sequence[_Placement], entries: Sequence[Entry], families: _Families) -> list[Entry]:
    """The entries of rows that were removed, and may come back."""
    claimed = {one.claim.entry for one in placements if one.claim}
    texts = {one.row.task.id: one.row.text for one in placements}
    return [
        entry._replace(
            family=families.renamed.get(entry.family, entry.family), id="" if entry.id in texts else entry.id
        )
        for entry in entries
        if entry not in claimed and texts.get(entry.id) != entry.text
    ]


def _join_bridged(placements: Sequence[_Placement], gone: list[Entry], bridged: set[str]) -> list[Entry]:
    """Moves each such family into one split, with its rows that are gone."""
    splits = defaultdict(list)
    for family, split in [(one.family, one.was) for one in placements] + [(one.family, one.split) for one in gone]:
        if family in bridged:
            splits[family].append(split)
    joined = {family: split for family in splits if (split := first_of(splits[family]))}
    for one in placements:
        if not one.row.group:
            one.was = joined.get(one.family, one.was)
    return [one if one.group else one._replace(split=joined.get(one.family, one.split)) for one in gone]


def _unit_splits(
    placements: Sequence[_Placement], gone: Sequence[Entry], shares: Mapping[Split, float]
) -> dict[str, Split]:
    said: dict[str, Split] = {}
    members, copies, departed = (defaultdict[str, list[Split | None]](list) for _ in range(3))
    for entry in gone:
        (members[entry.group] if entry.group else departed[entry.family]).append(entry.split)
    for one in placements:
        copies[one.unit] += departed.pop(one.family, ())
        if not one.row.group:
            copies[one.unit].append(one.own or one.was)
        elif one.own:
            said[one.unit] = one.own
        else:
            members[one.unit].append(one.was)
    sizes = Counter(one.unit for one in placements)
    known = {unit: split for unit in sizes if (split := first_of(members.get(unit, ())) or first_of(copies[unit]))}
    known |= said

    carved = Counter(one.unit for one in placements if one.carved)
    for one in placements:
        if one.carved and one.row.group and known.get(one.unit) == "test":
            known[one.unit] = "train"
    known |= assign_splits(carved, {"train": shares["train"], "dev": shares["dev"]}, known)
    return assign_splits(sizes, shares, known)


def _split(one: _Placement, of_unit: Split) -> Split:
    split = of_unit if one.row.group else one.own or one.was or of_unit
    return "train" if one.carved and split == "test" else split


def _straddling(placements: Sequence[_Placement], splits: Sequence[Split]) -> Iterator[Straddle]:
    members = defaultdict(list)
    for one, split in zip(placements, splits, strict=True):
        members[one.family].append((one, split))
    for family in members.values():
        if len(family) > 1 and len({split for _, split in family}) > 1:
            placed = all(one.placed for one, split in family if split != "train")
            withheld = [one for one, split in family if split == "train" and not (placed and one.placed)]
            yield Straddle([one.row.task.id for one, _ in family], [one.row.task.id for one in withheld])


def _entries(placements: Sequence[_Placement], splits: Sequence[Split]) -> Iterator[Entry]:
    """One for each row, and a short one for the wording that it had before."""

    def kept(one: _Placement) -> str | None:
        entry = one.claim.entry if one.claim else None
        return entry.clues if entry and entry.text == one.row.text and (entry.id or entry.clues) else None

    clues = clues_of([one.row for one in placements if kept(one) is None], [one.row for one in placements])
    for one, split in zip(placements, splits, strict=True):
        row, known = one.row, kept(one)
        yield Entry(row.text, split, one.family, row.task.id, row.group, next(clues) if known is None else known)
        if one.claim and (old := one.claim.entry).text != row.text:
            yield Entry(old.text, first_of([old.split, split]) or split, one.family, group=row.group)
