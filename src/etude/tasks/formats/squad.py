"""Questions about documents: SQuAD files and BEIR folders, which also load as a corpus for `search`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.files.rows import Row, column
from etude.files.tables import read_rows
from etude.tasks.formats.layout import Published, text_in
from etude.tasks.guess_grading import guess_max_tokens
from etude.tasks.table import Source, Table, as_json, as_label

_UNANSWERABLE = "unanswerable"
_TEMPLATE = "Passage: {context}\n\nQuestion: {question}\n\nReply with only the words of the passage that answer it."
_IF_NONE = f' If the passage has no answer, reply "{_UNANSWERABLE}".'
_MAX_TOKENS = 128


def read_squad(source: Source) -> Published | None:
    """Versions 1.1 and 2.0, and sets in their layout such as XQuAD: nested as published, or one question a row."""
    if _is_article(source.table.rows[0]):
        questions = [question for article in source.table.rows for question in _questions(article)]
    elif source.has("title", "context", "question", "answers") and _is_question(source.table.rows[0]):
        questions = list(source.table.rows)
    else:
        return None
    if not questions:
        raise InputError(f"{source.path.name} has no questions. Add some, or name another file.")
    answers = [_answers(question) for question in questions]
    table = Table.of(source.path, map(_task, questions, answers))
    notes = [f'SQuAD\'s layout: {len(questions):,} questions, grouped by article and graded with match = "text".']
    if unanswerable := answers.count([]):
        notes.append(f'{unanswerable:,} have no answer. Their reference is "{_UNANSWERABLE}", as the prompt says.')
    return Published(
        table,
        fields={"reference": "answers", "group": "title"},
        template=_TEMPLATE + (_IF_NONE if unanswerable else ""),
        notes=tuple(notes),
        max_tokens=guess_max_tokens(table.values("answers")),
        options={"match": "text"},
    )


def read_squad_for_search(source: Source) -> Published | None:
    """The question alone, with its paragraph as the gold source. Questions without an answer are left out."""
    if not (squad := read_squad(source)):
        return None
    from etude.corpus.readers.rows import sources_by_text

    sources = sources_by_text(source.table.rows)
    rows = [
        Row({**row.values, "sources": sources[" ".join(row.values["context"].split())]}, row.where)
        for row in squad.table.rows
        if row.values["answers"] != [_UNANSWERABLE]
    ]
    if not rows:
        raise InputError(f"no question of {source.path.name} has an answer. Name another file.")
    note = f"SQuAD's layout: {len(rows):,} questions with an answer, grouped by article."
    table = Table.of(source.path, rows)
    return replace(squad, table=table, template="{question}", notes=(note,), max_tokens=_MAX_TOKENS, env="search")


def read_beir(source: Source) -> Published | None:
    """Each query that has a relevant document. Queries that share one share a group."""
    queries = next(iter(sorted(source.path.glob("queries.jsonl*"))), None)
    judgments = sorted(source.path.glob("qrels/*.tsv"))
    if not queries or not judgments:
        return None
    relevant = _relevant(judgments)
    groups = _groups(relevant)
    rows = [
        Row(
            {"id": query, "question": column(row, "text"), "sources": relevant[query], "group": groups[query]},
            row.where,
        )
        for row in read_rows(queries)
        if (query := as_label(column(row, "_id"))) in relevant
    ]
    if not rows:
        raise InputError(f"no query of {queries} has a relevant document in {judgments[0].parent}. Check their ids.")
    note = f"BEIR's layout: {len(rows):,} queries with relevant documents and no answers, so the citations are graded."
    return Published(Table.of(queries, rows), {}, "{question}", (note,), _MAX_TOKENS, "search", {"match": "sources"})


def _is_article(row: Row) -> bool:
    match row.values.get("paragraphs"):
        case [{"qas": _}, *_]:
            return True
    return False


def _is_question(row: Row) -> bool:
    answers = as_json(row.values.get("answers"))
    return isinstance(answers, dict) and "text" in answers


def _questions(article: Row) -> Iterator[Row]:
    from etude.corpus.readers.rows import article_name

    paragraphs = _objects(article.values.get("paragraphs"), f"{article.where}: paragraphs")
    title = article_name(article.values.get("title"), [one.get("context") for one in paragraphs])
    for number, paragraph in enumerate(paragraphs, 1):
        where = f"{article.where}, paragraph {number}"
        for index, question in enumerate(_objects(paragraph.get("qas"), f"{where}: qas"), 1):
            yield Row(question | {"title": title, "context": paragraph.get("context")}, f"{where}, question {index}")


def _answers(question: Row) -> list[str]:
    """Each gold answer once. Version 2.0's `plausible_answers` are wrong ones."""
    if question.values.get("is_impossible") is True:
        return []
    match as_json(question.values.get("answers")):
        case {"text": list(texts)}:
            pass
        case answers:
            texts = [answer.get("text") for answer in _objects(answers, f"{question.where}: answers")]
    if not all(labels := [as_label(text) for text in texts]):
        raise InputError(f"{question.where}: an answer has no text. Fill it in, or remove it.")
    return list(dict.fromkeys(labels))


def _task(question: Row, answers: list[str]) -> Row:
    """Leaves out what would give the answer away in a template, such as `is_impossible`."""
    kept = {key: question.values[key] for key in ("id", "title", "split") if key in question.values}
    texts = {key: text_in(question, key).strip() for key in ("context", "question")}
    return Row(kept | texts | {"answers": answers or [_UNANSWERABLE]}, question.where)


def _objects(value: object, place: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{place} must be a list of objects, as in SQuAD. Mend it, or download the file again.")
    return value


def _relevant(judgments: Sequence[Path]) -> dict[str, list[str]]:
    relevant: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for row in (row for path in judgments for row in read_rows(path)):
        if _score(row) > 0:
            relevant[as_label(column(row, "query-id"))][as_label(column(row, "corpus-id"))] = None
    return {query: list(documents) for query, documents in relevant.items()}


def _score(row: Row) -> float:
    with suppress(ValueError):
        if math.isfinite(score := float(column(row, "score"))):
            return score
    raise InputError(f"{row.where}: the score is no number. Write 1 or more for relevant, and else 0.")


def _groups(relevant: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each query, the first of the documents that shared queries link to its own."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(document for documents in relevant.values() for document in documents)
    for first, *others in relevant.values():
        for other in others:
            linked.merge(first, other)
    names = {linked[name := min(subset)]: name for subset in linked.subsets()}
    return {query: names[linked[documents[0]]] for query, documents in relevant.items()}
