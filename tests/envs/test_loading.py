import datetime
import os
import pickle
import shutil
from types import MappingProxyType

import pytest

from etude import InputError
from etude.envs.loading import EnvironmentSpec, validate_tasks
from etude.envs.sql.environment import SqlEnvironment

GRADER = """\
from __future__ import annotations
from dataclasses import dataclass
from etude import Environment, Verdict
import json, rules.first

@dataclass
class Mine(Environment):
    mark: str = ""

    def grade(self, task, transcript):
        from late import WORD
        return Verdict.failed(json.loads(f'"{rules.first.WORD}{WORD}{self.mark}"'))
"""
HEAD = "from etude import Environment\nclass Mine(Environment):\n"


def project(folder, word="a", **options):
    (folder / "rules").mkdir(parents=True)
    (folder / "json").mkdir()
    (folder / "env.py").write_text(GRADER)
    (folder / "rules" / "first.py").write_text("from .second import WORD")
    (folder / "rules" / "second.py").write_text(f"WORD = '{word}'")
    (folder / "late.py").write_text(f"WORD = '{word}'")
    return EnvironmentSpec("env.py:Mine", MappingProxyType(options), folder)


def test_projects_with_equal_file_names_do_not_collide(tmp_path):
    specs = project(tmp_path / "one", "a", mark="!"), project(tmp_path / "two", "b")
    environments = [pickle.loads(pickle.dumps(spec)).build() for spec in specs]
    assert [environment.grade(None, None).feedback for environment in environments] == ["aa!", "bb"]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(("file", "feedback"), [("late.py", "ab"), ("rules/second.py", "ba")])
def test_an_edit_of_equal_size_and_time_is_seen(tmp_path, file, feedback):
    spec, path = project(tmp_path), tmp_path / file
    before, stat = spec.digest(), path.stat()
    assert spec.build().grade(None, None).feedback == "aa"
    path.write_text("WORD = 'b'")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert spec.build().grade(None, None).feedback == feedback
    assert spec.digest() != before


def test_the_digest_ignores_the_place_and_other_files(tmp_path):
    before = project(tmp_path / "old").digest()
    moved = shutil.move(tmp_path / "old", tmp_path / "new")
    (moved / "notes.py").write_text("x = 1")
    assert EnvironmentSpec("env.py:Mine", {}, moved).digest() == before
    assert EnvironmentSpec("env.py:Mine", {"mark": datetime.date(2020, 1, 1)}, moved).digest() != before


def test_a_built_in_gets_the_root_and_is_hashed_by_options_and_version(tmp_path, make_task, monkeypatch):
    spec = EnvironmentSpec("sql", {"database": "a.db"}, tmp_path)
    before = spec.digest()
    assert spec.build().files(make_task()) == (tmp_path / "a.db",)
    assert EnvironmentSpec("sql", spec.options, tmp_path / "moved").digest() == before
    assert EnvironmentSpec("sql", {}, tmp_path).digest() != before
    monkeypatch.setattr(SqlEnvironment, "version", SqlEnvironment.version + 1)
    assert spec.digest() != before


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sequel", {}, "one of answer, sql"),
        ("env.py", {}, "file.py:Class"),
        ("missing.py:Mine", {}, "no file .*missing.py"),
        ("env.py:Yours", {}, "no class Yours. Name one that it has: Mine"),
        ("env.py:Mine", {"marc": 1}, "'marc'.*Mine takes mark"),
        ("sql", {"root": "x"}, "root: unknown name"),
        ("answer", {"match": "fuzzy"}, "one of text, number"),
        ("answer", {"extract": "("}, "extract: not a regular expression"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, name, options, message):
    project(tmp_path)
    with pytest.raises(InputError, match=message):
        EnvironmentSpec(name, options, tmp_path).build()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef (", "my.env.py:2: SyntaxError"),
        ("import json\njson.loads('')", "my.env.py:2: JSONDecodeError"),
        ("import broken", "broken.py:3: ZeroDivisionError"),
        ("import not_installed", "my.env.py:1: ModuleNotFoundError"),
        ("raise SystemExit(1)", "my.env.py:1: SystemExit"),
        ("class Mine: ...", "not an environment"),
        (f"{HEAD} pass", "Define grade"),
        (f"{HEAD} def grade(self): ...\n def __init__(self, size): ...", "missing a required argument: 'size'"),
        (f"{HEAD} def grade(self): ...\n def __init__(self): int('x')", "my.env.py:4: ValueError"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, source, message):
    (tmp_path / "my.env.py").write_text(source)
    (tmp_path / "broken.py").write_text("\n\n1 / 0")
    with pytest.raises(InputError, match=message):
        EnvironmentSpec("my.env.py:Mine", {}, tmp_path).build()


def test_a_bad_task_is_named(tmp_path, make_task):
    environment = EnvironmentSpec("answer", {}, tmp_path).build()
    with pytest.raises(InputError, match=r"tasks.jsonl:3: task 't1' cannot be graded: the reference is missing"):
        validate_tasks(environment, [make_task("fine"), make_task(None)])
