import pytest

from etude.core.progress import Progress
from etude.data.targets import verified_targets
from etude.data.trainable import Trainable
from etude.project.context import ProjectContext
from etude.scaffold.requests import from_proxy
from tests.agents import said
from tests.chatting import ALL_TRAIN, chatting, messages, recorded
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, write_project

HELD_OUT = "Which of the two ferries leaves the north pier first on Sundays?"


@pytest.fixture
def client(tmp_path):
    rows = [*questions(1), {"prompt": HELD_OUT, "reference": "yes", "split": "dev"}]
    with ChatServer(lambda body: f"re: {body['messages'][-1]['content']}") as server:
        write_project(tmp_path, rows, model=served(server), tasks=ALL_TRAIN, env={"entailment": "none"})
        with chatting(tmp_path, record=True) as client:
            client.within = lambda episode, prompt: client.ask(prompt, extra_headers={"X-Etude-Episode": episode})
            client.rate = lambda **feedback: client.post("/v1/feedback", json=feedback)
            yield client


def targets(folder):
    context = ProjectContext(folder, Progress())
    try:
        found = verified_targets(Trainable(context).rated(), 9)
    finally:
        context.close()
    return [said(conversation) for one in found for conversation in one.transcript.as_sampled]


def two_steps(client, episode):
    client.within(episode, "plan")
    client.official.responses.create(model="etude", input="look", extra_headers={"X-Etude-Episode": episode})
    return client.within(episode, [*messages("plan"), {"role": "assistant", "content": "re: plan"}, *messages("go")])


def test_calls_that_share_a_header_are_one_attempt_which_feedback_names(client, tmp_path):
    client.within("other", "plan")
    two_steps(client, "ann@example.org")
    assert client.rate(episode="ann@example.org", outcome="pass").json()["outcome"] == "pass"
    assert [(one.outcome, one.transcript.reply) for one in recorded(tmp_path)] == [
        (None, "re: plan"),
        ("pass", "re: go"),
    ]
    assert targets(tmp_path) == [(["plan"], ["re: plan", "go", "re: go"]), (["look"], ["re: look"])]
    assert not any(b"ann@example" in file.read_bytes() for file in (tmp_path / ".etude").glob("etude.db*"))
    assert client.rate(episode="unknown", outcome="pass").status_code == 404


def test_feedback_does_not_vouch_for_later_calls(client, tmp_path):
    client.rate(id=client.within("a", "first").id, outcome="pass")
    client.within("a", "second")
    assert (len(recorded(tmp_path)), targets(tmp_path)) == (2, [(["first"], ["re: first"])])


def test_an_episode_whose_sub_agent_asks_a_dev_task_is_not_trained_on(client, tmp_path):
    for prompt in ("plan", HELD_OUT, "end"):
        client.within("a", prompt)
    client.rate(episode="a", outcome="pass")
    assert targets(tmp_path) == []


@pytest.mark.parametrize(
    ("feedback", "outcome"),
    [({"score": 1}, "pass"), ({"score": 0.8}, "fail"), ({"score": 0.8, "outcome": "pass"}, "pass")],
)
def test_a_score_is_kept_and_only_the_best_passes_by_itself(client, tmp_path, feedback, outcome):
    client.rate(id=client.ask("Hello?").id, **feedback)
    assert [(one.outcome, one.verdict.score) for one in recorded(tmp_path)] == [(outcome, feedback["score"])]


def test_a_correction_is_a_verified_target_and_a_pair_until_other_feedback_replaces_it(client, tmp_path):
    reply = client.ask("Hello?")
    client.rate(id=reply.id, correction="First.")
    assert client.rate(id=reply.id, correction="Write to bo@example.org.").json()["outcome"] == "fail"
    assert targets(tmp_path) == [(["Hello?"], ["Write to <email>."])]
    assert etude(tmp_path, "pairs", "extract")["created"] == 1
    client.rate(id=reply.id, outcome="fail")
    assert (targets(tmp_path), len(recorded(tmp_path))) == ([], 1)


def test_of_a_corrected_episode_only_the_correction_carries_loss(client, tmp_path):
    two_steps(client, "a")
    client.rate(episode="a", correction={"tool_calls": [{"function": {"name": "go", "arguments": {"far": True}}}]})
    assert targets(tmp_path) == [(["plan", "re: plan", "go"], [""])]


@pytest.mark.parametrize(
    "feedback",
    [{}, {"episode": "a", "score": 1}, {"score": 1.1}, {"correction": " "}, {"correction": "a", "outcome": "pass"}],
)
def test_feedback_that_says_nothing_or_two_things_is_refused(client, feedback):
    assert client.rate(id="a", **feedback).status_code == 422


def test_distilling_reads_an_episode_call_by_call(client, tmp_path):
    two_steps(client, "a")
    rows = from_proxy(tmp_path).rows.splitlines()
    assert sorted(row.rpartition("re: ")[2].partition('"')[0] for row in rows) == ["go", "look", "plan"]
