"""Tables that come in parts, such as files or sheets, whose names may say which split they are."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from etude.core.errors import InputError
from etude.core.tasks import Split
from etude.files.rows import Note, Row, column_key

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation", "eval", "evaluation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class Part:
    name: str
    split: Split | None
    read: Callable[[], Iterator[Row]]


def words_in(name: str) -> list[str]:
    """Without the numbers of a shard: "train-00000-of-00004" is "train"."""
    return [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word != "of"]


def split_named(name: str) -> Split | None:
    splits = {_WORDS[word] for word in words_in(name) if word in _WORDS}
    return splits.pop() if len(splits) == 1 else None


def read_parts(parts: Sequence[Part], whole: str, note: Note) -> Iterator[Row]:
    """Each row gets its part's `split` unless it has its own, or there would be nothing to train or to test on."""
    splits = {part.split for part in parts}
    keep = len(splits) > 1 and not splits.isdisjoint({"train", None})
    told = [f"{part.name} as {part.split}" if keep and part.split else part.name for part in parts]
    dealt = " None is for training, so the rows are dealt anew." if len(splits) > 1 and not keep else ""
    note(f"From {whole}, Etude reads {listed(told)}.{dealt}")
    columns: set[str] = set()
    for part in parts:
        for number, row in enumerate(part.read()):
            names = {column_key(name): name for name in row.values}
            if not number and columns and columns.isdisjoint(names):
                raise InputError(
                    f"{row.where}: its columns ({listed(list(names))}) are none of those before it in {whole} "
                    f"({listed(sorted(columns))}). Give them the same names, or keep the tables apart."
                )
            columns = columns or set(names)
            own = names.get("split", "split")
            given = keep and part.split and not row.values.get(own)
            yield Row({**row.values, own: part.split}, row.where) if given else row


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
