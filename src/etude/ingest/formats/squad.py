"""SQuAD 1.1 and 2.0, and sets in their layout such as XQuAD: nested as published, or one question a row."""

from collections.abc import Iterator
from typing import Any

from etude.core.errors import InputError
from etude.core.hashing import short_id
from etude.files.rows import Row
from etude.ingest.cells import as_json, as_label
from etude.ingest.formats.published import Published, Source, text_in
from etude.ingest.guess_grading import guess_max_tokens
from etude.ingest.table import Table

UNANSWERABLE = "unanswerable"

_TEMPLATE = "Passage: {context}\n\nQuestion: {question}\n\nReply with only the words of the passage that answer it."
_IF_NONE = f' If the passage has no answer, reply "{UNANSWERABLE}".'


def read_squad(source: Source) -> Published | None:
    if source.has("paragraphs") and _is_article(source.table.rows[0]):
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
        notes.append(f'{unanswerable:,} have no answer. Their reference is "{UNANSWERABLE}", as the prompt says.')
    return Published(
        table,
        fields={"reference": "answers", "group": "title"},
        template=_TEMPLATE + (_IF_NONE if unanswerable else ""),
        notes=tuple(notes),
        max_tokens=guess_max_tokens(table.values("answers")),
        options={"match": "text"},
    )


def _is_article(row: Row) -> bool:
    match row.values.get("paragraphs"):
        case [{"qas": _}, *_]:
            return True
    return False


def _is_question(row: Row) -> bool:
    answers = as_json(row.values.get("answers"))
    return isinstance(answers, dict) and "text" in answers


def _questions(article: Row) -> Iterator[Row]:
    paragraphs = _objects(article.values.get("paragraphs"), f"{article.where}: paragraphs")
    title = as_label(article.values.get("title")) or short_id([one.get("context") for one in paragraphs])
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
    return Row(kept | texts | {"answers": answers or [UNANSWERABLE]}, question.where)


def _objects(value: object, place: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{place} must be a list of objects, as in SQuAD. Mend it, or download the file again.")
    return value
