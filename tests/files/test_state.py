import os
import stat
import subprocess

import pytest

from etude.core.skill import Skill
from etude.corpus.corpora import Corpora
from etude.files.cache import Stage, StageCache
from etude.files.skills import Skills
from etude.files.writing import STATE, copy_folder, make_folder, write_text
from etude.store.store import Store
from tests.documents import indexed

OPENERS = {"store": lambda state: Store(state).close(), "corpora": lambda state: Corpora(state.parent).all()}
WRITERS = {
    "store": OPENERS["store"],
    "corpus": lambda state: indexed(state.parent),
    "file": lambda state: write_text(state / "cache" / "note", "text"),
    "folder": lambda state: copy_folder(state.parent / ".git" / "refs", state / "runs" / "one" / "snapshot"),
    "stage": lambda state: StageCache(state / "cache").run(Stage("one", 1, "", ""), lambda *_: None, str),
    "skill": lambda state: Skills(state / "skills").add(Skill.blank()),
}


@pytest.fixture
def state(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    before = os.umask(0o022)
    yield tmp_path / STATE
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def seen_by_git(state):
    command = ["git", "-c", "core.excludesFile=", "status", "--porcelain", "--untracked-files=all"]
    return STATE in subprocess.check_output(command, cwd=state.parent, text=True)


@pytest.mark.parametrize("writer", WRITERS)
def test_whatever_writes_first_makes_the_state_private(state, writer):
    WRITERS[writer](state)
    assert (mode(state), seen_by_git(state)) == (0o700, False)


@pytest.mark.parametrize("opener", OPENERS)
def test_a_state_that_others_can_read_is_made_private_when_opened(state, opener):
    state.mkdir()
    (state / "log.txt").write_text("a secret")
    assert (mode(state), seen_by_git(state)) == (0o755, True)
    OPENERS[opener](state)
    assert (mode(state), seen_by_git(state)) == (0o700, False)


def test_the_users_own_folders_and_rules_stay_as_they_are(state):
    exports = make_folder(state.parent / "exports")
    assert (mode(exports), [*exports.iterdir()]) == (0o755, [])
    (make_folder(state) / ".gitignore").write_text("cache/\n")
    Store(state).close()
    assert (state / ".gitignore").read_text() == "cache/\n"
