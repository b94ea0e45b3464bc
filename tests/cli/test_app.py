import os
import subprocess
import sys
from collections import Counter

import pytest

from etude import InputError, Project
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, served, write_project

TOML = '[model]\nname = "m"\n\n[tasks]\npath = "tasks.jsonl"\n\n[collect]\nk = 3\n'


def test_help_imports_no_heavy_library():
    script = "import sys, etude.cli.app; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "transformers", "numpy", "scipy", "openai", "fastapi", "pyarrow", "tantivy"} & set(loaded)


@pytest.mark.slow
def test_a_decision_model_on_a_server_needs_no_torch():
    script = "import sys, etude.decide.decider; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_sql_template_has_enough_tables_in_each_split(tmp_path):
    etude(tmp_path, "init", "--template", "sql")
    with Project(tmp_path) as project:
        tasks = project.tasks()
    assert Counter(task.split for task in tasks) == {"train": 108, "dev": 108, "test": 108}
    assert Counter(split for _, split in {(task.group, task.split) for task in tasks}) == {
        "train": 18,
        "dev": 18,
        "test": 18,
    }


def test_init_from_a_spreadsheet_previews_a_prompt_and_overwrites_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("\ufeffQuestion;Answer\r\nGröße von 2+2?;4\r\n3+3?;6\r\n", encoding="utf-8")
    assert "Größe von 2+2?" in invoke(tmp_path, "init", "--from", tmp_path / "t.csv").stdout
    written = (tmp_path / "etude.toml").read_text()
    assert "will not overwrite" in etude(tmp_path, "init", "--template", "sql", status=2)["error"]
    assert (tmp_path / "etude.toml").read_text() == written


def test_grade_keeps_the_files_order(tmp_path):
    write_project(tmp_path, questions(2))
    (tmp_path / "replies.csv").write_text("task_id,reply\ntrain-1,no\ntrain-0, YES \ntrain-1,\n")
    results = etude(tmp_path, "grade", tmp_path / "replies.csv")["results"]
    assert [(one["task_id"], one["outcome"]) for one in results] == [
        ("train-1", "fail"),
        ("train-0", "pass"),
        ("train-1", "fail"),
    ]
    (tmp_path / "replies.csv").write_text("task_id,reply\nnone,no\n")
    assert "line 2" in etude(tmp_path, "grade", tmp_path / "replies.csv", status=2)["error"]


@pytest.mark.parametrize("text", ["\ufeff" + TOML.replace("\n", "\r\n"), TOML.replace("[collect]\nk", "[Collect]\nK")])
def test_settings_as_people_save_them(tmp_path, text):
    (tmp_path / "etude.toml").write_bytes(text.encode())
    assert Project(tmp_path)._context.config.collect.k == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML + "temprature = 1", r"Did you mean temperature under \[collect\]"),
        (TOML + "[trian]", r"Did you mean \[train\]"),
        (TOML.replace("3", "0"), "collect.k"),
        (TOML + "K = 4", "set twice"),
        (TOML + "k 4", "line 9"),
        ("", "model: Field required"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "etude.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Project(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [("collect", "--split", "valid"), ("collect", "-k", 0), ("eval", "nobody"), ("runs", "show", "x"), ("improve",)],
)
def test_bad_usage_exits_with_2_and_one_json_document(tmp_path, tiny_folder, arguments):
    write_project(tmp_path, questions(2), model={"name": str(tiny_folder)})
    assert list(etude(tmp_path, *arguments, status=2)) == ["error"]


@pytest.mark.slow
def test_a_models_text_reaches_no_terminal_as_escapes_and_survives_an_ascii_locale(tmp_path):
    with ChatServer(lambda body: "\x1b[2Jgröße") as server:
        write_project(tmp_path, questions(1), model=served(server), collect={"k": 1})
        run = etude(tmp_path, "collect")["run"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "etude", "-C", tmp_path, "runs", "show", run]
    assert b"?[2Jgr" in subprocess.run(command, capture_output=True, env=ascii_only, check=True).stdout
    assert etude(tmp_path, "runs", "show", run)["attempts"][0]["transcript"]["turns"][0]["text"] == "\x1b[2Jgröße"
