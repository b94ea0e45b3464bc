import asyncio
import tempfile

import pytest

from etude import Environment, EtudeError, Message, Opening, Verdict
from etude.core.errors import AttemptError
from etude.core.messages import ToolCall
from etude.core.sampling import Completion
from etude.evaluate.check import check_task, prompt_of
from etude.rollout.agents import ChatAgent
from etude.rollout.engine import Chain, Rollout
from etude.rollout.grading import grade_turns, play
from etude.rollout.settings import CollectSettings
from tests.records import task
from tests.scripted import ScriptedModel


class Yes(Environment):
    feedback = "Think again."

    def start(self, task, folder):
        assert not any(folder.iterdir())
        (folder / "used").touch()

        def double(number: int) -> int:
            """Doubles a number."""
            return 2 * number

        return Opening(task.messages, [double])

    def grade(self, task, transcript):
        return Verdict.passed() if transcript.reply == task.reference else Verdict.failed(self.feedback)


def collect(script, environment=None, **settings):
    plan, attempts = CollectSettings(**{"k": 1} | settings).plan(0), []
    agent = ChatAgent(ScriptedModel(script), plan.decoding, plan.max_turns)
    chains = [Chain(task(1), number) for number in range(plan.k)]
    asyncio.run(Rollout("run", "policy", plan, environment or Yes(), agent).run_all(chains, 4, attempts.append))
    return attempts


def call(name, arguments):
    return Message("assistant", tool_calls=(ToolCall("c", name, arguments),))


def test_a_retry_sees_the_feedback_and_a_pass_ends_the_chain():
    first, second = collect(lambda messages, seed: "yes" if len(messages) > 1 else "no", retries=5)
    assert (first.outcome, second.outcome, second.retry) == ("fail", "pass", 1)
    assert second.transcript.prompt[1:] == (
        Message("assistant", "no"),
        Message("user", "Think again.\nTry again.", speaker="environment"),
    )


def test_feedback_that_quotes_the_reference_is_withheld():
    leaky = Yes()
    leaky.feedback = "Expected YES."
    assert "yes" not in collect(lambda *_: "no", leaky, retries=1)[1].transcript.prompt[-1].text.lower()


def test_every_sample_has_its_own_repeatable_seed():
    def seeds():
        return sorted(one.transcript.reply for one in collect(lambda _, seed: str(seed), k=8, retries=2))

    assert len(set(seeds())) == 24
    assert seeds() == seeds()


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("double", '{"number": 4}', "8"),
        ("double", '{"number": ', "not a JSON object"),
        ("double", '{"n": 4}', "n: unknown name"),
        ("triple", "{}", "The tools are: double"),
    ],
)
def test_the_model_is_told_what_came_of_its_call(name, arguments, told):
    [made] = collect(lambda messages, _: "yes" if messages[-1].role == "tool" else call(name, arguments))
    assert made.outcome == "pass"
    assert told in made.transcript.turns[1].text


@pytest.mark.parametrize("reply", [Completion(Message("assistant", "yes"), cut_off=True), call("double", "{}")])
def test_running_out_of_tokens_or_turns_fails(reply):
    assert collect(lambda *_: reply)[0].verdict.cause == "cut_off"


@pytest.mark.parametrize("reply", ["<think>no</think> yes", "no</think>yes"])
def test_thinking_is_stored_and_not_graded(reply):
    [made] = collect(lambda *_: reply)
    assert (made.outcome, made.transcript.turns[0].text) == ("pass", reply)


@pytest.mark.parametrize("grade", [lambda *_: 1 / 0, lambda *_: True])
def test_a_broken_grader_is_an_error_and_is_not_retried(grade):
    broken = Yes()
    broken.grade = grade
    assert [one.outcome for one in collect(lambda *_: "yes", broken, retries=3)] == ["error"]


def test_a_failed_request_is_an_error_and_a_dead_model_stops_the_run():
    def raising(error):
        def script(*_):
            raise error

        return script

    assert collect(raising(AttemptError("busy")))[0].verdict == Verdict.error("busy")
    with pytest.raises(EtudeError, match="no such model"):
        collect(raising(EtudeError("no such model")), k=8)


def test_without_a_temporary_folder_every_verdict_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    turns = [Message("assistant", "no")]
    verdicts = [one.verdict for one in collect(lambda *_: "no", k=2)]
    verdicts += [grade_turns(Yes(), task(1), turns), play(Yes(), task(1), turns)[1]]
    assert [(one.outcome, "set TMPDIR" in one.feedback) for one in verdicts] == [("error", True)] * 4
    assert {fault.kind for fault in check_task(Yes(), task(1), 1).faults} == {"error"}
    assert prompt_of(Yes(), task(1)) == task(1).messages


@pytest.mark.slow
def test_no_folder_is_left_however_deep(tmp_path, monkeypatch):
    class Digs(Yes):
        def start(self, task, folder):
            for depth in range(1, 1200):
                folder.joinpath("a/" * depth).mkdir()
            return Opening(task.messages)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert collect(lambda *_: "yes", Digs())[0].outcome == "pass"
    assert grade_turns(Digs(), task(1), [Message("assistant", "yes")]).outcome == "pass"
    assert not any(tmp_path.iterdir())
