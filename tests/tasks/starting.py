"""Rows saved as people save them, and read as `etude init --from` guesses."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from etude.core.attempts import Transcript
from etude.core.messages import Message
from etude.envs.loading import EnvironmentSpec
from etude.files.rows import Row
from etude.scaffold.draft import Draft, draft
from etude.tasks.formats.layout import Flags
from etude.tasks.loading import load_tasks, unanswered_tasks
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table

TOWNS = ["Arles", "Bergen", "Cusco", "Delft", "Evora", "Fez", "Graz", "Hue"]
CRAFTS = ["pottery", "weaving", "glass", "clocks", "paper", "leather", "bells", "silk"]
FACTS = [(f"What is made in {town}?", craft) for town, craft in zip(TOWNS, CRAFTS, strict=True)]


def save(path, rows):
    """In CSV, a list or an object is written as pandas writes it."""
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


@dataclass
class Reading:
    path: Path
    draft: Draft

    def __post_init__(self):
        self.settings = TaskSettings(path=self.path.name, **self.draft.tasks)
        self.tasks = load_tasks(self.settings, self.path.parent)
        self.notes = " ".join(self.draft.notes)
        self.match = self.draft.env.get("match")

    @property
    def references(self):
        return [task.reference for task in self.tasks]

    def said(self, number=0):
        return [message.text for message in self.tasks[number].messages if message.role != "system"]

    def passes(self, *replies, number=0):
        options = self.draft.env | ({"entailment": "none"} if self.match else {})
        environment, task = EnvironmentSpec(self.settings.env, options, self.path.parent).build(), self.tasks[number]
        verdicts = [environment.grade(task, Transcript(task.messages, (Message("assistant", one),))) for one in replies]
        return [{"pass": True, "fail": False}[verdict.outcome] for verdict in verdicts]

    def asks(self, row):
        """The messages for one row without an answer."""
        [task] = unanswered_tasks(self.settings, Table.of(self.path, [Row(row, "row 1")]), self.path.parent)
        assert task.reference is None
        return task.messages


def draft_for(path, **flags):
    return draft(Table.read(path), Flags(**flags))


def read(path, rows=None, **flags):
    return Reading(path, draft_for(path if rows is None else save(path, rows), **flags))
