"""The entries of `etude.splits`, and which belongs to which of today's rows: by text, by id, or by clues.

The file has a line for each row that the project has ever had, and none of the rows' text. A row's clues are short
hashes of its reference and of its rarest words and phrases. An id alone is not trusted, since ids that are row numbers
shift when a row is inserted.
"""

import json
import re
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import orjson
from xxhash import xxh3_64_intdigest

from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.tasks import SPLITS, Split, Task, first_of, wording
from etude.files.writing import write_text
from etude.tasks.table import as_answer

FILE = "etude.splits"

_HEADER = """\
# Which task is in train, dev and test. Etude keeps this file up to date; commit it.
# After a merge conflict, keep the lines of both sides. To choose a task's split, give its row a `split`.
"""
_CLUES = re.compile(r"(?:[A-Za-z0-9+/]{4}|\.)*+")
_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")

_KEYS: tuple[Callable[[str, str, str], tuple[str, ...]], ...] = (
    lambda text, group, task_id: (text, group, task_id),
    lambda text, group, _: (text, group),
    lambda text, _, task_id: (text, task_id),
    lambda text, *_: (text,),
)
_WORDS, _PHRASES = 12, 3
_CLUE_BYTES = 3
_END = 3000
"""Characters at each end of a cell, from which clues are taken."""
_LIKELY = 0.35
"""The share of an entry's clues that a row must have."""
_MUCH_ALIKE = 0.6
_UNSEEN = 1
"""A clue that counts as missed in every entry, since all of many say more than all of few."""
_MOST_READ, _MOST_SCORED = 400, 6
"""Entries, for one row."""


class Entry(NamedTuple):
    text: str
    """A digest of what the row asks."""
    split: Split
    family: str
    """The name that it shares with its near copies."""
    id: str = ""
    """Empty once another row has it."""
    group: str = ""
    """The row's own."""
    clues: str = ""
    """To know the row by when it is reworded."""


@dataclass(frozen=True, slots=True)
class Row:
    task: Task
    text: str
    """A digest of what it asks."""
    group: str
    """Its own, if it has one."""

    @classmethod
    def of(cls, task: Task) -> Self:
        text = wording(task.subject)
        return cls(task, text, "" if task.group == text else task.group)

    @classmethod
    def of_text(cls, task_id: str, text: str) -> Self:
        return cls(Task(task_id, (Message("user", text),), subject=(text,)), wording([text]), "")

    @property
    def names(self) -> list[str]:
        """The groups that it has been in, if since then it was given its own, or a template with more columns."""
        return [self.task.group, self.text, *(wording([cell]) for cell in self.task.subject)]

    @property
    def answer(self) -> str:
        return as_answer(self.task.reference)


class Claim(NamedTuple):
    entry: Entry
    split: Split
    """The entry's, or train if the row may as well be one that was trained on."""
    score: float
    """From 0 to 1: how well the row's words bear it out."""


def read_entries(path: Path) -> list[Entry]:
    """Sorted. Line ends, the order of the lines and repeated lines do not matter."""
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    entries = []
    for number, line in enumerate(lines, 1):
        if line.startswith(_MARKERS):
            raise InputError(
                f"{path}, line {number}: a merge conflict is not resolved. Delete the lines that mark it, and keep "
                "those of both sides"
            )
        if line.strip() and not line.startswith(b"#"):
            entries.append(_entry(line, f"{path}, line {number}"))
    if not entries:
        raise InputError(f"{path} lists no task. Restore it from version control, or delete it to deal again")
    return sorted(dict.fromkeys(entries))


def write_entries(path: Path, entries: Iterable[Entry]) -> None:
    """In the order of their digests, so that rows which two people add seldom become neighbours."""
    try:
        write_text(path, _HEADER + "".join(map(_line, sorted(set(entries)))))
    except OSError as error:
        raise EtudeError(f"cannot keep the tasks' splits in {path}: {error.strerror}") from error


def recognise(rows: Sequence[Row], entries: Sequence[Entry]) -> list[Claim | None]:
    claims = dict(_same_text(rows, entries))
    for _ in range(2):  # among the few that are left, common words are clues too
        if len(claims) < len(rows) and entries:
            claims |= _Reworded(rows, entries, claims).claims()
    return [claims.get(number) for number in range(len(rows))]


def clues_of(rows: Sequence[Row], among: Sequence[Row]) -> Iterator[str]:
    """A row's words, a dot, and its phrases. What most of the rows have is no clue."""
    holders = Counter(chain.from_iterable(chain(*_features(row)) for row in among if rows))
    most = max(3, len(among) // 2)

    def rarest(clues: set[int], count: int) -> str:
        found = sorted((holders[clue], clue) for clue in clues)[:count]
        return b64encode(b"".join(clue.to_bytes(_CLUE_BYTES) for held, clue in found if held <= most)).decode()

    for words, phrases, answer in map(_features, rows):
        yield f"{rarest(answer, 1)}{rarest(words, _WORDS)}.{rarest(phrases, _PHRASES)}"


def _line(entry: Entry) -> str:
    fields = entry._replace(family="" if entry.family == entry.text else entry.family)._asdict()
    return json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False) + "\n"


def _entry(line: bytes, where: str) -> Entry:
    try:
        fields = orjson.loads(line)
        entry = Entry(**{"family": fields["text"]} | fields)
        if entry.split in SPLITS and set(map(type, entry)) == {str} and _CLUES.fullmatch(entry.clues):
            return entry
    except (ValueError, TypeError, KeyError):
        pass
    raise InputError(
        f"{where}: the line is damaged, or from a newer Etude. Restore the file from version control: without it, "
        "tasks that were trained on elsewhere can land in dev or test"
    )


def _features(row: Row) -> tuple[set[int], set[int], set[int]]:
    from etude.clean.copies import folded, words

    def hashed(texts: Iterable[str]) -> set[int]:
        return {xxh3_64_intdigest(text.encode(errors="replace")) >> (64 - 8 * _CLUE_BYTES) for text in texts}

    ends = (cell if len(cell) <= 2 * _END else f"{cell[:_END]} {cell[-_END:]}" for cell in row.task.subject)
    found, answer = words(folded("\n".join(ends))), row.answer
    phrases = map(" ".join, zip(found, found[1:], found[2:], strict=False))
    return hashed(found), hashed(phrases), hashed([f"={answer}"] if answer else [])


def _weights(clues: str) -> dict[int, float]:
    """One changed word breaks three phrases, so each counts for less."""
    weights: dict[int, float] = {}
    for part, weight in zip(clues.split("."), (1, 1 / 3), strict=False):
        packed = b64decode(part)
        weights |= {int.from_bytes(packed[at : at + _CLUE_BYTES]): weight for at in range(0, len(packed), _CLUE_BYTES)}
    return weights


def _same_text(rows: Sequence[Row], entries: Sequence[Entry]) -> Iterator[tuple[int, Claim]]:
    """A merge can leave several entries for one row, in different splits."""
    waiting, free = list(range(len(rows))), list(entries)
    for key in _KEYS:
        if not (waiting and free):
            return
        by_key = defaultdict(list)
        for entry in free:
            by_key[key(entry.text, entry.group, entry.id)].append(entry)
        left = []
        for number in waiting:
            row = rows[number]
            if not (found := by_key.get(key(row.text, row.group, row.task.id))):
                left.append(number)
                continue
            entry = found.pop()
            split = first_of([entry.split, *(other.split for other in found[:2] if other.id == entry.id != "")])
            yield number, Claim(entry, split or entry.split, 1)
        waiting, free = left, list(chain.from_iterable(by_key.values()))


class _Reworded:
    """The rows and the entries that have no partner yet."""

    def __init__(self, rows: Sequence[Row], entries: Sequence[Entry], settled: Mapping[int, Claim]) -> None:
        self._rows, self._settled = rows, settled
        taken = {claim.entry for claim in settled.values()}
        self._clues = {entry: _weights(entry.clues) for entry in entries if entry not in taken}
        self._by_id = {entry.id: entry for entry in sorted(entries, key=lambda entry: entry.split == "train")}
        self._by_clue = defaultdict(list)
        for entry, clues in self._clues.items():
            for clue in clues:
                self._by_clue[clue].append(entry)

    def claims(self) -> dict[int, Claim]:
        """The best matches first, and each entry once."""
        scores = {number: self._scores(row) for number, row in enumerate(self._rows) if number not in self._settled}
        chosen = self._by_trusted_ids(scores)
        owners = {entry: number for number, entry in chosen.items()}
        owners |= {claim.entry: number for number, claim in self._settled.items()}
        trusted = set(owners)
        offers = ((-score, self._rows[n].text, entry, n) for n in scores for entry, score in scores[n].items())
        for _, _, entry, number in sorted(offers):
            if number not in chosen and entry not in owners:
                chosen[number], owners[entry] = entry, number

        def contests(rival: Entry, number: int) -> bool:
            if rival.split != "train" or rival in trusted or chosen[number] in trusted:
                return False
            best = max(scores[number][chosen[number]], scores[owners[rival]][rival]) if rival in owners else 0
            return scores[number][rival] >= best

        claims = {}
        for number, offered in scores.items():
            if number in chosen:
                entry = chosen[number]
                doubt = any(contests(rival, number) for rival in offered)
                claims[number] = Claim(entry, "train" if doubt else entry.split, offered[entry])
            elif (own := self._own(number)) and not self._own(owners[own]):
                claims[number] = Claim(own, own.split, 0)  # no id has shifted: a new row has its old words
            elif trained := [entry for entry in offered if entry.split == "train" and offered[entry] >= _MUCH_ALIKE]:
                claims[number] = Claim(trained[0], "train", 0)  # another row has taken it, perhaps wrongly
        return claims

    def _own(self, number: int) -> Entry | None:
        return self._by_id.get(self._rows[number].task.id)

    def _scores(self, row: Row) -> dict[Entry, float]:
        """For the entry with the row's id, and for those whose clues it has enough of."""
        if not self._clues:
            return {}
        features = set(chain(*_features(row)))
        hits: Counter[Entry] = Counter()
        room = _MOST_READ
        for _, clue in sorted((len(self._by_clue[clue]), clue) for clue in features if clue in self._by_clue):
            if (room := room - len(self._by_clue[clue])) < 0:
                break
            hits.update(self._by_clue[clue])
        own = self._by_id.get(row.task.id)
        found = [*([own] if own and own in self._clues else []), *dict(hits.most_common(_MOST_SCORED))]
        scores = {}
        for entry in found:
            weights = self._clues[entry]
            shared = sum(weight for clue, weight in weights.items() if clue in features)
            scores[entry] = round(shared / (sum(weights.values()) + _UNSEEN), 6)
        return {entry: score for entry, score in scores.items() if score >= _LIKELY or entry == own}

    def _by_trusted_ids(self, scores: Mapping[int, Mapping[Entry, float]]) -> dict[int, Entry]:
        """A row keeps to its id, unless the best matches of two rows around it have shifted alike, or those of most."""
        places = {row.task.id: number for number, row in enumerate(self._rows)}
        best = {number: claim.entry for number, claim in self._settled.items()}
        for number, offered in scores.items():
            if max(offered.values(), default=0) >= _LIKELY:
                best[number] = max(offered, key=offered.__getitem__)
        matched = sorted(best)
        shifts = [places.get(best[number].id, len(places)) - number for number in matched]
        moved = sum(best[number].id != self._rows[number].task.id for number in matched if self._own(number))
        if 2 * moved > len(places):
            return {}

        def shifted(number: int) -> bool:
            at = bisect_left(matched, number)
            counts = Counter(filter(None, shifts[max(0, at - 2) : at + 3]))
            return max(counts.values(), default=0) > 1

        return {n: own for n in scores if (own := self._own(n)) and own in scores[n] and not shifted(n)}
