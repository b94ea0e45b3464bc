import sqlite3
from contextlib import closing

import pytest

from tests.gating import solves
from tests.loopback import ChatServer, Response
from tests.projects import etude, questions, served
from tests.skilled import Script, skill_project

pytestmark = pytest.mark.slow

ROWS = questions(7, dev=20, test=4)


class Provider:
    """Its model fails every dev and test task until it is upgraded, and then passes them. No skill changes that."""

    def __init__(self, upgrade_after=float("inf")):
        self.asked, self.upgrade_after = 0, upgrade_after

    def __call__(self, system, prompt):
        if prompt.startswith("train"):
            return "yes" if "Edit" in system else "no"
        self.asked += 1
        return "yes" if self.asked > self.upgrade_after else "no"


def improve(folder, *options):
    return etude(folder, "skill", "improve", "--no-check", *options)


def test_a_skill_that_does_nothing_gains_nothing_from_an_upgrade_since_the_last_run(tmp_path):
    with ChatServer(Script("Edit.", "Edit it otherwise.", student=(provider := Provider()))) as server:
        skill_project(tmp_path, server, ROWS)
        assert (
            etude(tmp_path, "eval")["pass_at"]["1"]["value"] == improve(tmp_path)["improvement"]["test"]["after"] == 0
        )
        provider.upgrade_after = 0
        result = improve(tmp_path, "--seed", 1)["improvement"]
        assert etude(tmp_path, "eval")["pass_at"]["1"]["value"] == 1
    assert (result["promoted"], result["gate"]["number"]) == (False, 2)
    assert (result["gate"]["dev"]["before"], result["test"]["before"]) == (1, 1)


@pytest.mark.parametrize("requests", [8, 15, 20])
def test_an_upgrade_half_way_through_the_gate_hits_both_sides_alike(tmp_path, requests):
    with ChatServer(Script("Edit.", student=Provider(requests))) as server:
        result = improve(skill_project(tmp_path, server, ROWS))["improvement"]
    dev = result["gate"]["dev"]
    assert (result["promoted"], 0 < dev["before"] < 1) == (False, True)
    assert abs(len(dev["fixed"]) - len(dev["broken"])) <= 4


def test_a_gate_that_the_budget_stopped_goes_on_after_an_upgrade_without_a_false_win(tmp_path):
    with ChatServer(Script("Edit.", student=(provider := Provider()))) as server:
        skill_project(tmp_path, server, ROWS)
        while provider.asked < 15:
            assert improve(tmp_path, "--budget", 7)["budget_spent"]
        provider.upgrade_after = 0
        result = improve(tmp_path)["improvement"]
    assert (result["promoted"], result["gate"]["number"], provider.asked) == (False, 1, 2 * 24)


@pytest.mark.parametrize("status", [500, 401], ids=["errors", "a run that stops"])
def test_a_baseline_that_was_sampled_while_the_candidate_could_not_be_is_asked_again(compare, status):
    def mostly_down(task):
        return Response(status) if task else "no"

    compare(solves(0), mostly_down, status=int(status == 401))
    result = compare(solves(20), solves(20))
    assert (result["number"], result["dev"]["errors"], result["dev"]["fixed"]) == (1, 0, [])


def test_a_gate_that_was_stopped_does_only_what_is_owed(compare):
    slowly = {"model": served(compare.server, concurrency=1)}
    compare(solves(0), lambda task: Response(401) if task == 12 else "yes", status=1, **slowly)
    result = compare(solves(0), solves(20), **slowly)
    assert (result["decision"], result["number"], len(compare.server.requests)) == ("better", 1, 16)


def test_each_new_comparison_samples_anew_within_the_servers_concurrency_and_counts(compare):
    compare.server.latency, model = 0.005, served(compare.server, concurrency=4)
    results = [compare(solves(before), solves(20), model=model) for before in (0, 20)]
    assert [(one["number"], one["decision"]) for one in results] == [(1, "better"), (2, "not enough evidence")]
    assert compare.server.peak_in_flight <= 4


def test_errors_that_last_do_not_keep_an_old_comparison_alive(compare):
    asked = []
    for _ in range(3):
        number = compare(solves(0), lambda task: Response(500) if task == 0 else "yes")["number"]
        asked.append((number, len(compare.server.requests)))
    assert asked == [(1, 40), (1, 2), (2, 40)]


@pytest.mark.parametrize("days", [0, 2])
def test_an_eval_that_was_stopped_resumes_unless_it_is_old(compare, tmp_path, days):
    slowly = {"model": served(compare.server, concurrency=1)}
    etude(compare.set_up(lambda task: Response(401) if task >= 12 else "no", None, **slowly), "eval", status=1)
    with closing(sqlite3.connect(tmp_path / ".etude/etude.db")) as database, database:
        database.execute("UPDATE attempts SET created = strftime('%Y-%m-%dT%H:%M:%SZ', 'now', ?)", [f"-{days} days"])
        [(made,)] = database.execute("SELECT count(*) FROM attempts")
    etude(compare.set_up(solves(20), None, **slowly), "eval")
    assert (made >= 10, len(compare.server.requests)) == (True, 20 if days else 20 - made)


def test_after_a_rollback_the_gain_must_be_shown_anew(tmp_path):
    upgraded = []

    def student(system, prompt):
        return "yes" if "Edit" in system or (upgraded and not prompt.startswith("train")) else "no"

    with ChatServer(Script("Edit.", student=student)) as server:
        assert improve(skill_project(tmp_path, server, ROWS))["improvement"]["promoted"]
        etude(tmp_path, "policy", "rollback")
        upgraded.append(True)
        result = improve(tmp_path)["improvement"]
    assert (result["promoted"], result["gate"]["number"], result["gate"]["dev"]["before"]) == (False, 2, 1)


def test_the_screen_sets_no_old_reply_beside_a_new_one(tmp_path):
    reply = ["no"]
    with ChatServer(Script("Edit.", "Edit it otherwise.", student=lambda system, prompt: reply[0])) as server:
        assert improve(skill_project(tmp_path, server, ROWS))["improvement"]["gate"] is None
        reply[0] = "yes"
        assert improve(tmp_path, "--rounds", 2)["improvement"]["gate"] is None


def test_the_count_of_tries_follows_a_server_to_another_address(compare):
    assert compare(solves(5), solves(6))["number"] == 1
    with ChatServer(lambda body: "no") as compare.server:
        assert compare(solves(5), solves(6))["number"] == 2
