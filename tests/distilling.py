"""Requests without answers, and a teacher that knows them, for the encoder of `tests.racing`."""

import json
import random
import re

from tests.projects import served, write_project
from tests.racing import FILLER, TOPICS, message

SYSTEM = "Name the topic."


def requests(count=600, seed=0, mixed=0.1):
    """A `mixed` share is about two topics, and then the filler decides, which the encoder all but ignores."""
    dice, topics = random.Random(seed), list(TOPICS)
    texts = (message(dice.sample(topics, 1 + (dice.random() < mixed)), dice) for _ in range(count))
    return [{"id": f"r{at}", "group": f"g{at}", "prompt": text} for at, text in enumerate(texts)]


def topic_of(text):
    named = [topic for topic, words in TOPICS.items() if set(words.split()) & set(text.split())]
    return named[sum(map(int, re.findall(r"\d+", text))) % len(named)] if named else "other"


def teach(body):
    return topic_of(body["messages"][-1]["content"])


def asked(server):
    return [body["messages"][-1]["content"] for body in server.requests]


def chat(text, system=SYSTEM):
    return [{"role": "system", "content": system}, {"role": "user", "content": text}]


def strange(count, seed=0):
    """In words that no train request has."""
    dice = random.Random(seed)
    return [" ".join(["refund", "parcel", "late", *dice.sample(FILLER, 3)]) for _ in range(count)]


def distill_project(folder, server, encoder, rows=None, **tables):
    tables["tasks"] = {"system": SYSTEM} | tables.get("tasks", {})
    tables.setdefault("model", served(server, name="student"))
    train = {"encoder": str(encoder), "methods": ["head"]} | tables.pop("train", {})
    return write_project(folder, rows or requests(), teacher=served(server), train=train, **tables)


def log_line(text, reply, system=SYSTEM, model="scripted", finish="stop"):
    response = {"choices": [{"message": {"role": "assistant", "content": reply}, "finish_reason": finish}]}
    return json.dumps({"request": {"model": model, "messages": chat(text, system)}, "response": response}) + "\n"
