import os
import shutil
import tomllib
from pathlib import Path

import pytest

from etude.files.tables import read_rows
from etude.scaffold.starts import from_table
from etude.tasks.formats.layout import Flags
from tests.loopback import ChatServer
from tests.projects import etude, invoke
from tests.tasks.starting import save

URL = "http://127.0.0.1:1/v1"


def table(path, references):
    path.write_text("question,answer\n" + "".join(f"What is item {n}?,{one}\n" for n, one in enumerate(references)))
    return path


def settings(folder):
    return tomllib.loads((folder / "etude.toml").read_text())


def test_a_project_moves_with_its_table(tmp_path):
    (home := tmp_path / "home").mkdir()
    etude(home / "project", "init", "--from", table(home / "items.csv", ["1", "20", "300"]))
    assert settings(home / "project")["tasks"]["path"] == "../items.csv"
    assert etude(shutil.move(home, tmp_path / "elsewhere") / "project", "check")["tasks"] == 3


@pytest.mark.parametrize("template", ["answer", "search"])
def test_the_servers_keys_stand_under_the_models_name_and_it_has_room_to_think(tmp_path, template):
    (documents := tmp_path / "documents").mkdir()
    (documents / "one.txt").write_text("Nails are sold by weight.")
    source = ["--from", documents] * (template == "search")
    etude(folder := tmp_path / "project", "init", "--template", template, *source, "--model", "big", "--base-url", URL)
    assert (folder / "etude.toml").read_text().startswith(f'[model]\nname = "big"\nbase_url = "{URL}"\n')
    assert settings(folder)["collect"]["max_tokens"] >= 1024


def test_the_guess_is_checked_and_gives_way_where_it_misgrades(tmp_path):
    notes = etude(tmp_path / "words", "init", "--from", table(tmp_path / "words.csv", ["nail", "screw", "bolt"]))[
        "notes"
    ]
    assert any('match = "text" was tried' in note and "graded right" in note for note in notes)
    signs = [f"{'?' * count}!" for count in range(1, 6)]
    notes = etude(tmp_path / "signs", "init", "--from", table(tmp_path / "signs.csv", signs))["notes"]
    assert settings(tmp_path / "signs")["env"]["match"] == "exact", notes


def test_the_next_step_works_on_a_server(tmp_path):
    def start(count):
        source = table(tmp_path / f"{count}.csv", ["nail"] * count)
        return etude(tmp_path / str(count), "init", "--from", source, "--model", "big", "--base-url", server.url)[
            "next"
        ]

    with ChatServer(lambda body: "nail") as server:
        assert (start(3), start(30)) == ("eval --split all", "improve")
        assert etude(tmp_path / "3", "eval", "--split", "all")["pass_at"]["1"]["value"] == 1
        assert etude(tmp_path / "30", "improve", "--dry-run")["methods"] == ["examples"]


def test_flags_settle_what_the_rows_cannot(tmp_path):
    source = table(tmp_path / "items.csv", ["1.234", "5.678"])
    assert "--decimal" in etude(tmp_path, "init", "--from", source, status=2)["error"]
    etude(tmp_path, "init", "--from", source, "--decimal", ",", "--match", "exact", "--layout", "table")
    assert (settings(tmp_path)["tasks"]["decimal"], settings(tmp_path)["env"]) == (",", {"match": "exact"})


def test_another_file_is_read_in_the_projects_layout(tmp_path):
    rows = [{"question": f"Is {n} odd?", "options": ["no", "yes"], "answer": n % 2} for n in range(6)]
    with ChatServer(lambda body: "B") as server:
        etude(
            tmp_path, "init", "--from", save(tmp_path / "own.jsonl", rows), "--model", "big", "--base-url", server.url
        )
        odd = save(tmp_path / "odd.csv", rows[1::2])  # alone, its 1 could be the first option
        assert etude(tmp_path, "eval", "--tasks", odd)["pass_at"]["1"]["value"] == 1
        new = save(tmp_path / "new.csv", [{"question": "Is 7 odd?", "options": ["no", "yes"]}])
        assert etude(tmp_path, "predict", new, "--out", tmp_path / "out.csv")["errors"] == 0
    assert server.requests[-1]["messages"][-1]["content"] == "Is 7 odd?\n\nA. no\nB. yes"


@pytest.mark.slow
@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="needs the public data")
@pytest.mark.parametrize(
    ("name", "match"), [("snips/tasks.jsonl", "json"), ("svamp/SVAMP.json", "number"), ("gsm8k/test.jsonl", "number")]
)
def test_rows_from_all_over_public_data_pass_the_check(tmp_path, name, match):
    rows = [row.values for row in read_rows(Path(os.environ["ETUDE_DATA"], name))]
    etude(tmp_path, "init", "--from", save(tmp_path / "some.jsonl", rows[:: len(rows) // 100][:100]))
    assert settings(tmp_path)["env"] == {"match": match}
    assert etude(tmp_path, "check", "--repeats", 1)["references_passed"] == 100


def test_a_task_that_cannot_be_graded_makes_check_the_next_step(tmp_path):
    source = table(tmp_path / "items.csv", ["1", "20", "many"])
    started = etude(tmp_path, "init", "--from", source, "--match", "number")
    assert (started["next"], "holds no number" in started["notes"][-1]) == ("check", True)


def test_guessing_reads_the_table_once(tmp_path, monkeypatch):
    source, reads = table(tmp_path / "items.csv", ["nail", "screw", "bolt"]), []
    monkeypatch.setattr("etude.tasks.table.read_rows", lambda path, note: reads.append(path) or read_rows(path, note))
    assert from_table(tmp_path, source, Flags()).next == "improve"
    assert reads == [source]


def test_a_row_that_is_added_later_and_left_out_is_named(tmp_path):
    path = table(tmp_path / "items.csv", ["1", "20", "300", "", "4", "50"])
    etude(tmp_path, "init", "--from", path)
    path.write_text(path.read_text() + "What is item 9?,\n")
    assert "Left out 2 of 7 rows" in invoke(tmp_path, "check").stderr
