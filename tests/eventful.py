"""A project in which a little of everything has happened, with markup in every text that a user or a model writes."""

from contextlib import closing
from dataclasses import replace
from itertools import cycle

from etude import Message, Transcript, Verdict
from etude.core.attempts import Attempt, Score
from etude.core.messages import ToolCall, ToolSpec
from etude.store.store import Store
from tests.loopback import ChatServer, completion
from tests.projects import etude, questions
from tests.skilled import HELPFUL, Script, skill_project

MARKUP = """"'></pre></textarea></title><img src=x onerror=alert(1)><script>alert(2)</script>&amp;?#/"""
WRONG = f"no {MARKUP}"


def named(task):
    return f"{task} {MARKUP}"


def write_eventful(folder):
    """Three train tasks pass half the time. The skill's edit fixes eleven of twelve dev tasks, and breaks `dev-5`."""
    rows = [row | {"id": named(row["id"]), "prompt": named(row["prompt"])} for row in questions(10, 12, 3)]
    wavering = {f"train {number}?": cycle(["yes", WRONG]) for number in range(3)}

    def student(system, prompt):
        asked, told = prompt.removesuffix(f" {MARKUP}"), HELPFUL in system
        if asked in wavering and not told:
            return completion(next(wavering[asked]))
        return completion("yes" if told != (asked == "dev 5?") else WRONG)

    with ChatServer(Script(f"{HELPFUL} {MARKUP}", student=student)) as server:
        etude(skill_project(folder, server, rows), "collect", "-k", 4, "--seed", 1)
        etude(folder, "pairs", "extract")
        assert etude(folder, "skill", "improve", "--no-check")["promoted"]
    with closing(Store(folder / ".etude")) as store, store.runs.working_on("tools", {"note": MARKUP}, print) as run:
        for step, loss in enumerate([2.0, 1.0, float("nan"), 0.5], start=1):
            store.metrics.record(run, step, {"loss": loss, MARKUP: step})
        for attempt in with_tools(run):
            store.attempts.add(attempt)
        store.scores.add([Score(with_tools(run)[0].id, named("judge"), "1", 0.25, notes=named("It never looked."))])
        store.runs.finish(run, {})
    return folder


def with_tools(run):
    """A chain that passes on its retry, a broken guard, and an error."""
    call = ToolCall(named("call"), named("search"), named("query"))
    turns = (
        Message("assistant", "", named("I should search."), (call,)),
        Message("tool", named("Nothing found."), call_id=call.id),
        Message("assistant", "\nthe first line is empty"),
    )
    tools = (ToolSpec(call.name, named("Searches."), {}),)
    transcript = Transcript((Message("user", named("Look it up.")),), turns, tools)
    verdict = Verdict.failed(named("Cite a source."), cause="format", rewards={MARKUP: 0.5}, details={MARKUP: 1})
    first = Attempt(run, named("tools"), "digest", None, 0, 0, transcript, verdict)
    return [
        first,
        replace(first, retry=1, verdict=Verdict.passed(rewards={MARKUP: 1})),
        replace(first, chain=1, verdict=Verdict.failed(cause="guard")),
        replace(first, chain=2, verdict=Verdict.error(named("The grader is down."))),
    ]
