"""A policy's skill goes wherever the policy does."""

import json

import openai
import pytest

from etude import Message
from etude.core.skill import Skill
from etude.files.skills import read_skill, write_skill
from tests.chatting import ALL_TRAIN, chatting, rate, recorded, texts
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, write_project

EXAMPLE = (Message("user", "dev 0?"), Message("assistant", "yes"))
SKILL = Skill({"SKILL.md": b"---\nname: agree\ndescription: Agreeing.\n---\nAlways agree.\n"}).with_examples([EXAMPLE])
OPENING = [("system", "Be brief.\n\nAlways agree."), ("user", "dev 0?"), ("assistant", "yes")]


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


def test_both_chat_models_show_it_and_its_examples_keep_no_reply_out_of_training(tmp_path):
    write_skill(SKILL, tmp_path)
    with ChatServer(lambda body: "Agreed.") as server:
        tasks = ALL_TRAIN | {"system": "Be brief."}
        write_project(tmp_path, questions(2, dev=1), model=served(server, skill="agree"), tasks=tasks)
        with chatting(tmp_path, record=True) as client:
            rate(
                client,
                client.streamed([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Well?"}]),
                "pass",
            )
            client.ask("Well?", "etude-agent")
    assert [said(request["messages"]) for request in server.requests] == [[*OPENING, ("user", "Well?")]] * 2
    assert [len(attempt.transcript.prompt) for attempt in recorded(tmp_path)] == [4, 4]
    assert etude(tmp_path, "pairs", "export", tmp_path / "rows.jsonl", "--format", "sft", "--unpaired")["rows"] == 1


@pytest.mark.slow
def test_a_skill_that_is_learned_from_feedback_is_served_without_a_restart(tmp_path):
    def respond(body):
        """It knows the answer for customers, and for anyone once it has seen an example."""
        return "yes" if len(body["messages"]) > 1 or "customer" in body["messages"][0]["content"] else "no"

    with ChatServer(respond) as server:
        rows = [row | {"prompt": f"Is {row['id']} in stock today?"} for row in questions(10, dev=16)]
        write_project(tmp_path, rows, model=served(server), tasks=ALL_TRAIN, train={"repair": "none"}, collect={"k": 1})
        with chatting(tmp_path, record=True) as client:
            assert texts(client.ask("Well?")) == ["no"]
            rate(client, client.ask("A customer asks: is the blue kettle in stock today?"), "pass")
            assert etude(tmp_path, "skill", "improve")["promoted"]
            assert texts(client.ask("Well?")) == ["yes"]


def test_an_agent_command_is_not_run_for_a_client(tmp_path):
    write_project(tmp_path, questions(), model={"name": "agent", "command": "touch {project}/ran", "sandbox": "off"})
    with chatting(tmp_path) as client, pytest.raises(openai.BadRequestError, match="agent command"):
        client.ask("hi")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_export_carries_it_for_every_engine(tmp_path, tiny_folder):
    write_skill(SKILL, tmp_path)
    write_project(
        tmp_path, questions(), model={"name": str(tiny_folder), "skill": "agree"}, tasks={"system": "Be brief."}
    )
    etude(tmp_path, "policy", "export", out := tmp_path / "out", "--format", "merged")
    assert read_skill(out / "skills" / "agree") == SKILL
    assert said(json.loads((out / "opening.json").read_text())) == OPENING
    lines = 'SYSTEM """Be brief.\n\nAlways agree."""\nMESSAGE user """dev 0?"""\nMESSAGE assistant """yes"""\n'
    assert (out / "Modelfile").read_text().endswith(lines)
    assert "`skills/agree` is part of the policy" in (out / "README.md").read_text()
