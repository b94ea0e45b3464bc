"""Whatever goes wrong around a command: a clear message, no traceback, and nothing lost."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from tests.documents import indexed
from tests.judges import judge_table
from tests.log_files import chat, write_lines
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, wait_until, write_project
from tests.troubled import FULL_DISK, as_a_user, in_a_child

pytestmark = pytest.mark.slow

COMMAND = "from etude.cli.app import app; app({!r}.split())"
SLOW_GRADER = """
import time
from pathlib import Path
from etude import Environment, Verdict

class Slow(Environment):
    def grade(self, task, transcript):
        Path(__file__).with_name("grading").touch()
        time.sleep(1)
        return Verdict.failed()
"""


@pytest.fixture
def server():
    with ChatServer(lambda body: "yes" if body["seed"] % 2 and "0" in body["messages"][-1]["content"] else "no") as one:
        yield one


@pytest.fixture
def folder(tmp_path, server):
    tables = {"model": served(server), "teacher": served(server, name="teacher"), "judge": judge_table(server)}
    etude(write_project(tmp_path, questions(4, 2, 2), **tables), "collect")
    etude(tmp_path, "pairs", "extract")
    return tmp_path


def stored(folder):
    with closing(sqlite3.connect(folder / ".etude" / "etude.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return set(database.execute("SELECT id, turns FROM attempts"))


def test_after_a_full_disk_the_same_command_does_only_what_is_owed(fork, folder, server):
    before, server.respond = stored(folder), lambda body: "no " * 2000
    process = fork(folder, "collect", "-k", "50", first=FULL_DISK.format(1_000_000))
    said = process.communicate()[1]
    assert (process.returncode, "disk" in said, "finished work is kept" in said) == (1, True, True)
    assert "Traceback" not in said
    kept, asked = stored(folder) - before, len(server.requests)
    assert 0 < len(kept) < 200 == etude(folder, "collect", "-k", 50)["attempts"]
    assert (len(server.requests) - asked, before | kept <= stored(folder)) == (200 - len(kept), True)


@pytest.mark.parametrize("command", ["report out.html --overwrite", "pairs export out.html --overwrite"])
def test_a_file_that_does_not_fit_leaves_the_earlier_one(folder, command, monkeypatch):
    (folder / "out.html").write_text("earlier")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("etude.files.writing._flush", lambda _: Path("/dev/full").write_bytes(b"x"))
    assert "Free some disk space" in etude(folder, *command.split(), status=1)["error"]
    assert [path.read_text() for path in folder.glob("*out.html*")] == ["earlier"]


@pytest.mark.parametrize("command", ["collect --seed 1", "view", "init inner", "report out.html"])
def test_a_read_only_folder_is_named_before_any_model_is_asked(folder, server, command):
    before, asked = stored(folder), len(server.requests)
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    status, said = in_a_child(folder, COMMAND.format(command), as_a_user())
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    assert (status, str(folder) in said, "ermission" in said or "writable" in said) == (1, True, True)
    assert (stored(folder), len(server.requests)) == (before, asked)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda data: b"not a database" * 100, "Restore it from a backup"),
        (lambda data: data[:4096] + b"\xff" * (len(data) - 4096), "Restore it from a backup"),
        (lambda data: data[:60] + (99).to_bytes(4) + data[64:], "written by a newer Etude"),
    ],
    ids=["another file", "damaged pages", "newer"],
)
def test_a_database_that_cannot_be_used_is_named_and_left_as_it_is(folder, spoil, says):
    path = folder / ".etude" / "etude.db"
    path.write_bytes(spoiled := spoil(path.read_bytes()))
    commands = ["collect", "eval", "check", "judge", "stats", "runs list", "policy list", "pairs list", "repair list"]
    commands += ["pairs extract", "skill improve", "skill history", "launch --yes", f"report {folder}/out.html"]
    for command in commands:
        error = etude(folder, *command.split(), status=1)["error"]
        assert (str(path) in error, says in error) == (True, True), command
    assert path.read_bytes() == spoiled


@pytest.mark.parametrize(
    ("written", "spoiled", "command"),
    [(b'"grader":"', b'"grader":\0', "runs list"), (b'"speaker"', b'"speak!r"', "pairs export {}/out.jsonl")],
)
def test_damage_within_a_value_is_named_too(folder, written, spoiled, command):
    path = folder / ".etude" / "etude.db"
    path.write_bytes(path.read_bytes().replace(written, spoiled))
    assert "etude.db, is damaged" in etude(folder, *command.format(folder).split(), status=1)["error"]


def test_commands_at_once_share_the_work_and_all_succeed(fork, folder, server):
    asked, server.latency = len(server.requests), 0.3
    commands = ["collect --seed 1", "collect --seed 1", "eval", "pairs extract"]
    processes = [fork(folder, *command.split()) for command in commands]
    first, second, *_ = [json.loads(process.communicate()[0]) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4
    assert sorted(one.pop("model_calls") for one in (first, second)) == [0, 4 * 8]
    assert (first | {"usage": []}, len(server.requests) - asked) == (second | {"usage": []}, 4 * 8 + 2)


def interrupt(process):
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert "interrupted" in json.loads(output)["error"]


@pytest.mark.parametrize(
    "command",
    [
        "collect --seed 1",
        "eval",
        "compare base teacher",
        "judge",
        "repair solve",
        "ask Why?",
        "skill improve --no-check",
        "corpus questions docs --out {folder}/questions.jsonl",
        "logs tasks --out {folder}/drafts.jsonl",
    ],
)
def test_ctrl_c_while_a_model_is_waited_for(fork, folder, server, command):
    indexed(folder)
    etude(folder, "logs", "import", write_lines(folder / "log.jsonl", [chat("May I?", "No.")]), "--jobs", 1)
    before, asked, server.latency = stored(folder), len(server.requests), 600
    process = fork(folder, *command.format(folder=folder).split())
    wait_until(lambda: len(server.requests) > asked, process)
    interrupt(process)
    assert before <= stored(folder)
    assert {run["status"] for run in etude(folder, "runs", "list")["runs"]} <= {"done", "interrupted"}


@pytest.mark.parametrize("command", ["check", "collect"])
def test_ctrl_c_while_a_judge_grades(fork, tmp_path, server, command):
    with ChatServer(lambda body: "Score: 0") as judge:
        judge.latency = 600
        write_project(tmp_path, questions(2), model=served(server), tasks={"env": "rubric"}, judge=judge_table(judge))
        process = fork(tmp_path, command)
        wait_until(lambda: judge.requests, process)
        interrupt(process)


@pytest.fixture
def stuck(tmp_path):
    """A decision model whose server never answers, as the default of `registry.json`."""
    with ChatServer(lambda body: "A") as server:
        server.latency = 600
        config = {"readout": "chat_logprobs", "endpoint": f"{server.url}/chat/completions", "timeout": 600}
        registry = {"default": "far", "models": {"far": {"model": "far", "config": config}}}
        (tmp_path / "registry.json").write_text(json.dumps(registry))
        yield server


@pytest.mark.parametrize("command", ["decide --state Rain. --ask Wet? --registry {registry}", "collect"])
def test_ctrl_c_while_a_decision_server_is_waited_for(fork, tmp_path, server, stuck, command):
    tables = {"model": served(server), "tasks": {"env": "rubric"}, "judge": {"registry": "registry.json"}}
    write_project(tmp_path, questions(2), **tables)
    process = fork(tmp_path, *command.format(registry=tmp_path / "registry.json").split())
    wait_until(lambda: stuck.requests, process)
    interrupt(process)


def test_ctrl_c_ends_serve_while_a_decision_server_is_waited_for(fork, tmp_path, stuck):
    impatient = "import etude.web.app as app; assert app._GRACE_SECONDS; app._GRACE_SECONDS = 0.2"
    process = fork(tmp_path, "serve", "--port", "0", "--registry", tmp_path / "registry.json", first=impatient)
    wait_until(lambda: process.printed()[0].endswith("}\n"), process)
    url = json.loads(process.printed()[0])["url"]
    body = {"state": "Rain.", "questions": {"wet": {"type": "noul", "instructions": "Is it wet?"}}}
    with ThreadPoolExecutor(1) as client:
        asked = client.submit(httpx2.post, f"{url}/v1/systemone", json=body, trust_env=False, timeout=120)
        wait_until(lambda: stuck.requests, process)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in errors) == (0, False), errors
    assert (asked.result().status_code, "is stopping" in asked.result().text) == (503, True)


@pytest.mark.parametrize("command", ["check", "grade {folder}/replies.jsonl"])
def test_ctrl_c_does_not_wait_for_the_rest_to_be_graded(fork, tmp_path, command):
    rows = questions(2000)
    write_project(tmp_path, rows, tasks={"env": "slow.py:Slow"})
    write_lines(tmp_path / "replies.jsonl", [{"task_id": row["id"], "reply": "no"} for row in rows])
    (tmp_path / "slow.py").write_text(SLOW_GRADER)
    process = fork(tmp_path, *command.format(folder=tmp_path).split())
    wait_until((tmp_path / "grading").exists, process)
    interrupt(process)


def run(folder, *arguments, **options):
    command = [sys.executable, "-m", "etude", "-C", folder, *arguments]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | options
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options)
    assert "Traceback" not in done.stderr
    return done


def test_a_model_that_cannot_be_downloaded_is_named(tmp_path):
    write_project(tmp_path, questions(4, 2, 2), model={"name": "nobody/nothing"})
    with ChatServer(None) as hub:
        done = run(tmp_path, "improve", env=os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub")})
    assert (done.returncode != 0, "nobody/nothing" in done.stderr.splitlines()[-1]) == (True, True)


def test_without_a_terminal_nothing_is_asked_and_no_escape_is_written(folder):
    for command in ("init inner", "collect --seed 1"):
        done = run(folder, *command.split())
        assert (done.returncode, set("\x1b\r") & set(done.stdout + done.stderr)) == (0, set())


def test_a_result_that_cannot_be_printed_is_an_error_unless_its_reader_left(folder):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run(folder, "runs", "list", stdout=full)
    assert (done.returncode, done.stderr) == (1, "Error: cannot print the result: No space left on device\n")
    reader, writer = os.pipe()
    os.close(reader)
    assert run(folder, "runs", "list", stdout=writer).stderr == ""
    os.close(writer)
