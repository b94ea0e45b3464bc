"""A list of tokens with a tag for each, as in CoNLL. The reference is a JSON object of the entities, or of the tags."""

import re
from collections.abc import Sequence
from dataclasses import replace

from etude.core.errors import InputError
from etude.files.rows import Row
from etude.tasks.formats.layout import Cells, Flags, Found, Layout, LeftOutError
from etude.tasks.guess_grading import JSON, MAX_LABELS
from etude.tasks.table import Table, as_label, as_literal, distinct_labels, most

_SPAN = re.compile(r"(?P<place>[BIESLU])[-_](?P<kind>.+)")
_TAG_NAME = re.compile(r"tag|label|ner|pos|iob|bio|slot|entit")
_ENTITY_NAME = re.compile(r"(?<![a-z])ner|entit")
_ENTITIES = (
    "List the entities of the text in their order, each spelled as it is there. Reply with one JSON object, and "
    'nothing else: {"entities": [{"text": "...", "type": "..."}]} The types: '
)
_TAGS = (
    'Tag each word of the text, in order. Reply with one JSON object, and nothing else: {"tags": ["..."]} The tags: '
)


class Tagged(Layout):
    names = ("entities", "tags")

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        sample = table.sample()
        lists = {key: [_items(cell) for cell in sample.values(key)] for key in flags.prompt or table.columns}
        words = {key: {item for cell in cells for item in cell} for key, cells in lists.items()}
        wordy = [key for key in lists if not (_TAG_NAME.search(key) or all(map(str.isdigit, words[key])))]
        if not (tokens := max(wordy, key=lambda key: len(words[key]), default=None)) or not words[tokens]:
            return None
        aligned = [key for key in table.columns if key != tokens and _is_aligned(sample, tokens, key)]
        if not (tags := _tag_column(table, aligned, flags.reference)):
            return None
        labels = distinct_labels(_items(cell) for cell in table.values(tags))
        if flags.layout == "entities" or (not flags.layout and _marks_spans(labels)):
            kinds = sorted({_parts(label)[1] for label in labels} - {""})
            name, instruction = "entities", _ENTITIES + ", ".join(kinds)
        else:
            name, instruction = "tags", _TAGS + ", ".join(labels)
        grading = replace(JSON, reason=f"JSON objects of the {name}", instruction=instruction)
        note = f"Each token has a tag. The model sees the tokens as one text, and replies with its {name}."
        return Found(name, {"prompt": tokens, "reference": tags}, note, [tokens], grading=grading)

    def ask(self, row: Row) -> Cells:
        tokens = _items(row.values.get(key := self.keys.get("prompt", "prompt")))
        return {key: " ".join(tokens)} if tokens else {}

    def answer(self, row: Row) -> Cells:
        tokens, tags = (_items(row.values.get(key)) for key in (self.keys.get("prompt", "prompt"), self.reference))
        if not tokens or not tags:
            raise LeftOutError("there are no tokens, or no tags")
        if len(tokens) != len(tags):
            raise InputError(f"{row.where}: {len(tokens)} tokens have {len(tags)} tags. Give each token one.")
        if self.settings.layout == "tags":
            return {self.reference: {"tags": tags}}
        entities = [{"text": " ".join(words), "type": kind} for kind, words in _entities(tokens, tags)]
        return {self.reference: {"entities": entities}}


def _items(cell: object) -> list[str]:
    items = as_literal(cell)
    flat = isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)
    return [as_label(item) for item in items] if flat else []


def _is_aligned(table: Table, tokens: str, key: str) -> bool:
    """Lists that are always as long as each other, and not always of one length, as options and their marks are."""
    lengths = [(len(_items(row.values.get(tokens))), len(_items(row.values.get(key)))) for row in table.rows]
    tagged = len(set(lengths)) > 1 or _marks_spans(distinct_labels(map(_items, table.values(key))))
    return tagged and most(lengths, lambda pair: pair[0] == pair[1] > 0)


def _tag_column(table: Table, aligned: Sequence[str], named: str | None) -> str | None:
    if named:
        return named if named in aligned else None
    labels = {key: distinct_labels(map(_items, table.sample().values(key))) for key in aligned}
    keys = [
        key
        for key in aligned
        if len(labels[key]) <= MAX_LABELS and (_TAG_NAME.search(key) or _marks_spans(labels[key]))
    ]
    for likely in ([key for key in keys if _ENTITY_NAME.search(key)], [key for key in keys if key == "tags"], keys):
        if len(likely) == 1:
            return likely[0]
    if keys:
        raise InputError(
            f"{table.path.name} has several tags a token: {table.quoted(keys)}. Name one with --reference COLUMN."
        )
    return None


def _marks_spans(labels: Sequence[str]) -> bool:
    return "O" in labels or (bool(labels) and all(map(_SPAN.fullmatch, labels)))


def _parts(tag: str) -> tuple[str, str]:
    """Its place in an entity, and the entity's type, which is empty outside of one."""
    if span := _SPAN.fullmatch(tag):
        return span["place"], span["kind"]
    return ("B", "entity") if tag == "B" else ("I", {"O": "", "I": "entity"}.get(tag, tag))


def _entities(tokens: Sequence[str], tags: Sequence[str]) -> list[tuple[str, list[str]]]:
    """In any of the schemes IO, IOB1, IOB2, BIOES and BILOU."""
    entities: list[tuple[str, list[str]]] = []
    inside = ""
    for token, (place, kind) in zip(tokens, map(_parts, tags), strict=True):
        if kind and kind == inside and place in "IEL":
            entities[-1][1].append(token)
        elif kind:
            entities.append((kind, [token]))
        inside = kind if place in "BI" else ""
    return entities
