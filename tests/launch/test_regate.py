"""A local `improve`, with its gate and promotion taken out of the store, takes the place of a job's result."""

import json
import shutil

import pytest

from etude import Project
from etude.launch.job import _State, regate
from etude.launch.record import Launch
from etude.store.policies import Trial
from tests.projects import questions, quick_learner, write_project


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_folder):
    folder = write_project(tmp_path_factory.mktemp("job"), questions(8, dev=6), **quick_learner(tiny_folder))
    with Project(folder, quiet=True) as project:
        return folder, project.improve()


@pytest.mark.slow
@pytest.mark.parametrize(("other_tests", "promoted"), [(0, True), (1, False)])
def test_the_gate_counts_the_tests_that_the_project_made_meanwhile(job, tmp_path, other_tests, promoted):
    folder, won = job
    with Project(shutil.copytree(folder, tmp_path / "project"), quiet=True) as project:
        store = project._context.store
        assert (won.promoted, won.gate.p_value) == (True, pytest.approx(1 / 64))
        dev_set = store.gates._database.value("SELECT dev_set FROM gates")
        for table in ("promotions", "gates"):
            store.gates._database.execute(f"DELETE FROM {table}")
        for number, run in enumerate(project.runs()[:other_tests], start=1):
            store.gates.record(Trial(won.baseline, won.baseline, dev_set, run.id, run.id), number, "worse", {})

        again = regate(project._context, Launch(None, won.baseline, "", 0, True, False, "auto"), won)
        assert (again.promoted, again.gate.number) == (promoted, other_tests + 1)
        assert project.policy().id == (won.candidate if promoted else won.baseline)
        assert project.run(won.run).result["promoted"] == promoted


def test_the_state_of_a_job_that_an_earlier_version_submitted_opens():
    saved = {"node": "n", "token": "t", "gpus": 0, "posting": {"models": {}, "workers": True}, "bookmark": {}}
    state = _State.model_validate_json(json.dumps(saved))
    assert state.options.workers
    assert _State.model_validate_json(state.model_dump_json()) == state
