"""Which columns of an unfamiliar table ask, and which one answers."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from etude.core.errors import InputError
from etude.envs.answer.words import fold
from etude.tasks.giveaways import giveaway, holds_answer, names_label, renames
from etude.tasks.guess_grading import is_label_set, is_number, is_sql
from etude.tasks.prompts import as_turns
from etude.tasks.table import Table, as_label, as_literal, as_whole, is_empty, most

_CLASSES = {"label_text", "label_name", "label", "labels", "category", "class", "intent", "sentiment"}
REFERENCE_NAMES = (
    {"reference"},
    {"label_text", "label_name"},
    {"answer", "answers", "final_answer", "correct_answer", "expected", "expected_output", "expected_answer"}
    | {"answerkey", "answer_key", "label", "labels", "target", "targets", "gold", "ground_truth", "correct", "ideal"}
    | {"ref", "refs", "references", "human_reference"},
    {"output", "completion", "response", "reply", "solution", "summary", "translation", "result"}
    | {"category", "class", "intent", "sentiment"},
)
"""Surest first."""
_QUESTION_NAMES = {"prompt", "question", "instruction", "input", "inputs", "query", "problem", "request"}
_PASSAGE_NAMES = {"context", "passage", "document", "article", "premise", "paragraph", "story", "scenario", "ctx"}
_INPUT_NAMES = (
    _QUESTION_NAMES
    | _PASSAGE_NAMES
    | {"text", "sentence", "utterance", "hypothesis", "sentence1", "sentence2", "question1", "question2", "text_a"}
    | {"text_b", "title", "subject", "body", "message", "content", "description", "review", "comment", "ticket"}
)
_DATABASE_NAMES = {"database", "database_path", "db", "db_path", "db_file"}
_SYSTEM_NAMES = ("system", "system_prompt", "system_message")

_QUESTIONS = {"prompt", "messages", "question", "instruction", "text"}
_CREATE_TABLE = re.compile(r"\bcreate\s+table\s+[^(]{1,100}\(", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"(.*_)?(id|idx|index|uuid)|_*index_level_\d+_*|unnamed:_\d+|group|split|choices")
_INDEX_OF_ANSWER = re.compile(r"(answer|label|correct|gold)_(id|idx|index)")
_HISTORY = re.compile(r"history|previous|earlier|prior")
_GUESSED = re.compile(r"pred|model|guess|auto")
_RATER = re.compile(r"rater|annotator|reviewer|coder|judge|label")
_PASSAGE_WORDS = 25


def guess_reference(table: Table, inputs: Collection[str]) -> str | None:
    """The key of the reference column, or None where no column could be it."""
    others = table.without(inputs)
    keys = content_columns(others)
    queries = [key for key in keys if is_sql(table.sample().values(key))]
    if len(queries) == 1 and "reference" not in keys:
        return queries[0]
    if not (key := named_reference(others)):
        taken = {*guess_databases(table).values(), guess_history(table)}
        unnamed = [key for key in keys if _name(key) not in _INPUT_NAMES and key not in taken]
        if not unnamed or (len(keys) == 1 and not inputs):
            return None
        key = _one_reference(table, _like_answers(table, unnamed) or unnamed)
        _check_header(table, key)
    return _one_reference(table, [key, *_second_opinions(others, key)])


def named_reference(table: Table, *, replies_only: bool = False) -> str | None:
    """By its name alone. With `replies_only`, names such as `category` do not count."""
    keys = content_columns(table.without(_CLASSES if replies_only else ()))
    named = [[key for key in keys if _name(key) in names] for names in REFERENCE_NAMES]
    ending = [] if replies_only else [key for key in keys if re.fullmatch(r".+_(label|answer)", _name(key))]
    likely = next(filter(None, [*named, [key for key in ending if not _GUESSED.search(key)]]), None)
    return _one_reference(table, likely) if likely else None


def named_references(table: Table) -> list[str]:
    """All whose names could be a reference's, surest first."""
    named = [key for names in REFERENCE_NAMES for key in table.columns if _name(key) in names]
    return named + [key for key in table.columns if _INDEX_OF_ANSWER.fullmatch(_name(key))]


def named_inputs(table: Table) -> list[str]:
    return [key for key in content_columns(table) if _name(key) in _INPUT_NAMES]


def guess_inputs(table: Table, reference: str) -> list[str]:
    """The keys of the columns that the model should see, in the file's order."""
    keys = [key for key in content_columns(table) if key != reference]
    free = [key for key in keys if key not in guess_databases(table).values()]
    if named := [key for key in keys if _name(key) in _INPUT_NAMES and not why_hidden(table, key, keys, reference)]:
        _check_passages(table, named, reference)
        named += _missing_part(table, named, [key for key in free if _name(key) not in _INPUT_NAMES], reference)
    else:
        # An unknown column may explain the answer, so several are never put together unasked.
        reasons = {key: why_hidden(table, key, keys, reference) for key in free}
        if free and not (others := [key for key in free if not reasons[key]]):
            raise InputError(
                f"{table.quoted(free[:1])} of {table.path.name} cannot be the prompt: {reasons[free[0]]}. "
                "Add a column that only asks, or insist with --prompt COLUMN."
            )
        others = others if free else []
        named = [_only([key for key in others if _words(table, key) >= 3] or others, table, "prompt")]
    named += [key for key in "abcdefgh" if key in keys] if {"a", "b", "c"} <= {*keys} else []
    return [key for key in keys if key in named]


def why_hidden(table: Table, key: str, keys: Sequence[str], reference: str) -> str | None:
    """How the column gives the answer away, if it does, beside the other `keys` that could ask."""
    others = [other for other in keys if other != key]
    if reason := giveaway(table, key, others, reference):
        return reason
    asks = _name(key) in _QUESTION_NAMES | _PASSAGE_NAMES
    if asks or not is_label_set(table.values(reference)):
        return None
    if any(_words(table, other) >= 3 and not renames(table, other, reference) for other in others):
        if renames(table, key, reference):
            return "it has one value for each label"
        if names_label(table, key, reference) and any(_name(other) in _INPUT_NAMES for other in others):
            return "it names each row's label"
    return None


def guess_history(table: Table) -> str | None:
    """A column of turns that come before the question in another."""
    sample = table.sample()
    for key in table.columns:
        cells = [cell for cell in map(as_literal, sample.values(key)) if cell != []]
        if most(cells, lambda cell: isinstance(cell, list) and as_turns(cell, bare=True)):
            asking = [other for other in named_inputs(sample) if other != key]
            if asking and (_HISTORY.search(key) or _precedes(sample, key, asking)):
                return key
    return None


def guess_databases(table: Table) -> dict[str, str]:
    """From the `sql` environment's fields, `schema` and `database`, to the keys of the columns that hold them."""
    first = {key: table.rows[0].values.get(key) for key in table.columns}
    scripts = [key for key in first if _name(key) not in _QUESTIONS and _CREATE_TABLE.search(as_label(first[key]))]
    found = {
        "schema": ["schema"] if "schema" in table.columns else scripts,
        "database": [key for key in table.columns if _name(key) in _DATABASE_NAMES],
    }
    return {field: keys[0] for field, keys in found.items() if keys}


def guess_system(table: Table) -> str | None:
    return next((key for key in table.columns if _name(key) in _SYSTEM_NAMES and _is_filled(table, key)), None)


def content_columns(table: Table) -> list[str]:
    keys = [key for key in table.columns if not _BOOKKEEPING.fullmatch(_name(key)) and _name(key) not in _SYSTEM_NAMES]
    if not all(map(is_unnamed, keys)):
        keys = [key for key in keys if not is_unnamed(key)]  # such as pandas' index
    elif len(keys) > 2 and _is_numbering(table, keys[0]):
        keys = keys[1:]
    return [key for key in keys if _is_filled(table, key)]


def is_unnamed(key: str) -> bool:
    return bool(re.fullmatch(r"column \d+", key))


def _is_filled(table: Table, key: str) -> bool:
    return not all(is_empty(row.values.get(key)) for row in table.rows)


def _is_numbering(table: Table, key: str) -> bool:
    cells = [as_label(cell) for cell in table.values(key)]
    return key == "column 1" and len(set(cells)) == len(cells) and all(re.fullmatch(r"\S*\d", cell) for cell in cells)


def _precedes(table: Table, key: str, asking: Sequence[str]) -> bool:
    """Whether the turns end with a reply and lack the question, which then has its answer elsewhere."""

    def is_before(row_values: dict[str, object]) -> bool:
        cell = as_literal(row_values.get(key))
        paired = isinstance(cell, list) and all(isinstance(item, list) for item in cell)
        turns = as_turns(cell, bare=paired) or [{"role": "assistant" if cell == [] else ""}]
        said = [as_label(turn.get("content")) for turn in turns]
        return turns[-1]["role"] == "assistant" and not any(as_label(row_values.get(one)) in said for one in questions)

    questions = [other for other in asking if _name(other) in _QUESTION_NAMES]
    answers = [other for other in named_references(table) if other != key]
    return bool(questions and answers) and most((dict(row.values) for row in table.rows), is_before)


def _check_passages(table: Table, named: Sequence[str], reference: str) -> None:
    """A short text with the answer in it may be what the question is about, or its explanation."""
    for key in named if len(named) > 1 else ():
        unsure = _name(key) not in _QUESTION_NAMES | _PASSAGE_NAMES | {"text", "body", "content", "sentence"}
        if unsure and _words(table, key) < _PASSAGE_WORDS and holds_answer(table, key, reference):
            raise InputError(
                f"{table.quoted([key])} of {table.path.name} nearly always contains the answer, and Etude cannot tell "
                "whether it is a passage or gives the answer away. Name the columns that the model sees with "
                "--prompt COLUMN, once for each."
            )


def _missing_part(table: Table, named: Sequence[str], unknown: Sequence[str], reference: str) -> list[str]:
    """An unknown column, where the known ones cannot be answered alone: they hardly vary, or lack a sum's numbers."""
    asked = [" ".join(as_label(row.values.get(key)) for key in named) for row in table.rows]
    answers = table.values(reference)
    distinct = len(set(asked))
    if distinct <= len(asked) / 5 and len(set(zip(asked, map(as_label, answers), strict=True))) > distinct:
        likely = list(unknown)
    elif most(answers, is_number) and not is_label_set(answers) and not most(asked, _has_digits, 0.5):
        likely = [key for key in unknown if most(table.values(key), _has_digits)]
    else:
        return []
    likely = [key for key in likely if not why_hidden(table, key, named, reference) and _has_words(table, key)]
    return [_only(likely, table, "rest of the prompt")] if likely else []


def _has_digits(cell: object) -> bool:
    return any(map(str.isdigit, as_label(cell)))


def _has_words(table: Table, key: str) -> bool:
    """Not labels, and no formula."""
    return not is_label_set(table.values(key)) and most(
        table.values(key), lambda cell: re.search(r"[^\W\d]{2}", as_label(cell))
    )


def _like_answers(table: Table, keys: Sequence[str]) -> list[str]:
    """Columns of repeated labels, or else those that are far shorter than the longest."""
    longest = max(_words(table, key) for key in table.columns)
    labels = [key for key in keys if is_label_set(table.values(key))]
    likely = labels or [key for key in keys if _words(table, key) * 2 <= longest]
    # With no header, a question comes before its answer.
    return likely or (list(keys[1:]) if len(keys) == 2 and all(map(is_unnamed, keys)) else [])


def _second_opinions(table: Table, key: str) -> list[str]:
    """Other columns of the same labels, unless a name says which are the true ones."""
    if re.search(r"reference|gold|truth|true|final|expected|correct", key) or not is_label_set(table.values(key)):
        return []
    labels = _labels(table, key)
    # Any two columns may share 0 and 1, or yes and no.
    common = all(label.lstrip("-").isdigit() or label in ("true", "false", "yes", "no") for label in labels)
    return [
        other
        for other in content_columns(table)
        if other != key and _name(other) not in _INPUT_NAMES and not _GUESSED.search(other)
        if (not common or _RATER.search(other)) and 2 * len(labels & (own := _labels(table, other))) > len(labels | own)
    ]


def _labels(table: Table, key: str) -> set[str]:
    return {fold(as_whole(cell)) for cell in table.values(key)} - {""}


def _one_reference(table: Table, keys: Sequence[str]) -> str:
    """Of columns that say the same, the one in words."""
    if len(keys) > 1 and all(_differences(table, keys[0], key) == 0 for key in keys):
        return keys[0]
    worded = [key for key in keys if not most(table.values(key), is_number)]
    if len(worded) == 1 and all(renames(table, key, worded[0]) for key in keys):
        return worded[0]
    if len(keys) == 2 and _labels(table, keys[0]) & _labels(table, keys[1]):
        cause = f", which disagree in {_differences(table, *keys):,} of {len(table.rows):,} rows"
        return _only(keys, table, "reference", cause)
    return _only(keys, table, "reference")


def _differences(table: Table, one: str, other: str) -> int:
    cells = zip(table.values(one), table.values(other), strict=True)
    return sum(fold(as_whole(first)) != fold(as_whole(second)) for first, second in cells)


def _check_header(table: Table, key: str) -> None:
    """Without a header, the first row would be taken for one, and lost."""
    if key.isdigit() or key in (as_label(value).lower() for value in table.values(key)):
        raise InputError(
            f'{table.path.name} seems to have no header: "{table.columns[key]}" looks like a value. '
            "Add a first line that names the columns, or confirm this one with --reference COLUMN."
        )


def _words(table: Table, key: str) -> float:
    return fmean(len(as_label(value).split()) for value in table.sample().values(key))


def _name(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key)


def _only(keys: Sequence[str], table: Table, role: str, cause: str = "") -> str:
    if len(keys) == 1:
        return keys[0]
    doubt = f": it could be {' or '.join(table.columns[key] for key in keys)}{cause}" if keys else ""
    raise InputError(
        f"Cannot tell which column of {table.path.name} is the {role}{doubt}. {table.listing} "
        "Name them with --prompt COLUMN (once for each) and --reference COLUMN."
    )
