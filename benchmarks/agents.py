"""Users' agents against a scripted server on loopback: other people's frameworks at once, and the endpoint's delay.

`gain` runs the `agent` template with its real model.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.demo import etude
from tests.agents import agent_project, collected
from tests.loopback import ChatServer, completion
from tests.projects import served

SDK = """
from agents import Agent, Runner, function_tool

@function_tool
def look(order: str) -> str:
    "The order's code."
    return order.replace("order", "code")

async def run(prompt):
    result = Runner.run_streamed(Agent(name="clerk", instructions="Look it up.", tools=[look]), prompt)
    async for _ in result.stream_events():
        pass
    return result.final_output
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

agent = Agent(OpenAIChatModel("gpt-4o"), instructions="Look it up.")

@agent.tool_plain
def look(order: str) -> str:
    "The order's code."
    return order.replace("order", "code")

def run(prompt):
    return agent.run_sync(prompt).output
"""
MINI = [
    str(Path(sys.executable).with_name("mini")),
    "--agent-class",
    "default",
    "-m",
    "openai/gpt-4o",
    "-t",
    "{prompt}",
]
MINI += ["-o", "trajectory.json", "-c", "mini.yaml", "-c", "agent.system_template=Write your answer to {reply}."]
AGENTS = {"openai-agents": (SDK, {}), "pydantic-ai": (PYDANTIC_AI, {}), "mini-swe-agent": ("", {"command": MINI})}
OFFLINE = {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

TIMED = """
import http.client

def run(prompt):
    connections = [(http.client.HTTPConnection(url.split("/")[2]), []) for url in (prompt, URL)]
    history = [say("Be brief. " * 400, "system"), *[say("Go on. " * 40), say("I will. " * 40, "assistant")] * 5]
    for number in range(300):
        body = json.dumps({"model": "gpt", "messages": [*history, say(str(number))]}).encode()
        for connection, seconds in connections:
            began = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {KEY}"})
            assert json.load(connection.getresponse())["choices"]
            seconds.append(time.perf_counter() - began)
    return [seconds for _, seconds in connections]
"""


def numbers_in(value):
    return set(re.findall(r"(?:order|code)-(\d+)", str(value)))


def run_at_once(name, folder, count):
    """Returns how many attempts passed with two calls of their own, and no other's. No reply comes until all ask."""

    async def respond(body):
        while len(server.requests) < count:
            await asyncio.sleep(0.05)
        [number], results = numbers_in(body), [one for one in body["messages"] if one["role"] == "tool"]
        if name != "mini-swe-agent":
            return (
                results[0]["content"]
                if results
                else completion("", tool_calls=[("look", {"order": f"order-{number}"})])
            )
        command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if results else f"echo code-{number} > .etude-reply"
        return completion("", tool_calls=[("bash", {"command": command})])

    source, agent = AGENTS[name]
    rows = [
        {"id": str(at), "prompt": f"Find order-{at}.", "reference": f"code-{at}", "split": "train"}
        for at in range(count)
    ]
    with ChatServer(respond) as server, patch.dict(os.environ, OFFLINE, MSWEA_GLOBAL_CONFIG_DIR=str(folder / "mini")):
        model = served(server, concurrency=count)
        made = collected(
            agent_project(folder, source, model, rows, agent | {"concurrency": count}, env={"match": "exact"})
        )

    def is_right(attempt):
        said = attempt.transcript.conversations or ()
        calls = [sum(turn.role == "assistant" for turn in one.turns) for one in said]
        return attempt.outcome == "pass" and calls == [2] and numbers_in(said) == {attempt.task_id}

    for attempt in made:
        if not is_right(attempt):
            print(attempt.verdict, attempt.transcript, file=sys.stderr)
    return sum(map(is_right, made))


def delay(folder):
    with ChatServer(lambda body: completion("Done. " * 40)) as server:
        rows = [{"prompt": server.url, "reference": "-", "split": "train"}]
        [made] = collected(agent_project(folder, TIMED, served(server), rows, collect={"k": 1, "max_turns": 300}))
    direct, through = (1000 * statistics.median(seconds) for seconds in json.loads(made.transcript.reply))
    print(f"300 calls of 7 KB each way, in turns: median {direct:.1f} ms direct, and {through:.1f} ms through Etude")


def gain(folder):
    if not (folder / "etude.toml").exists():
        etude("init", folder, "--template", "agent")
    measured = etude("-C", folder, "improve")
    result, [made] = measured.result, measured.result["rounds"]
    print(f"solved {made['solved']} in {made['collection']['attempts']} attempts; promoted: {result['promoted']}")
    for name, part in (("dev", result["gate"]["dev"]), ("test", result["test"])):
        rates = f"{part['before']:.1%} -> {part['after']:.1%} of {part['n']}"
        print(f"  {name}: {rates}; the fixed tasks had failed as {part['fixed_from']}")
    print(f"  p = {result['gate']['p_value']:.2g}; {measured.seconds / 60:.1f} min, {measured.peak_gb:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"of {', '.join(AGENTS)}, delay and gain; by default all"
    )
    parser.add_argument("--at-once", type=int, default=32)
    parser.add_argument("--folder", type=Path, help="in which `gain` can be resumed")
    options = parser.parse_args()
    for job in options.jobs or [*AGENTS, "delay", "gain"]:
        with tempfile.TemporaryDirectory() as scratch:
            if job in AGENTS:
                right = run_at_once(job, Path(scratch), options.at_once)
                print(f"{job}: {right} of {options.at_once} attempts passed, each with its own calls alone", flush=True)
            else:
                delay(Path(scratch)) if job == "delay" else gain(options.folder or Path(scratch))


if __name__ == "__main__":
    main()
