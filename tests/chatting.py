"""A project's chat routes on loopback, and OpenAI's client for them."""

import time
from contextlib import contextmanager

import openai

from etude import Project
from etude.core.progress import Progress
from etude.project.context import ProjectContext
from etude.serve import chat
from etude.serve.service import Service
from tests.serving import serving

ALL_TRAIN = {"splits": {"train": 1, "dev": 0, "test": 0}}
"""For `[tasks]`, so that every recorded conversation is dealt to train."""


@contextmanager
def chatting(folder, *routers, record=False, capacity=256, progress=None):
    """Yields a plain client. Its `ask` and `streamed` go through OpenAI's, which is `official`."""
    with (
        Service(ProjectContext(folder, progress or Progress()), record=record, capacity=capacity) as service,
        serving(chat.router(service), *routers) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="any", max_retries=0) as official,
    ):

        def ask(prompt, model="etude", **options):
            return official.chat.completions.create(model=model, messages=messages(prompt), **options)

        def stream(prompt, model="etude", **options):
            """The chunks, as the client puts them together."""
            with official.chat.completions.stream(model=model, messages=messages(prompt), **options) as events:
                return events.until_done().current_completion_snapshot

        client.official, client.ask, client.streamed = official, ask, stream
        yield client


def messages(prompt):
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def texts(completion):
    return [choice.message.content for choice in completion.choices]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def rate(client, reply, outcome, **more):
    return client.post("/v1/feedback", json={"id": reply.id, "outcome": outcome} | more)


def recorded(folder):
    with Project(folder, quiet=True) as project:
        return [attempt for run in project.runs() if run.kind == "serve" for attempt in project.attempts(run.id)]
