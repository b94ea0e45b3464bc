"""Each environment is rebuilt from a saved snapshot after its originals are gone."""

import datetime
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from etude.core.progress import Progress
from etude.envs.repo.actions import Write, spell
from etude.project.context import ProjectContext
from etude.project.snapshot import Snapshot, SnapshotContext
from etude.rollout.grading import play
from tests.documents import indexed, write
from tests.launches import OWN
from tests.projects import write_project


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def moved(project):
    """The project's parts, from a snapshot alone."""
    home = next(folder for folder in project.parents if folder.name == "home")
    with closing(ProjectContext(project, Progress())) as context:
        snapshot, bundle = Snapshot.of(context)
        snapshot.save(saved := home.parent / "saved", bundle)
        digests, grader = [(task.digest, task.split) for task in context.tasks], context.collector.grader
    shutil.rmtree(home)
    loaded = Snapshot.load(saved)
    with closing(SnapshotContext(loaded, saved / "files", home.parent, Progress())) as copy:
        assert loaded.digest == snapshot.digest
        assert ([(task.digest, task.split) for task in copy.tasks], copy.collector.grader) == (digests, grader)
    return copy


def outcomes(context):
    return [play(context.environment, task, context.environment.solve(task))[1].outcome for task in context.tasks]


def test_databases_however_they_are_named(home):
    with closing(sqlite3.connect(write(home / "data", {"keep": ""}) / "shop.db")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    names = ["../data/shop.db", str(home / "data/shop.db"), "linked/shop.db", None]
    rows = [{"prompt": f"{n}?", "reference": "SELECT a FROM t", "database": name} for n, name in enumerate(names)]
    project = write_project(home / "project", rows, tasks={"env": "sql"}, env={"database": names[1]})
    (project / "linked").symlink_to(home / "data")
    assert outcomes(moved(project)) == ["pass"] * 4


def test_a_corpus(home):
    rows = [{"prompt": "When was the Velmar lighthouse built?", "reference": "1887", "sources": "a/index.md"}]
    project = write_project(home / "project", rows, tasks={"env": "search"}, env={"corpus": "docs"})
    indexed(project)
    assert outcomes(moved(project)) == ["pass"]


@pytest.mark.slow
def test_a_repository_with_its_hidden_files_and_links_and_without_what_git_ignores(home):
    test = (
        "import pathlib, shop\n"
        "def test_it():\n"
        "    assert shop.total == int(pathlib.Path('link').read_text())\n"
        "    assert not pathlib.Path('secret').exists() and not pathlib.Path('project').exists()\n"
    )
    files = {"shop.py": "", "test_shop.py": test, ".total": "7", ".gitignore": "secret\n", "secret": "x"}
    repository = write(home / "shop", files)
    (repository / "link").symlink_to(".total")
    subprocess.run(["git", "init", "-q", repository], check=True)
    rows = [{"prompt": "Total?", "reference": spell(Write("shop.py", "total = 7\n")), "tests": ["test_shop.py"]}]
    project = write_project(repository / "project", rows, tasks={"env": "repo"}, env={"repository": str(repository)})
    assert outcomes(moved(project)) == ["pass"]


def test_a_users_own_code_and_files_while_other_text_stays_as_it_is(home, monkeypatch):
    rows = [{"prompt": "?", "reference": "yes", "above": str(home), "word": "own.py", "odd": "\0", "n": [1, None]}]
    options = {"key": "key.txt", "bonus": datetime.date(2020, 1, 2)}
    project = write_project(home / "project", rows, tasks={"env": "own.py:Own"}, env=options)
    write(project, {"own.py": OWN, "marks.py": "mark = len", "key.txt": "yes", "unrelated.txt": ""})
    monkeypatch.chdir(project)
    copy = moved(project)
    assert (copy.environment.key.read_text(), copy.environment.bonus) == ("yes", options["bonus"])
    assert copy.tasks[0].fields == {key: rows[0][key] for key in ("above", "word", "odd", "n")}
    assert {path.name for path in copy.spec.root.iterdir()} == {"own.py", "marks.py", "key.txt"}
