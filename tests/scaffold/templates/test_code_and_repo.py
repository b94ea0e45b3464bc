import json
import signal
import subprocess
import sys

import pytest

from etude import Project
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.envs.repo.runner import Runner
from etude.files.cache import folder_digests
from etude.project.context import ProjectContext
from etude.rollout.grading import grade_turns
from etude.scaffold.init import InitOptions, init

LIBRARY = {
    "words.py": 'def shout(text):\n    """Louder."""\n    return text.upper()\n\n\ndef untested():\n    return 1\n',
    "tests/test_words.py": "import words\ndef test_shout():\n    assert words.shout('a') == 'A'\n"
    "def test_broken():\n    assert False\ndef test_other():\n    assert words\n",
    "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n",
    "tests/test_else.py": "def test_else():\n    assert True\n",
}

STOPPED_AT_THE_LAST_RUN = """
import os, sys, time
from pathlib import Path
from etude.core.interrupts import await_ready
from etude.core.progress import Progress
from etude.envs.repo.runner import Runner
from etude.scaffold.init import InitOptions, init

project, library, number = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
run = Runner.run

def stopping(runner, checkout, changes):
    if 'NotImplementedError("untested")' in changes.get("words.py", ""):
        await_ready(lambda seconds: time.sleep(seconds) or len(list(project.rglob("manifest.json"))) == 3)
        os.kill(os.getpid(), number)
        await_ready(time.sleep)
    return run(runner, checkout, changes)

Runner.run = stopping
init(project, InitOptions("repo", library), Progress())
"""


@pytest.fixture
def runs(monkeypatch):
    """The changes with which the tests were really run."""
    made, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: made.append(given[2]) or run(*given))
    return made


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library" / "tests").mkdir(parents=True)
    for name, text in LIBRARY.items():
        (tmp_path / "library" / name).write_text(text)
    return tmp_path / "library"


def test_the_code_template(tmp_path):
    assert init(tmp_path, InitOptions("code"), Progress()).tasks == 144
    context = ProjectContext(tmp_path, Progress())
    assert len({task.group for task in context.read_tasks}) == 24
    for task in context.read_tasks:
        assert len({test.rpartition("==")[2] for test in task.fields["tests"]}) > 1, "a constant would pass"
    for task in context.read_tasks[::7]:
        assert grade_turns(context.environment, task, context.environment.solve(task)).outcome == "pass"


@pytest.mark.slow
def test_repo_tasks_are_functions_that_tests_miss(library, tmp_path):
    before = folder_digests(library)
    started = init(tmp_path / "project", InitOptions("repo", library), Progress())
    assert 'raise NotImplementedError("shout")' in started.preview[0].text
    assert "upper" not in started.preview[0].text
    [row] = map(json.loads, (tmp_path / "project" / "tasks.jsonl").read_text().splitlines())
    assert (row["id"], row["group"]) == ("words.py:shout", "words.py")
    assert row["tests"] == ["tests/test_words.py::test_shout", "tests/test_words.py::test_other"]
    context = ProjectContext(tmp_path / "project", Progress())
    [task] = context.read_tasks
    assert grade_turns(context.environment, task, context.environment.solve(task)).outcome == "pass"
    assert folder_digests(library) == before


@pytest.mark.slow
def test_a_repository_that_gives_no_tasks_is_explained(library, tmp_path):
    with pytest.raises(InputError, match="--from DIR"):
        init(tmp_path / "project", InitOptions("repo"), Progress())
    with pytest.raises(InputError, match="folder of its own"):
        init(library, InitOptions("repo", library), Progress())
    (library / "conftest.py").write_text("import missing_package")
    with pytest.raises(InputError, match="No module named 'missing_package'"):
        init(tmp_path / "project", InitOptions("repo", library), Progress())
    assert not (tmp_path / "project").exists()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_init_runs_only_what_is_owed(library, runs, stop):
    project = library / "project"
    command = [sys.executable, "-c", STOPPED_AT_THE_LAST_RUN, project, library, str(stop.value)]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode == -stop
    assert not (project / "etude.toml").exists()
    started = init(project, InitOptions("repo", library, model="other"), Progress())
    assert started.tasks == 1
    assert ['NotImplementedError("untested")' in changes["words.py"] for changes in runs] == [True]
    assert init(project, InitOptions("repo", library, model="other"), Progress()) == started
    assert len(runs) == 1


@pytest.mark.slow
def test_an_edited_repository_is_run_anew(library, tmp_path, runs):
    project = tmp_path / "project"
    init(project, InitOptions("repo", library), Progress())
    (library / "tests/test_else.py").write_text("import words\ndef test_else():\n    assert words.untested()\n")
    with pytest.raises(InputError, match=r"tasks\.jsonl already exists"):
        init(project, InitOptions("repo", library), Progress())
    (project / "tasks.jsonl").unlink()
    assert init(project, InitOptions("repo", library), Progress()).tasks == 2
    assert len(runs) == 8


@pytest.mark.slow
def test_a_run_during_an_edit_is_not_kept(library, tmp_path, runs):
    class Editing(Progress):
        def bar(self, *given):
            (library / "tests/test_else.py").write_text(LIBRARY["tests/test_else.py"])
            return super().bar(*given)

    for progress in (Editing(), Progress()):
        init(tmp_path / "project", InitOptions("repo", library), progress)
    assert [bool(changes) for changes in runs] == [False, False, True, True, True, True]


def test_another_project_is_refused_before_any_run(library, tmp_path, runs):
    (tmp_path / "etude.toml").write_text('[env]\nrepository = "other"\n')
    with pytest.raises(InputError, match="already exists"):
        init(tmp_path, InitOptions("repo", library), Progress())
    assert not runs


@pytest.mark.real_model
def test_a_real_models_functions_get_verdicts(tmp_path):
    init(tmp_path, InitOptions("code"), Progress())
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text("".join(tasks.read_text().splitlines(keepends=True)[:2]))
    settings = tmp_path / "etude.toml"
    settings.write_text(settings.read_text().replace("max_tokens = 160", "max_tokens = 48"))
    with Project(tmp_path) as project:
        collection = project.collect(split="all", k=2)
    assert (collection.attempts, collection.errors) == (4, 0)
