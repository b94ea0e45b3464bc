"""Ctrl-C while replies are graded. Each grading here would take an hour."""

import asyncio
import os
import signal
import threading
import time

import psutil
import pytest

from etude.envs.workers import Workers
from etude.net.event_loops import complete
from tests.loopback import ChatServer
from tests.projects import etude, served, start, wait_until, write_project

ENDLESS = {
    "code": ({"tests": "assert f()", "entry_point": "f"}, {}, "def f():\n    while True:\n        pass"),
    "sql": (
        {"reference": "SELECT 1", "schema": "CREATE TABLE t (a)"},
        {"max_steps": 10**15},
        "WITH n(a) AS (SELECT 1 UNION ALL SELECT a FROM n) SELECT count(*) FROM n",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_the_grading_and_leaves_nothing(tmp_path, monkeypatch, name):
    fields, options, reply = ENDLESS[name]
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    rows = [{"prompt": "Go.", "split": "train"} | fields]
    with ChatServer(lambda body: reply) as server:
        tables = {"model": served(server), "tasks": {"env": name}, "env": options | {"timeout": 3600}}
        process = start(write_project(tmp_path / "project", rows, **tables), "collect")
        try:
            driver = psutil.Process(process.pid)
            wait_until(lambda: server.requests and any(map(is_busy, driver.children(recursive=True))), process)
            family = driver.children(recursive=True)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert [one for one in family if one.is_running()] == list(temporary.iterdir()) == []
    assert etude(tmp_path / "project", "runs", "list")["runs"][0]["status"] == "interrupted"


@pytest.mark.slow
def test_ctrl_c_ends_the_grading_in_a_notebook_too():
    workers = Workers()
    child = workers.call(os.getpid, seconds=5)

    async def grade():
        grading = asyncio.create_task(asyncio.to_thread(workers.call, time.sleep, 3600, seconds=5))
        await asyncio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await grading

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            complete(grade())

    before = signal.signal(signal.SIGINT, lambda *given: signal.default_int_handler(*given))  # asyncio leaves this one
    try:
        asyncio.run(cell())
    finally:
        signal.signal(signal.SIGINT, before)
    assert not psutil.pid_exists(child)
    assert workers.call(pow, 2, 3, seconds=5) == 8
    workers.close()


def is_busy(process):
    try:
        return process.cpu_times().user > 1
    except psutil.NoSuchProcess:
        return False
