"""Projects on disk, and the `etude` command run on them."""

import json
import subprocess
import sys
import time
from itertools import cycle, takewhile

import tomlkit
from typer.testing import CliRunner

from etude.cli.app import app

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def questions(train=6, dev=0, test=0):
    """Each is answered by `yes`."""
    sizes = {"train": train, "dev": dev, "test": test}
    return [
        {"id": f"{split}-{number}", "prompt": f"{split} {number}?", "reference": "yes", "split": split}
        for split, size in sizes.items()
        for number in range(size)
    ]


def write_project(folder, rows, **tables):
    tables["tasks"] = {"path": "tasks.jsonl"} | tables.get("tasks", {})
    folder.mkdir(exist_ok=True)
    (folder / "etude.toml").write_text(tomlkit.dumps({"model": {"name": "unused"}} | tables))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def served(server, **more):
    return {"name": "scripted", "base_url": server.url, "max_retries": 0} | more


def invoke(folder, *arguments, status=0):
    result = CliRunner().invoke(app, ["-C", str(folder), *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def etude(folder, *arguments, status=0):
    """The command's JSON result."""
    return json.loads(invoke(folder, *arguments, "--json", status=status).stdout)


def start(folder, *arguments):
    command = [sys.executable, "-m", "etude", "-C", folder, *arguments, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def url_of(server):
    """Where a process of `etude serve --json` says that it listens."""
    return json.loads("".join(takewhile(lambda line: line != "}\n", server.stdout)) + "}")["url"]


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def in_turn(**replies):
    """For a ChatServer: gives each prompt its replies one after another, round and round. Keys are task ids."""
    cycles = {name.replace("_", " ") + "?": cycle(texts) for name, texts in replies.items()}
    return lambda body: next(cycles.get(body["messages"][0]["content"], iter(["no"])))


def quick_learner(weights, **more):
    """Tables under which a tiny random model learns one short reply in a second."""
    return {
        "model": {"name": str(weights)},
        "collect": {"k": 2, "max_tokens": 6},
        "train": {"learning_rate": 0.02, "epochs": 10, "batch_size": 2},
    } | more


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
