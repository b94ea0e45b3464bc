"""Collecting and launching on a real cluster of two nodes."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from etude import Project
from tests.agents import DELEGATES, agent_project
from tests.launches import Stalling, collected, eventually, own_project
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, quick_learner, served, write_project
from tests.ray_cluster import Cluster
from tests.skilled import skill, write_files

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def started():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    if not started.nodes[-1].alive:
        started.add_node()
    return started


def by_seed(body):
    return "yes" if len(body["messages"]) > 1 and body["seed"] % 2 else f"no {body['seed']}"


def attempts(folder, run):
    with Project(folder, quiet=True) as project:
        return list(project.attempts(run))


def placeless(made):
    return [replace(one, run="", verdict=replace(one.verdict, details={})) for one in made]


def node_of(attempt, cluster):
    [node] = [node for node in cluster.nodes if Path(attempt.verdict.details["code"]).is_relative_to(node.folder)]
    return node


def job_processes(cluster):
    found = []
    for process in cluster.nodes[0].processes():
        try:
            found += [process] if "etude.launch" in process.cmdline() else []
        except psutil.Error:
            continue
    return found


def test_a_job_trains_on_the_cluster_and_its_result_is_copied_back(cluster, tmp_path, tiny_folder):
    write_project(tmp_path, questions(8, dev=16, test=4), **quick_learner(tiny_folder, ray={"workers": 1}))
    run = etude(tmp_path, "launch", "--ray", cluster.address, "--yes")["run"]
    log = invoke(tmp_path, "runs", "logs", run, "--follow").stdout
    shown = etude(tmp_path, "runs", "show", run)
    assert shown["status"] == "done", log
    result = shown["result"]
    assert (result["promoted"], result["gate"]["number"], result["test"]["after"]) == (True, 1, 1)
    assert "of a Ray job" in log
    assert Path(result["adapter"]).is_relative_to(tmp_path)
    measured = etude(tmp_path, "runs", "metrics", run)["runs"]
    assert [one["attempts"] for one in measured if one["kind"] == "eval"] == [16, 16, 4, 4]
    assert [len(one["steps"]) for one in measured if one["kind"] == "train"] == [40]
    current = etude(tmp_path, "policy", "show")
    assert (current["id"], current["proven"]) == (result["candidate"], True)
    assert etude(tmp_path, "eval", "--split", "train")["pass_at"]["1"]["value"] == 1
    assert not [path for node in cluster.nodes for path in node.folder.glob("etude-*")]


def test_a_job_outlives_its_follower_and_can_be_stopped_and_resumed(cluster, tmp_path):
    with ChatServer(stalling := Stalling(2 + 3)) as server:
        own_project(tmp_path, server, concurrency=1)
        with Project(tmp_path, quiet=True) as project:
            run = project.launch(ray=cluster.address, check=False).run
            eventually(lambda: collected(project, run) == 3)
            assert {one.status for one in project.runs() if one.kind == "collect"} == {"running"}

            project._context.store.runs.process(run).kill()
            assert project.wait(run).died
            assert job_processes(cluster)
            assert project.stop(run).status == "stopped"
            eventually(lambda: not job_processes(cluster))

            stalling.released = True
            project.resume(run)
            assert project.wait(run).status == "done", list(project.logs(run))
            assert collected(project, run) == 8
    assert len(server.requests) == 2 + 8 + 1 + 1  # the trial, train, the one that was cut short, and test


def test_an_agent_command_finds_its_script_and_its_skill_on_a_worker(cluster, tmp_path):
    write_files(tmp_path / "polite", skill("yes").files)
    agent = {"name": "agent", "command": ["./agent.sh"], "sandbox": "off", "skill": str(tmp_path / "polite")}
    project = write_project(tmp_path / "project", questions(2), model=agent | {"concurrency": 1}, collect={"k": 1})
    (project / "agent.sh").write_text('#!/bin/sh\necho "$(tail -1 .agents/skills/polite/SKILL.md) $0"')
    (project / "agent.sh").chmod(0o755)
    collection = etude(project, "collect", "--ray", cluster.address)
    assert collection["model_calls"] == 2
    made = attempts(project, collection["run"])
    word, script = made[0].transcript.reply.split()
    assert word == "yes"
    assert any(Path(script).is_relative_to(node.folder) for node in cluster.nodes)


def test_a_key_is_read_on_the_worker_and_never_sent(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("ONLY_ON_THE_DRIVER", "a key")
    with ChatServer(by_seed) as server:
        own_project(tmp_path, server, api_key_env="ONLY_ON_THE_DRIVER", concurrency=1)
        error = etude(tmp_path, "eval", "--ray", cluster.address, status=2)["error"]
    assert "on a Ray worker: api_key_env names ONLY_ON_THE_DRIVER, which is not set" in error
    assert server.requests == []


def test_a_killed_node_loses_no_attempt_and_doubles_none(cluster, tmp_path):
    killed = False

    async def hold_retries(body):
        while len(body["messages"]) > 1 and not killed:
            await asyncio.sleep(0.01)
        return by_seed(body)

    def kill_when_every_chain_is_half_done():
        nonlocal killed
        try:
            with Project(tmp_path, quiet=True) as project:
                eventually(lambda: project.runs() and collected(project, project.runs()[0].id) == 40)
            cluster.nodes[-1].kill()
        finally:
            killed = True

    with ChatServer(hold_retries) as server, ThreadPoolExecutor(1) as thread:
        own_project(tmp_path, server, questions(20), concurrency=40)
        killing = thread.submit(kill_when_every_chain_is_half_done)
        result = invoke(tmp_path, "collect", "--retries", 1, "--ray", cluster.address, "--json")
        killing.result()
        firsts = [request["seed"] for request in server.requests if len(request["messages"]) == 1]
        other = own_project(tmp_path / "local", server, questions(20))
        local = attempts(other, etude(other, "collect", "--retries", 1)["run"])

    made = attempts(tmp_path, json.loads(result.stdout)["run"])
    assert "A Ray worker was lost. Its 20 chains go to others" in result.stderr
    assert (len(made), len(firsts), len(set(firsts))) == (80, 40, 40)
    assert placeless(made) == placeless(local)
    assert {one.outcome for one in made} == {"pass", "fail"}
    assert {node_of(one, cluster) for one in made if one.retry == 0} == {cluster.nodes[0], cluster.nodes[-1]}
    assert {node_of(one, cluster) for one in made if one.retry == 1} == {cluster.nodes[0]}


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1", "127.0.0.1:port", "http://127.0.0.1:8265"])
def test_an_address_of_another_form_is_refused(tmp_path, address):
    write_project(tmp_path, questions(2), model={"name": "m", "base_url": "http://127.0.0.1:9/v1"})
    assert "--ray takes" in etude(tmp_path, "collect", "--ray", address, status=2)["error"]


def test_a_dead_address_fails_at_once(tmp_path):
    write_project(tmp_path, questions(2), model={"name": "m", "base_url": "http://127.0.0.1:9/v1"})
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        error = etude(tmp_path, "collect", "--ray", f"127.0.0.1:{unheard.getsockname()[1]}", status=1)["error"]
    assert "no Ray cluster answers" in error


def test_an_agent_runs_on_the_workers_with_the_files_that_it_reads(cluster, tmp_path):
    source = "import pathlib\n" + DELEGATES.replace(
        '"Lead."', "__file__ + pathlib.Path(__file__).with_name('p.md').read_text()"
    )
    (tmp_path / "p.md").write_text(" leads")
    with ChatServer(lambda body: "yes") as server:
        agent_project(tmp_path, source, served(server), questions(3), ray={"workers": 1})
        made = attempts(tmp_path, etude(tmp_path, "collect", "--ray", cluster.address)["run"])
    assert [(one.outcome, len(one.transcript.conversations)) for one in made] == [("pass", 3)] * 3
    file, said = made[0].transcript.conversations[0].prompt[0].text.split()
    assert (said, any(Path(file).is_relative_to(node.folder) for node in cluster.nodes)) == ("leads", True)
