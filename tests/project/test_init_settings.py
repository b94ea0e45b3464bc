import shutil
import tomllib

import pytest

from tests.projects import etude

URL = "http://127.0.0.1:1/v1"


def table(path, references):
    path.write_text("question,answer\n" + "".join(f"What is item {n}?,{one}\n" for n, one in enumerate(references)))
    return path


def settings(folder):
    return tomllib.loads((folder / "etude.toml").read_text())


def test_a_project_moves_with_its_table(tmp_path):
    (home := tmp_path / "home").mkdir()
    etude(home / "project", "init", "--from", table(home / "items.csv", ["nail", "screw", "bolt"]))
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
