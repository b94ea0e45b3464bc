"""SFT needs one pass a task, so its collection spends the other samples on the unsolved tasks alone."""

from collections import Counter
from contextlib import closing

import pytest

from etude import Project
from etude.core.policy import Candidate, Training
from etude.core.progress import Progress
from etude.data.targets import verified_targets
from etude.methods.method import Options
from etude.methods.weights import SftOrDpo, WeightLearner
from etude.project.context import ProjectContext
from tests.loopback import ChatServer
from tests.projects import etude, in_turn, invoke, questions, served, write_project

FIRST = ("improve", "--collect-only", "--no-check")


@pytest.fixture
def server():
    """Task 0 passes at once, task 1 with its third sample, and task 2 never."""
    with ChatServer(in_turn(train_0=["yes", "no"], train_1=["no", "no", "yes", "no"])) as server:
        yield server


@pytest.fixture
def folder(tmp_path, server):
    return write_project(tmp_path, questions(3, dev=1), model=served(server, weights=str(weights(tmp_path))))


def weights(folder):
    (folder / "weights").mkdir()
    (folder / "weights/config.json").write_text("{}")
    return folder / "weights"


def asked(server):
    counts = Counter(body["messages"][0]["content"] for body in server.requests)
    return [counts[f"train {number}?"] for number in range(3)]


def test_a_task_gets_no_further_wave_after_a_pass_and_nothing_is_owed_then(folder, server):
    first, again = etude(folder, *FIRST), etude(folder, *FIRST)
    assert (asked(server), first["attempts"], again["attempts"]) == ([1, 4, 8], 13, 13)


def test_rates_come_from_the_first_samples(folder):
    run = etude(folder, *FIRST)["run"]
    stats = etude(folder, "stats")["runs"][0]
    with Project(folder, quiet=True) as project:
        context = project._context
        rates = (context.store.tallies.totals(run).first_attempt_rate, stats["first_attempt_rate"])
        assert (*rates, context.collector.first_attempt_rate(run, project.tasks("train")).value) == (1 / 3,) * 3


def test_collect_makes_the_rest_and_its_rates_use_them_all(folder, server):
    assert etude(folder, *FIRST)["run"] == etude(folder, "collect")["run"]
    stats = etude(folder, "stats")["runs"][0]
    assert (asked(server), stats["first_attempt_rate"]) == ([8, 8, 8], (4 / 8 + 2 / 8) / 3)


@pytest.mark.slow
def test_the_band_is_not_judged_by_a_collection_that_stopped_at_passes(folder):
    etude(folder, *FIRST)
    assert etude(folder, "collect", "--band")["tasks"] == 2


@pytest.mark.parametrize("options", [("--method", "dpo"), ("--unverified",)])
def test_what_learns_from_more_than_a_pass_keeps_k(folder, server, options):
    etude(folder, *FIRST, *options)
    assert asked(server) == [8, 8, 8]


def test_stats_and_pairs_say_that_the_rest_is_owed_and_show_no_band(folder):
    etude(folder, *FIRST)
    stats = etude(folder, "stats")["runs"][0]
    assert (stats["uneven"], stats["band"]) == (True, [])
    assert all("makes the rest" in invoke(folder, *command).output for command in (["stats"], ["pairs", "extract"]))


@pytest.mark.parametrize(
    ("commands", "target"), [("improve collect improve", "Yes, sure."), ("collect improve", "yes")]
)
def test_what_is_collected_after_training_does_not_train_again(tmp_path, monkeypatch, commands, target):
    def propose(_learner, _policy, train):
        targets.update(one.transcript.reply for one in verified_targets(train.attempts, 1))
        return [Candidate(_policy, Training("sft", _policy.id, {}, {}, True, ()))]

    targets = set()
    monkeypatch.setattr(WeightLearner, "propose", propose)
    with ChatServer(in_turn(train_0=["Yes, sure.", "yes"])) as server:
        write_project(tmp_path, questions(1), model=served(server, weights=str(weights(tmp_path))), collect={"k": 2})
        with closing(ProjectContext(tmp_path, Progress())) as context:
            for command in commands.split():
                if command == "collect":
                    etude(tmp_path, command)
                else:
                    SftOrDpo(context, Options()).run_round(1, context.lineage.current(), context.learnable, [], 0)
    assert targets == {target}
