"""A gate between two scripted models on one loopback server. Each script takes a task's number."""

import json
import re

from tests.loopback import completion
from tests.projects import etude, invoke, questions, served, write_project


def number(body):
    return int(re.findall(r"\d+", body["messages"][-1]["content"])[-1])


def solves(count):
    return lambda task: "yes" if task < count else "no"


def thinks(tokens, script):
    """It gives the script's answer only when it has that many tokens."""

    def reply(task, body):
        if body["max_tokens"] >= tokens:
            return script(task)
        return completion("Let me see. " * (body["max_tokens"] // 4), finish_reason="length")

    reply.reads_body = True
    return reply


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Comparing:
    """`before` is the project's model, and `after` its teacher."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    def set_up(self, before, after, name="teacher", dev=20, rows=None, **tables):
        def respond(body):
            script = before if body["model"] == "scripted" else after
            return script(number(body), body) if hasattr(script, "reads_body") else script(number(body))

        self.server.respond = respond
        self.server.requests.clear()
        models = {"model": served(self.server), "teacher": served(self.server, name=name)}
        return write_project(
            self.folder, rows or questions(0, dev=dev), **models | {"env": {"match": "exact"}} | tables
        )

    def __call__(self, before, after, *options, status=0, **project):
        return etude(self.set_up(before, after, **project), "compare", "base", "teacher", *options, status=status)

    def again(self, *options, status=0):
        """As it reads in a terminal."""
        return invoke(self.folder, "compare", "base", "teacher", *options, status=status)
