import asyncio
import json
import sys
from typing import Annotated, Literal, NotRequired, TypedDict

import psutil
import pytest
from pydantic import BaseModel, Field

from etude import Environment, InputError, McpServer, Opening, Task, Verdict
from etude.core.messages import Message, ToolCall
from etude.core.sampling import Decoding
from etude.envs.tools import Tool
from etude.net.event_loops import complete
from etude.rollout.agents import ChatAgent
from etude.rollout.engine import Chain, Rollout
from etude.rollout.grading import play
from etude.rollout.settings import Plan
from etude.rollout.user import DONE
from tests.agents import DESK, collected, desk, is_alive
from tests.chatting import until
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, questions, served, start, wait_until, write_project
from tests.scripted import ScriptedModel

TASK = Task("t", (Message("user", "Go."),))
PLAN = Plan(Decoding(0, 16), 1, 0, 4, 0)


class Address(TypedDict):
    """Where to."""

    city: str
    floor: NotRequired[int]


class Parcel(BaseModel):
    kilos: Annotated[float, Field(gt=0)]


class Tree(BaseModel):
    branches: list["Tree"] = []


def called(name, /, **arguments):
    return ToolCall("1", name, json.dumps(arguments))


class Given(Environment):
    def __init__(self, opening):
        self.opening = opening

    async def start(self, task, folder):
        return self.opening(folder)

    async def grade(self, task, transcript):
        await asyncio.sleep(0)
        if transcript.reply == "break":
            raise OSError("the grader broke")
        return Verdict.passed(details={"results": [one.text for one in transcript.turns if one.role == "tool"]})


def attempts(opening, *calls, count=1, reply="done"):
    def script(messages, seed):
        return Message("assistant", tool_calls=calls) if calls and len(messages) == 1 else reply

    made, rollout = (
        [],
        Rollout("run", "policy", PLAN, Given(opening), ChatAgent(ScriptedModel(script), PLAN.decoding, 4)),
    )
    complete(rollout.run_all([Chain(TASK, number) for number in range(count)], count, made.append))
    return made


def test_typed_dicts_and_models_are_described_in_place_and_checked():
    def send(stops: list[Address] | None, parcel: Parcel, speed: Literal["slow", "fast"] = "slow") -> Parcel:
        return Parcel(kilos=parcel.kilos + stops[0].get("floor", 0))

    tool = Tool.of(send)
    [stops, _], text = tool.spec.parameters["properties"]["stops"]["anyOf"], json.dumps(tool.spec.parameters)
    assert (stops["items"]["required"], stops["items"]["description"], "$ref" in text) == (["city"], "Where to.", False)
    assert tool.run(called("send", stops=[{"city": "Graz", "floor": 2}], parcel={"kilos": 1})) == '{"kilos": 3.0}'
    refusal = tool.run(called("send", stops=[{}], parcel={"kilos": 0}))
    assert refusal == "Error: stops.0.city: Field required; parcel.kilos: Input should be greater than 0"


def test_a_model_that_holds_itself_keeps_its_references():
    def count(tree: Tree) -> int:
        return len(tree.branches)

    assert "Tree" in Tool.of(count).spec.parameters["$defs"]
    assert Tool.of(count).run(called("count", tree={"branches": [{}, {}]})) == "2"


def test_async_tools_of_more_attempts_than_there_are_threads_wait_together_on_one_loop():
    everyone = asyncio.Barrier(40)

    async def meet(name: str) -> str:
        await asyncio.wait_for(everyone.wait(), 30)
        if not name:
            raise ValueError("say who")
        return f"met {name}"

    made = attempts(
        lambda _: Opening(TASK.messages, [meet]), called("meet", name="a"), called("meet", name=""), count=40
    )
    assert [one.verdict.details["results"] for one in made] == [["met a", "Error: say who"]] * 40


def test_a_solution_is_played_with_async_tools_too():
    async def double(number: int) -> int:
        return 2 * number

    turns = [Message("assistant", tool_calls=(called("double", number=4),)), Message("assistant", "8")]
    assert play(Given(lambda _: Opening(TASK.messages, [double])), TASK, turns)[1].details == {"results": ["8"]}


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("tool", "reply", "outcome", "tries"),
    [("", "done", "pass", 1), ("", "break", "error", 1), ("fall", "done", "fail", 2)],
)
def test_the_teardown_runs_once_for_each_start_while_the_folder_is_there(asynchronous, tool, reply, outcome, tries):
    ended = []

    def fall() -> str:
        raise KeyError

    def opening(folder):
        async def later():
            ended.append(folder.is_dir())

        return Opening(TASK.messages, [fall], teardown=later if asynchronous else lambda: ended.append(folder.is_dir()))

    [made] = attempts(opening, *[called(tool)] * bool(tool), reply=reply)
    assert (made.outcome, ended) == (outcome, [True] * tries)


def test_the_teardown_runs_when_the_run_is_cancelled():
    ended = []

    async def main():
        loop, waiting = asyncio.get_running_loop(), asyncio.Event()

        async def hang() -> str:
            loop.call_soon_threadsafe(waiting.set)
            await asyncio.sleep(60)

        model = ScriptedModel(lambda *_: Message("assistant", tool_calls=(called("hang"),)))
        environment = Given(lambda _: Opening(TASK.messages, [hang], teardown=lambda: ended.append(True)))
        rollout = Rollout("run", "policy", PLAN, environment, ChatAgent(model, PLAN.decoding, 4))
        running = asyncio.create_task(rollout.run_all([Chain(TASK, 0)], 1, print))
        await waiting.wait()
        running.cancel()
        await asyncio.wait([running])

    complete(main())
    assert ended == [True]


SERVER = '''
import os, sys, threading, time
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("counter", log_level="CRITICAL")

@server.tool()
def add(a: int, b: int) -> int:
    """Their sum."""
    if a < 0:
        raise ToolError("no debts")
    return a + b + int(os.environ.get("EXTRA", 0))

@server.tool()
def die() -> str:
    os._exit(1)

threading.Thread(target=time.sleep, args=(600,)).start()  # so that it outlasts the end of its input
server.run(*sys.argv[1:2], **({"port": int(sys.argv[2])} if sys.argv[2:] else {}))
'''


@pytest.fixture
def command(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    return [sys.executable, tmp_path / "server.py"]


@pytest.mark.slow
def test_an_mcp_servers_tools_are_offered_and_it_ends_with_the_attempt(command):
    before, server = set(psutil.Process().children(recursive=True)), McpServer(command, env={"EXTRA": "100"})
    [made] = attempts(lambda _: Opening(TASK.messages, [server]), called("add", a=1, b=2), called("add", a=-1, b=2))
    assert [(tool.name, tool.description) for tool in made.transcript.tools] == [("add", "Their sum."), ("die", "")]
    right, refused = made.verdict.details["results"]
    assert (right, refused.startswith("Error: "), "no debts" in refused) == ("103", True, True)
    until(lambda: not any(map(is_alive, set(psutil.Process().children(recursive=True)) - before)))


@pytest.mark.slow
def test_an_mcp_server_that_dies_or_does_not_start_is_an_error(command):
    [died] = attempts(lambda _: Opening(TASK.messages, [McpServer(command)]), called("die"))
    [absent] = attempts(lambda _: Opening(TASK.messages, [McpServer([sys.executable, "-c", "exit('no key')"])]))
    assert (died.outcome, absent.outcome) == ("error", "error")
    assert "failed in die" in died.verdict.feedback
    assert absent.verdict.feedback.endswith("did not start: no key")


@pytest.mark.slow
def test_an_mcp_server_at_a_url(command):
    with ChatServer(print) as free:
        port = free.port
    process = psutil.Popen([*command, "streamable-http", str(port)])
    try:
        wait_until(lambda: any(one.status == "LISTEN" for one in process.net_connections()), process)
        server = McpServer(url=f"http://127.0.0.1:{port}/mcp")
        [made] = attempts(lambda _: Opening(TASK.messages, [server]), called("add", a=1, b=2))
    finally:
        process.kill()
        process.wait()
    assert made.verdict.details["results"] == ["3"]


@pytest.mark.slow
def test_kill_9_leaves_no_mcp_server(command, tmp_path):
    (tmp_path / "tools.py").write_text(f"""
from etude import Environment, McpServer, Opening
class Tools(Environment):
    def start(self, task, folder):
        return Opening(task.messages, [McpServer({[*map(str, command)]})])
    def grade(self, task, transcript): ...
""")
    with ChatServer(print, latency=600) as server:
        tables = {"model": served(server), "tasks": {"env": "tools.py:Tools"}, "collect": {"k": 1}}
        process = start(write_project(tmp_path, questions(1), **tables), "collect")
        wait_until(lambda: server.requests, process)
        started = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate()
    assert len(started) == 2
    until(lambda: not any(map(is_alive, started)))


def converse(user):
    def respond(body):
        last = body["messages"][-1]["content"]
        if body["model"] == "person":
            return user(last)
        return completion("Order 42 is on its way." if "42" in last else "Which order?", reasoning_content="Hidden.")

    return ChatServer(respond)


def test_a_simulated_user_has_a_brief_that_the_policy_never_sees(tmp_path):
    with converse(lambda last: "It is 42." if last == "Which order?" else f"Thanks. {DONE}") as server:
        [made] = collected(desk(tmp_path, server, user=served(server, name="person")))
        to_user, to_policy = (
            json.dumps([one for one in server.requests if one["model"] == name]) for name in ("person", "scripted")
        )
        assert etude(tmp_path, "ask", "Where is it?")["reply"] == "Which order?"
    turns = [(one.role, one.text) for one in made.transcript.turns]
    assert turns == [("assistant", "Which order?"), ("user", "It is 42."), ("assistant", "Order 42 is on its way.")]
    assert (made.outcome, "Your order is" in to_user, "Your order is" in to_policy) == ("pass", True, False)
    assert "House rules" not in to_user
    assert "Hidden" not in to_user


@pytest.mark.parametrize(
    "failure", [Response(503), Response(400, "context length"), "", completion("", finish_reason="content_filter")]
)
def test_whatever_goes_wrong_with_the_user_is_an_error(tmp_path, failure):
    with converse(lambda _: failure) as server:
        result = etude(desk(tmp_path, server, user=served(server, name="person")), "collect", status=1)
    assert (result["errors"], result["failed"], "the simulated user" in result["first_error"]) == (1, 0, True)


def test_a_brief_needs_a_model_to_play_it(tmp_path):
    with converse(print) as server, pytest.raises(InputError, match=r"\[user\] table"):
        collected(desk(tmp_path, server))


def test_an_attempt_in_which_the_user_has_told_something_is_not_retried(tmp_path):
    with converse(lambda last: "It is 42." if last == "Which order?" else DONE) as server:
        desk(tmp_path, server, user=served(server, name="person"), collect={"k": 1, "retries": 2})
        (tmp_path / "desk.py").write_text(DESK.replace('"42" in', '"43" in'))
        assert [one.outcome for one in collected(tmp_path)] == ["fail"]
