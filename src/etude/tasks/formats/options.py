"""Multiple choice. The options, from one cell or a column each, are lettered, and the reference is a letter."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from string import ascii_uppercase as LETTERS

from etude.core.errors import InputError
from etude.envs.answer.words import fold
from etude.files.rows import Row
from etude.tasks.formats.layout import Cells, Flags, Found, Layout, LeftOutError
from etude.tasks.guess_columns import content_columns, is_unnamed, named_references
from etude.tasks.guess_grading import CHOICE
from etude.tasks.table import Table, as_label, as_list, as_literal, as_whole, is_empty, most

Listed = Sequence[tuple[str, str]]
"""Each option's own label, which may be empty, and its text."""

_GRADING = replace(CHOICE, reason="letters of options", instruction="Reply with the letter of the right option.")
_LIST_NAME = re.compile(r"(.*[ _])?(choices|options|endings|candidates|alternatives)([ _]list)?")
_STEM = re.compile(r"(?P<stem>.*?)[ _(.-]*(?P<place>[a-z]|\d\d?)\)?")
_OPTION_STEM = re.compile(r"(.*[ _])?(|option|opt|op|choice|answer|ans|ending|alternative|candidate|sol|solution)")
_PREFIX = re.compile(r"\(?([A-Za-z]) ?[.):] ?")
_NO_ANSWER = ("", "-1")
"""A benchmark that keeps its answers secret gives -1."""


def _by_letter(answer: str, options: Listed) -> int | None:
    """A row's own labels come first: some are numbers."""
    names = [label.upper() for label, _ in options] if all(label for label, _ in options) else LETTERS[: len(options)]
    letter = re.sub(r"^(OPTION|CHOICE|ANSWER)[ _]?", "", answer.upper()).strip("().: ")
    return next((place for place, name in enumerate(names) if name == letter), None)


def _by_text(answer: str, options: Listed) -> int | None:
    return next((place for place, (_, text) in enumerate(options) if fold(text) == fold(_one_line(answer))), None)


def _by_index(first: int) -> Callable[[str, Listed], int | None]:
    return lambda answer, options: {str(first + place): place for place in range(len(options))}.get(answer)


_READINGS = {
    "options-by-letter": (_by_letter, "a letter"),
    "options-by-text": (_by_text, "an option's text"),
    "options-from-0": (_by_index(0), "a number from 0"),
    "options-from-1": (_by_index(1), "a number from 1"),
}


class Options(Layout):
    names = tuple(_READINGS)
    takes = ("option",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        for fields, sure in _candidates(table.without({flags.reference})):
            if set(flags.prompt) & set(fields.values()) and not _stem_of(table.rows[0], fields):
                continue
            listed = [_options(row, fields) for row in table.rows]
            others = table.without({*fields.values(), *flags.prompt})
            answers = [flags.reference] if flags.reference else named_references(others)
            for key in answers or content_columns(others):
                open_to_all = sure or ("options" in fields and _reaches_each(table, key, listed))
                ways = [flags.layout] if flags.layout else list(_READINGS)[: None if open_to_all else 1]
                if way := _reading(table, key, listed, ways):
                    note = f"The options are lettered in the prompt. {table.quoted([key])} gives {_READINGS[way][1]}."
                    inputs = [fields["options"]] if _stem_of(table.rows[0], fields) else []
                    return Found(way, {"reference": key} | fields, note, inputs, "{}\n\n{options}", _GRADING)
            if sure and _LIST_NAME.fullmatch(fields.get("options", "")):
                raise InputError(
                    f"{table.path.name} has options in {table.quoted(fields.values())}, but no column names one "
                    "by its letter, number or text. Name that column with --reference COLUMN, or pass --layout table."
                )
        return None

    @property
    def adds(self) -> Collection[str]:
        return ["options"]

    def ask(self, row: Row) -> Cells:
        options = _options(row, self._fields)
        if not 2 <= len(options) <= len(LETTERS) or not all(text for _, text in options):
            raise LeftOutError(f"there are not 2 to {len(LETTERS)} options, each with a text")
        lettered = "\n".join(f"{letter}. {text}" for letter, (_, text) in zip(LETTERS, options, strict=False))
        stem = {self._fields["options"]: text} if (text := _stem_of(row, self._fields)) else {}
        return stem | {"options": lettered, "choices": list(LETTERS[: len(options)])}

    def answer(self, row: Row) -> Cells:
        answer, (read, meaning) = as_whole(row.values.get(self.reference)), _READINGS[self.settings.layout or ""]
        if (place := read(answer, _options(row, self._fields))) is not None:
            return {self.reference: LETTERS[place]}
        if answer in _NO_ANSWER:
            raise LeftOutError("there is no reference")
        raise InputError(f'{row.where}: the answer "{answer[:40]}" names no option. Write {meaning}, as in other rows.')

    @property
    def _fields(self) -> dict[str, str]:
        return {field: key for field, key in self.keys.items() if field.startswith("option")} or {"options": "options"}


def _candidates(table: Table) -> Iterator[tuple[dict[str, str], bool]]:
    """The fields of each possible set of options, and whether names say that they are options."""
    sample = table.sample()
    for key in sorted(table.columns, key=lambda key: not _LIST_NAME.fullmatch(key)):
        named, cells = bool(_LIST_NAME.fullmatch(key)), sample.values(key)
        shaped = named or most(cells, lambda cell: isinstance(as_literal(cell), list | dict))
        # The same choices in every row are labels.
        labels = key == "choices" and len(set(map(as_label, cells))) == 1 and _has_labels(table, _in_cell(cells[0]))
        if shaped and not labels and most(cells, lambda cell: 2 <= len(_in_cell(cell)) <= len(LETTERS)):
            yield {"options": key}, named
    series: defaultdict[tuple[str, bool], dict[str, str]] = defaultdict(dict)
    for key in table.columns:
        if (name := _STEM.fullmatch(key)) and not is_unnamed(key):
            series[name["stem"], name["place"].isdigit()][name["place"]] = key
    for (stem, _), keys in series.items():
        for places in (LETTERS.lower(), range(len(LETTERS)), range(1, len(LETTERS) + 1)):
            run = [keys[place] for place in takewhile(keys.__contains__, map(str, places))]
            if len(run) > 1 and set(content_columns(table)) - {*run, *named_references(table)}:
                yield _lettered(run), bool(_OPTION_STEM.fullmatch(stem))
                break
    if len(unnamed := [key for key in content_columns(table) if is_unnamed(key)]) > 3:
        yield _lettered(unnamed[1:-1]), False


def _reaches_each(table: Table, key: str, listed: Sequence[Listed]) -> bool:
    """Lists of one length, and an answer for each place in them. Any list would fit a label of 0 or 1."""
    lengths = {len(options) for options in listed}
    return len(lengths) == 1 and 2 < lengths.pop() <= len(set(map(as_whole, table.values(key))))


def _has_labels(table: Table, options: Listed) -> bool:
    named = (table.values(key) for key in named_references(table))
    return any(most(cells, lambda cell: _by_text(as_whole(cell), options) is not None) for cells in named)


def _lettered(keys: Sequence[str]) -> dict[str, str]:
    return {f"option_{letter.lower()}": key for letter, key in zip(LETTERS, keys, strict=False)}


def _reading(table: Table, key: str, listed: Sequence[Listed], ways: Sequence[str]) -> str | None:
    """The way in which the column names an option most often, if it nearly always does."""
    answers = zip(map(as_whole, table.values(key)), listed, strict=True)
    rows = [(answer, options) for answer, options in answers if answer not in _NO_ANSWER]
    places = {way: [_READINGS[way][0](*row) for row in rows] for way in ways}
    misses = min(found.count(None) for found in places.values())
    if misses >= 0.1 * len(rows):
        return None
    best, *others = (way for way in ways if places[way].count(None) == misses)
    labelled = best == "options-by-letter" and all(label for _, options in rows for label, _ in options)
    if not labelled and (rivals := [way for way in others if places[way] != places[best]]):
        raise InputError(
            f"Cannot tell whether {table.quoted([key])} of {table.path.name} gives {_READINGS[best][1]} or "
            f"{_READINGS[rivals[0]][1]}: both fit its rows. Pass --layout {best} or --layout {rivals[0]}."
        )
    return best


def _options(row: Row, fields: Mapping[str, str]) -> Listed:
    if "options" in fields:
        return _in_cell(row.values.get(fields["options"]))
    texts = [_one_line(row.values.get(fields[field])) for field in sorted(fields)]
    while texts and not texts[-1]:
        texts.pop()
    return _unprefixed(texts)


def _in_cell(cell: object) -> Listed:
    match value := as_literal(cell):
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return list(zip(map(as_whole, labels), map(_one_line, texts), strict=True))
        case {"choices": list(options)}:
            return _in_cell(options)
        case dict() if all(len(label) <= 2 for label in value):
            return [(label, _one_line(text)) for label, text in sorted(value.items()) if not is_empty(text)]
        case list() if all(isinstance(item, dict) and "text" in item for item in value):
            return [(as_whole(item.get("label")), _one_line(item["text"])) for item in value]
        case list() | str() if not any(isinstance(item, list | dict) for item in as_list(value)):
            return _unprefixed([_one_line(item) for item in as_list(value)])
    return []


def _unprefixed(texts: Sequence[str]) -> Listed:
    """Options that begin with A), B) and so on are not lettered twice."""
    prefixes = [_PREFIX.match(text) for text in texts]
    if "".join(prefix[1].upper() if prefix else "?" for prefix in prefixes) != LETTERS[: len(texts)]:
        return [("", text) for text in texts]
    return [(prefix[1], text[prefix.end() :]) for prefix, text in zip(prefixes, texts, strict=True) if prefix]


def _stem_of(row: Row, fields: Mapping[str, str]) -> str:
    """The question, where one cell holds it with its options."""
    cell = as_literal(row.values.get(fields.get("options", "")))
    return as_label(cell.get("stem")) if isinstance(cell, dict) else ""


def _one_line(cell: object) -> str:
    return " ".join(as_label(cell).split())
