"""The Berkeley Function Calling Leaderboard's single-turn files, whose answers lie in `possible_answer` beside them."""

from etude.core.errors import InputError
from etude.envs.call.tools import decoded
from etude.files.rows import Row, column
from etude.files.tables import read_rows
from etude.ingest.cells import as_label
from etude.ingest.formats.calls import as_published
from etude.ingest.formats.published import Published, Source
from etude.ingest.table import Table

_FOLDER = "possible_answer"
_ANSWER = "ground_truth"
_NO_CALL = "irrelevance"
"""Only this word in its id tells a row that takes no call from one whose answer is missing."""


def read_bfcl(source: Source) -> Published | None:
    if source.env not in ("", "call") or not source.has("id", "question", "function"):
        return None
    match decoded(source.table.rows[0].values.get("question")):
        case [[{"role": _}, *_], *_]:
            pass
        case _:
            return None
    beside = source.path.parent / _FOLDER / source.path.name
    listed = read_rows(beside) if beside.is_file() else ()
    answers = {as_label(column(row, "id")): column(row, _ANSWER) for row in listed}

    def task(row: Row) -> Row:
        task_id = as_label(row.values.get("id"))
        answer = answers.get(task_id, row.values.get(_ANSWER))
        if answer is None and _NO_CALL not in task_id.lower():
            raise InputError(
                f"{row.where}: {task_id} has no answer in {beside}. Put the file of answers there. "
                f'Where no call is right, add "{_ANSWER}": [] to the row.'
            )
        return Row({**row.values, "question": _only_turn(row), _ANSWER: answer or []}, row.where)

    notes = [f"BFCL's layout, with the answers in {_FOLDER}/{beside.name}."] if answers else []
    table = Table.of(source.path, map(task, source.table.rows))
    return as_published(table, {"prompt": "question", "tools": "function", "reference": _ANSWER}, notes)


def _only_turn(row: Row) -> object:
    match decoded(row.values.get("question")):
        case [list(messages)]:
            return messages
    raise InputError(
        f'{row.where}: "question" must hold one list of messages. A task of several turns needs its tools to be run, '
        "which takes an environment of your own."
    )
