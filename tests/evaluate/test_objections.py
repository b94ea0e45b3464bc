from contextlib import closing

import pytest

from etude.core.progress import Progress
from etude.evaluate.objections import regrade
from etude.project.context import ProjectContext
from etude.store.mistakes import Objection
from etude.store.store import Store
from tests.agents import ASKS_ONCE, agent_project, collected
from tests.loopback import ChatServer
from tests.projects import etude, invoke, served, write_project

ROWS = [{"prompt": f"Which {thing} is it?", "reference": "oak", "split": "dev"} for thing in ("tree", "wood")]
EXACT = {"match": "exact"}


@pytest.fixture
def project(tmp_path):
    """The model says `elm`, and a person has said that this should pass on the first row. Rows have no ids."""
    with ChatServer(lambda body: "elm") as server:
        run = etude(write_project(tmp_path, ROWS, model=served(server), env=EXACT), "eval")["run"]
    with closing(Store(tmp_path / ".etude")) as store:
        [first] = [one for one in store.attempts.of_run(run) if "tree" in one.transcript.prompt[-1].text]
        store.objections.put(first.id, "pass", "")
    return tmp_path


def test_the_check_fails_until_the_reference_is_mended_and_no_stored_verdict_changes(project):
    stats = etude(project, "stats")
    result = etude(project, "check", status=1)
    assert ([one["outcome"] for one in result["objections"]], result["faults"]) == (["fail"], [])
    write_project(project, [ROWS[0] | {"reference": "elm"}, ROWS[1]], env=EXACT)
    assert "the grader now agrees on 1 of 1" in invoke(project, "check").stdout
    assert etude(project, "stats") == stats


def test_an_objection_is_not_tested_on_a_row_that_asks_something_else(project):
    write_project(project, [ROWS[0] | {"prompt": "Which bush is it?"}, ROWS[1]], env=EXACT)
    assert "Objections that were not tested" in invoke(project, "check").stdout


READS_FILES = """
from etude import Environment, Verdict
class Files(Environment):
    def grade(self, task, transcript):
        return Verdict.passed() if (transcript.folder / "done").exists() else Verdict.failed()
"""


@pytest.mark.slow
def test_a_grader_does_not_seem_to_agree_because_an_agents_files_are_gone(tmp_path):
    (tmp_path / "files.py").write_text(READS_FILES)
    source = ASKS_ONCE.replace("    return", "    open('done', 'w').close()\n    return")
    with ChatServer(lambda body: "yes") as server:
        [made] = collected(agent_project(tmp_path, source, served(server), tasks={"env": "files.py:Files"}, env={}))
    with closing(ProjectContext(tmp_path, Progress())) as context:
        [again] = regrade(context, [Objection(made, "fail", "")])
    assert (made.outcome, again.agrees) == ("pass", None)
