"""Giving each task its split and its group, so that what was trained on never turns up in dev or test.

A row's own split comes first, then that of its own group, then the one that it had, then that of its near copies.
What is left is dealt.

A family is a row and its near copies. Families are remembered, and they can merge but are never divided.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from etude.core.errors import InputError
from etude.core.tasks import Split, Task, assign_splits, first_of
from etude.tasks.recognition import Claim, Entry, Row, clues_of, recognise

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


@dataclass(slots=True)
class _WorkerHandle:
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
    kin = families(rows, claims, entries, compared)
    handles = _handles(rows, claims, kin, shares, recall)
    had = [handle.was for handle in handles]
    gone = _join_bridged(handles, _gone(handles, entries, kin), kin.bridged)

    units = _unit_splits(handles, gone, shares)
    splits = [_split(handle, units[handle.unit]) for handle in handles]
    dealt = [
        replace(
            handle.row.task, split=split, group=handle.unit if split == units[handle.unit] else f"{handle.unit}-{split}"
        )
        for handle, split in zip(handles, splits, strict=True)
    ]
    moves = Counter((old, new) for old, new in zip(had, splits, strict=True) if old and old != new)
    return Deal(dealt, list(_straddling(handles, splits))), [*_entries(handles, splits), *gone], moves


def _handles(
    rows: Sequence[Row],
    claims: Sequence[Claim | None],
    kin: Families,
    shares: Mapping[Split, float],
    recall: Callable[[Sequence[Row]], list[Split | None]],
) -> list[_WorkerHandle]:
    _require_whole_groups(rows)
    unknown = [row for row, claim in zip(rows, claims, strict=True) if not claim]
    recalled = iter(recall(unknown) if unknown else ())
    carving = shares["dev"] > 0 and {row.task.split for row in rows} - {None} == {"train", "test"}
    hosts: dict[str, str] = {}
    for row, family in zip(rows, kin.names, strict=True):
        if row.group:
            hosts[family] = min(row.group, hosts.get(family, row.group))
    handles = []
    for row, claim, family in zip(rows, claims, kin.names, strict=True):
        was, carved = claim.split if claim else next(recalled), carving and row.task.split == "train"
        own = None if carved else row.task.split
        handles.append(_WorkerHandle(row, claim, family, was, own, carved, row.group or hosts.get(family, family)))
    return handles


def _require_whole_groups(rows: Sequence[Row]) -> None:
    firsts: dict[str, Task] = {}
    for task in (row.task for row in rows if row.group and row.task.split):
        if (first := firsts.setdefault(task.group, task)).split != task.split:
            raise InputError(
                f"the group {task.group!r} is in two splits: task {first.id!r} ({first.source}) is in {first.split} "
                f"and task {task.id!r} ({task.source}) in {task.split}. Tasks with one group must share a split"
            )


def _gone(handles: Sequence[_WorkerHandle], entries: Sequence[Entry], kin: Families) -> list[Entry]:
    """The entries of rows that were removed, and may come back."""
    claimed = {handle.claim.entry for handle in handles if handle.claim}
    texts = {handle.row.task.id: handle.row.text for handle in handles}
    return [
        entry._replace(family=kin.renamed.get(entry.family, entry.family), id="" if entry.id in texts else entry.id)
        for entry in entries
        if entry not in claimed and texts.get(entry.id) != entry.text
    ]


def _join_bridged(handles: Sequence[_WorkerHandle], gone: list[Entry], bridged: set[str]) -> list[Entry]:
    """Moves each such family into one split, with its rows that are gone."""
    splits = defaultdict(list)
    for family, split in [
        *((handle.family, handle.was) for handle in handles),
        *((one.family, one.split) for one in gone),
    ]:
        if family in bridged:
            splits[family].append(split)
    joined = {family: split for family in splits if (split := first_of(splits[family]))}
    for handle in handles:
        if not handle.row.group:
            handle.was = joined.get(handle.family, handle.was)
    return [one if one.group else one._replace(split=joined.get(one.family, one.split)) for one in gone]


def _unit_splits(
    handles: Sequence[_WorkerHandle], gone: Sequence[Entry], shares: Mapping[Split, float]
) -> dict[str, Split]:
    said: dict[str, Split] = {}
    members, copies, departed = (defaultdict[str, list[Split | None]](list) for _ in range(3))
    for entry in gone:
        (members[entry.group] if entry.group else departed[entry.family]).append(entry.split)
    for handle in handles:
        copies[handle.unit] += departed.pop(handle.family, ())
        if not handle.row.group:
            copies[handle.unit].append(handle.own or handle.was)
        elif handle.own:
            said[handle.unit] = handle.own
        else:
            members[handle.unit].append(handle.was)
    sizes = Counter(handle.unit for handle in handles)
    known = {unit: split for unit in sizes if (split := first_of(members.get(unit, ())) or first_of(copies[unit]))}
    known |= said

    carved = Counter(handle.unit for handle in handles if handle.carved)
    for handle in handles:
        if handle.carved and handle.row.group and known.get(handle.unit) == "test":
            known[handle.unit] = "train"
    known |= assign_splits(carved, {"train": shares["train"], "dev": shares["dev"]}, known)
    return assign_splits(sizes, shares, known)


def _split(handle: _WorkerHandle, of_unit: Split) -> Split:
    split = of_unit if handle.row.group else handle.own or handle.was or of_unit
    return "train" if handle.carved and split == "test" else split


def _straddling(handles: Sequence[_WorkerHandle], splits: Sequence[Split]) -> Iterator[Straddle]:
    members = defaultdict(list)
    for handle, split in zip(handles, splits, strict=True):
        members[handle.family].append((handle, split))
    for family in members.values():
        if len(family) > 1 and len({split for _, split in family}) > 1:
            placed = all(handle.placed for handle, split in family if split != "train")
            withheld = [handle for handle, split in family if split == "train" and not (placed and handle.placed)]
            yield Straddle([handle.row.task.id for handle, _ in family], [handle.row.task.id for handle in withheld])


def _entries(handles: Sequence[_WorkerHandle], splits: Sequence[Split]) -> Iterator[Entry]:
    """One for each row, and a short one for the wording that it had before."""

    def kept(handle: _WorkerHandle) -> str | None:
        entry = handle.claim.entry if handle.claim else None
        return entry.clues if entry and entry.text == handle.row.text and (entry.id or entry.clues) else None

    clues = clues_of([handle.row for handle in handles if kept(handle) is None], [handle.row for handle in handles])
    for handle, split in zip(handles, splits, strict=True):
        row, known = handle.row, kept(handle)
        yield Entry(row.text, split, handle.family, row.task.id, row.group, next(clues) if known is None else known)
        if handle.claim and (old := handle.claim.entry).text != row.text:
            yield Entry(old.text, first_of([old.split, split]) or split, handle.family, group=row.group)
