import json
import re
from pathlib import Path

import pytest
import tomlkit

from tests.judges import judge_table
from tests.log_files import chat, write_lines
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, read_jsonl, served
from tests.skilled import HELPFUL, Script, files_in, recomputed, skill, stage_of, write_files


def respond(body):
    last = body["messages"][-1]["content"]
    if body["model"] == "marker":
        return f"Reason: So it is.\nScore: {10 * ('Assistant: yes' in last)}"
    if stage_of(body) == "draft":
        prompt = re.search(r"User: /polite (.*)", last)[1]
        return json.dumps({"prompt": "" if "0" in prompt else prompt, "rubric": ["It agrees."]})
    return Script()(body)


@pytest.fixture
def server():
    with ChatServer(respond) as server:
        yield server


@pytest.fixture
def folder(tmp_path, server):
    write_files(tmp_path / "polite", skill().files)
    tables = {"model": served(server, skill="polite"), "teacher": served(server, name="teacher"), "collect": {"k": 1}}
    (tmp_path / "etude.toml").write_text(tomlkit.dumps(tables | {"judge": judge_table(server)}))
    used = [chat(f"/polite May I have {n}?", "no", "That's wrong.", "yes") for n in range(1, 40)]
    write_lines(tmp_path / "log.jsonl", [*used, chat("Something unrelated", "A poem.", "No, shorter.", "Done.")])
    etude(tmp_path, "logs", "import", tmp_path / "log.jsonl", "--keep-near", "--jobs", 1)
    return tmp_path


def test_logs_that_never_use_the_skill_say_how_to_go_on(folder):
    write_files(folder / "polite", skill(front="---\nname: other\ndescription: Unused.\n---\n").files)
    assert "remove skill under [model]" in etude(folder, "skill", "improve")["advice"][0]
    assert "remove skill under [model]" in etude(folder, "logs", "tasks", status=2)["error"]


def test_with_logs_alone_a_patch_is_offered_and_marked_as_not_gated(folder, server):
    result = etude(folder, "skill", "improve")
    assert (result["promoted"], result["gated"], result["edits"]) == (False, False, [HELPFUL])
    assert result["model_calls"] == len(server.requests)
    scores = json.loads(Path(result["stages"][0]["file"]).read_text())
    assert {(one["score"], one["scorer"]) for one in scores} == {(0.25, "sign:corrected"), (1, "chat:marker")}
    assert "unrelated" not in json.dumps(server.requests)
    assert len(scores) <= 2 * 24  # the train part

    again = invoke(folder, "skill", "improve").stdout
    assert ("NOT GATED" in again, "Model calls: 0" in again) == (True, True)
    assert etude(folder, "skill", "diff") | {"diff": ""} == {"policy": result["candidate"], "proven": False, "diff": ""}
    assert result["candidate"] in etude(folder, "skill", "apply", status=2)["error"]
    assert "UNPROVEN" in invoke(folder, "skill", "apply", result["candidate"]).stdout
    assert files_in(folder / "polite") == files_in(Path(result["skill"]))
    assert "no [tasks] table" in etude(folder, "collect", status=2)["error"]


@pytest.mark.slow
def test_the_judge_counts_against_the_budget_and_what_it_failed_on_is_asked_again(folder, server):
    stopped = etude(folder, "skill", "improve", "--budget", 5)
    assert (stopped["budget_spent"], stopped["model_calls"], len(server.requests)) == (True, 5, 5)
    server.respond = lambda body: "No idea." if body["model"] == "marker" else respond(body)
    etude(folder, "skill", "improve")
    server.respond = respond
    assert recomputed(etude(folder, "skill", "improve"))[0] == "score"
    server.respond = lambda _: Response(500)
    assert recomputed(etude(folder, "skill", "improve")) == []


@pytest.mark.slow
def test_drafted_tasks_are_marked_keep_their_split_and_make_gating_possible(folder):
    assert etude(folder, "logs", "tasks", "--budget", 9)["budget_spent"]
    second = invoke(folder, "logs", "tasks", "--json")
    assert "Work ahead: 30 model calls" in second.stderr
    drafted = json.loads(second.stdout)
    rows = read_jsonl(folder / "tasks.jsonl")
    assert (drafted["requests"], drafted["model_calls"], drafted["dropped"]["not_standalone"]) == (39, 30, 3)
    assert {(row["origin"], *row["rubric"]) for row in rows} == {("model-written", "It agrees.")}
    assert "will not overwrite" in etude(folder, "logs", "tasks", status=2)["error"]

    with (folder / "etude.toml").open("a") as file:
        file.write('\n[tasks]\npath = "tasks.jsonl"\nenv = "rubric"\n')
    result = etude(folder, "skill", "improve", "--no-check")
    assert (result["promoted"], result["gated"]) == (True, True)
    learned_from = {one["task"].partition("#")[0] for one in json.loads(Path(result["stages"][0]["file"]).read_text())}
    groups = {split: {row["group"] for row in rows if row["split"] == split} for split in ("train", "dev")}
    assert (bool(learned_from & groups["train"]), learned_from & groups["dev"]) == (True, set())
