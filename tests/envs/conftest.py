import pytest

from etude import Message, Task, Transcript


@pytest.fixture(scope="session")
def make_task():
    def make(reference=None, *, root=None, question="Question?", **fields):
        place = {"root": root} if root else {}
        return Task("t1", (Message("user", question),), reference, fields, source="tasks.jsonl:3", **place)

    return make


@pytest.fixture(scope="session")
def grade():
    def verdict(environment, task, reply):
        return environment.grade(task, Transcript(task.messages, (Message("assistant", reply),)))

    return verdict
