"""A local `improve`, with its gate and promotion taken out of the store, stands in for a job's result."""

import pytest

from etude import Project
from etude.launch.job import regate
from etude.launch.record import Launch
from etude.store.policies import Trial
from tests.projects import questions, quick_learner, write_project


@pytest.mark.parametrize(("other_tests", "promoted"), [(0, True), (1, False)])
def test_the_gate_counts_the_tests_that_were_made_at_home_meanwhile(tmp_path, tiny_folder, other_tests, promoted):
    with Project(write_project(tmp_path, questions(8, dev=6), **quick_learner(tiny_folder)), quiet=True) as project:
        won, store = project.improve(), project._context.store
        assert (won.promoted, won.gate.p_value) == (True, pytest.approx(1 / 64))
        dev_set = store.gates._database.value("SELECT dev_set FROM gates")
        for table in ("promotions", "gates"):
            store.gates._database.execute(f"DELETE FROM {table}")
        for number, run in enumerate(project.runs()[:other_tests], start=1):
            store.gates.record(Trial(won.baseline, won.baseline, dev_set, run.id, run.id), number, "worse", {})

        at_home = regate(project._context, Launch(None, won.baseline, "", 0, True, False, "auto"), won)
        assert (at_home.promoted, at_home.gate.number) == (promoted, other_tests + 1)
        assert project.policy().id == (won.candidate if promoted else won.baseline)
        assert project.run(won.run).result["promoted"] == promoted
