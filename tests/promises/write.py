"""Writes the projects that `test_stored.py` opens: `python -m tests.promises.write EMPTY_FOLDER`.

Run it once for each release that changes a stored format, and leave the earlier releases' projects as they are. Stored
results name the folder that they were made in, so give one whose path says nothing of your machine.
"""

import json
import os
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from etude import Project
from tests.chatting import chatting, rate
from tests.deciders import build
from tests.documents import indexed
from tests.eventful import write_eventful
from tests.log_files import chat, write_lines
from tests.projects import etude, questions, quick_learner, write_project
from tests.tiny import save_tiny

STORED = Path(__file__).with_name("stored")
LISTS = ["runs list", "policy list", "stats", "pairs list", "repair list", "skill history", "corpus list"]


def weights(folder):
    """A launched run that promoted an adapter, imported logs, served replies, a corpus and a fitted decision model."""
    save_tiny(folder / "model")
    tables = quick_learner("model")
    write_project(folder, questions(4, 8, 2), **tables | {"train": tables["train"] | {"lora_rank": 4, "epochs": 20}})
    with Project(folder, quiet=True) as project:
        assert project.wait(project.launch(name="first").run).result["promoted"]
    etude(folder, "collect")
    etude(folder, "logs", "import", write_lines(folder / "log.jsonl", [chat("May I?", "No.", reward=1)]), "--jobs", 1)
    with chatting(folder, record=True) as client:
        rate(client, client.ask("Is it served?"), "pass").raise_for_status()
    etude(folder, "train", "--seed", 1)
    build("bert", folder / "encoder")
    indexed(folder, embed=str(folder / "encoder"))
    rows = [{"state": f"{label} {number}", "label": label} for label in ("card", "money") for number in range(10)]
    etude(
        folder,
        "decide",
        "fit",
        write_lines(folder / "rows.jsonl", rows),
        "--name",
        "fitted",
        "--method",
        "head",
        "--model",
        "encoder",
    )
    decide = "decide --registry registry.json --model fitted --state card"
    return [*LISTS, "runs logs first", "corpus search docs lighthouse --mode bm25", decide]


def words(folder):
    """A promoted and applied skill, reviewed pairs, a judge's score, and attempts with tools."""
    write_eventful(folder)
    etude(folder, "pairs", "reject", etude(folder, "pairs", "list")["pairs"][0]["id"])
    etude(folder, "skill", "apply")
    return LISTS


def read(folder, command):
    """The command's result, wherever the project now is."""
    return json.loads(re.sub(rf'"/[^"]*/{folder.name}\b', '"PROJECT', json.dumps(etude(folder, *command.split()))))


def main(scratch):
    for make in (weights, words):
        (folder := scratch / make.__name__).mkdir(parents=True)
        os.chdir(folder)
        commands = make(folder)
        for run in etude(folder, "runs", "list")["runs"]:
            commands = [*commands, f"runs show {run['id']} --attempts 100", f"runs metrics {run['id']}"]
        lines = [json.dumps([command, read(folder, command)]) + "\n" for command in commands]
        (folder / "results.jsonl").write_text("".join(lines))
        left_out = shutil.ignore_patterns("*lock", "locks", ".gitignore")  # which would keep the state out of Git
        shutil.copytree(folder, STORED / version("etude") / folder.name, ignore=left_out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
