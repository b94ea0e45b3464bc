"""Projects with an agent that needs nothing but the standard library, or with a simulated user."""

import psutil

from etude import Project
from tests.projects import questions, served, write_project

CLIENT = """
import json, os, sys, time, urllib.error, urllib.request

URL, KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]

def post(route, key=KEY, **body):
    request = urllib.request.Request(f"{URL}/{route}", json.dumps(body).encode(), {"Authorization": f"Bearer {key}"})
    return json.load(urllib.request.urlopen(request))

def ask(*messages, **more):
    return post("chat/completions", model="gpt", messages=messages, **more)["choices"][0]["message"]

def say(text, role="user"):
    return {"role": role, "content": text}
"""

ASKS_ONCE = """
def run(prompt):
    return ask(say("Be brief.", "system"), say(prompt))["content"]
"""

DELEGATES = """
def run(prompt):
    history = [say("Lead.", "system"), say(prompt)]
    history.append(ask(*history))
    found = ask(say("Help.", "system"), say(history[-1]["content"]))["content"]
    history.append(say(f"Found: {found}"))
    history.append(ask(*history))
    shortened = [history[0], say("So far: " + history[-1]["content"]), say("Noted.", "assistant"), say("Now answer.")]
    return ask(*shortened)["content"]
"""
"""It has a sub-agent, and shortens its history with words that the model never wrote."""


def agent_project(folder, source, model, rows=None, agent=None, **tables):
    program = agent or {}
    named = {} if "command" in program else {"function": "agent.py:run"}
    tables = {"model": model, "agent": named | {"sandbox": "off"} | program, "collect": {"k": 1}} | tables
    write_project(folder, rows or questions(1), **{"env": {"entailment": "none"}} | tables)
    (folder / "agent.py").write_text(CLIENT + source)
    return folder


def collected(folder):
    with Project(folder, quiet=True) as project:
        return list(project.attempts(project.collect().run))


def said(conversation):
    return [message.text for message in conversation.prompt], [message.text for message in conversation.turns]


DESK = """
from etude import Environment, Message, Opening, Verdict
class Desk(Environment):
    def start(self, task, folder):
        return Opening([Message("system", "House rules."), *task.messages], brief="Your order is 42.")
    def grade(self, task, transcript):
        return Verdict.passed() if "42" in transcript.reply else Verdict.failed()
"""


def desk(folder, server, **tables):
    (folder / "desk.py").write_text(DESK)
    own = {"model": served(server), "tasks": {"env": "desk.py:Desk"}, "collect": {"k": 1}}
    return write_project(folder, questions(1), **own | tables)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
