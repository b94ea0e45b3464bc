import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from etude import Project
from etude.data.repairs import view_repair
from etude.evaluate.stats import stats as run_stats
from tests.projects import etude, read_jsonl, write_project

TABLES = {
    "collect_runs": "run_id, model, endpoint, started_at",
    "collect_attempts": "attempt_id, run_id, task_id, sample_index, attempt_index, prompt_messages_json, reply, "
    "actions_json, passed, error_detail, guard_violation, input_tokens, output_tokens, env_failure, "
    "judge_rank, judge_notes",
    "dpo_pairs": "pair_id, chosen_attempt_id, rejected_attempt_id, chosen_source, status, judge_notes",
    "sft_queue": "item_id, run_id, task_id, prompt_messages_json, solution_text, source, status",
}
PROMPT = json.dumps([{"role": "user", "content": "Write a function that adds two numbers."}])


def database(path, prompt=PROMPT):
    """In WAL mode: a pass, a broken guard, their approved pair, and a queued task with a solution."""
    rows = {
        "collect_runs": [("r", "m", "http://127.0.0.1:1/v1", "2026")],
        "collect_attempts": [
            (1, "r", "add", 0, 0, PROMPT, "good", "[]", 1, None, None, 5, 1, 0, None, None),
            (2, "r", "add", 1, 0, prompt, "bad", "[]", 0, None, "tests", 5, 1, 0, None, None),
        ],
        "dpo_pairs": [(1, 1, 2, "local", "approved", "clear")],
        "sft_queue": [(1, "r", "sort", PROMPT, "sorted(xs)", "human", "solved")],
    }
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        for table, columns in TABLES.items():
            connection.execute(f"CREATE TABLE {table} ({columns})")
            connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[table][0]))})", rows[table])
    return path


@pytest.mark.slow
def test_the_public_sample(tmp_path, public_data):
    (tmp_path / "theirs").mkdir()
    source = tmp_path / "theirs" / "activity.db"
    shutil.copy(public_data / "blitz" / "activity.db", source)
    before = source.read_bytes()
    first, second = (etude(tmp_path, "import", "blitz", source) for _ in range(2))
    assert first["added"] == {"attempts": 10, "pairs": 4, "queued": 1}
    assert (second["attempts"], set(second["added"].values())) == (10, {0})
    assert (list(source.parent.iterdir()), source.read_bytes()) == ([source], before)

    pairs = [(pair["task_id"], pair["kind"], pair["status"]) for pair in etude(tmp_path, "pairs", "list")["pairs"]]
    assert pairs == [
        ("add", "verdict", "approved"),
        ("add", "verdict", "rejected"),
        ("add", "ranked", "pending"),
        ("neg", "verdict", "pending"),
    ]
    again = etude(tmp_path, "pairs", "extract")  # the same four: ranks pair, and the flagged failure does not
    assert (again["created"], again["existing"]) == (0, 4)
    assert etude(tmp_path, "pairs", "export", tmp_path / "out.jsonl")["rows"] == 3
    assert read_jsonl(tmp_path / "out.jsonl")[-1]["prompt"][1]["content"].endswith("größe")
    assert [(item["task_id"], item["status"]) for item in etude(tmp_path, "repair", "list")["repairs"]] == [
        ("sort", "open")
    ]


def test_guards_notes_and_solutions_are_kept_and_a_review_made_here_stands(tmp_path, store):
    source = database(tmp_path / "activity.db")
    etude(tmp_path, "import", "blitz", source)
    with Project(tmp_path, quiet=True) as project:
        etude(tmp_path, "pairs", "reject", next(project.pairs()).id)
        etude(tmp_path, "import", "blitz", source)
        [pair] = project.pairs()
    [stats], view = run_stats(store, None), view_repair(store, "sort")
    assert (pair.status, pair.notes, stats.guards, stats.prompt_tokens) == ("rejected", "clear", {"tests": 1}, 10)
    assert (view.item.status, view.item.imported) == ("unverified", {"status": "solved", "source": "human"})
    assert (view.solution.transcript.reply, stats.attempts) == ("sorted(xs)", 3)


def test_a_pair_on_a_dev_prompt_is_not_exported(tmp_path):
    write_project(tmp_path, [{"prompt": "Write a function that adds two numbers.", "reference": "x", "split": "dev"}])
    etude(tmp_path, "import", "blitz", database(tmp_path / "activity.db"))
    assert etude(tmp_path, "pairs", "export", tmp_path / "out.jsonl")["rows"] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.write_text("some text " * 100), "not a database"),
        (lambda path: path.touch(), "no table collect_attempts"),
        (lambda path: database(path, prompt="[{"), "attempt 2"),
    ],
)
def test_a_bad_file_imports_nothing(tmp_path, make, message):
    make(tmp_path / "activity.db")
    assert message in etude(tmp_path, "import", "blitz", tmp_path / "activity.db", status=2)["error"]
    assert etude(tmp_path, "runs", "list") == {"runs": []}
