"""Projects with an agent of the user's, which needs nothing but the standard library."""

from etude import Project
from tests.projects import questions, write_project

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
