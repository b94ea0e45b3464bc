import json
import shutil
from pathlib import Path

import pytest
import skills_ref

from etude import Project
from etude.core.messages import to_chat
from etude.core.skill import EXAMPLES
from etude.methods.weights import WeightLearner
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, served, write_project
from tests.skilled import (
    FRONT,
    HELPFUL,
    TASKS,
    Script,
    files_in,
    recomputed,
    skill,
    skill_project,
    stage_of,
    write_files,
)

pytestmark = pytest.mark.slow

STAGES = ["score", "select", "map", "reduce", "patch", "screen"]


def improve(folder, *options):
    return etude(folder, "skill", "improve", "--no-check", *options)


def artifact(result, name):
    return json.loads(Path(next(one["file"] for one in result["stages"] if one["name"] == name)).read_text())


def outcome(result):
    return result["promoted"], result["candidate"], result["improvement"]["gate"], files_in(Path(result["skill"]))


def test_a_helpful_edit_is_promoted_and_reaches_the_users_folder_only_on_apply(tmp_path):
    with ChatServer(Script("Keep to one word.", HELPFUL)) as server:
        own = files_in(skill_project(tmp_path, server, train={"repair": "reference"}) / "polite")
        result = improve(tmp_path)
        assert (result["promoted"], result["gated"], recomputed(result)) == (True, True, STAGES)
        assert (result["model_calls"], result["edits"]) == (len(server.requests), ["Keep to one word.", HELPFUL])
        assert etude(tmp_path, "ask", "Well?")["reply"] == "yes"
    assert [one["role"] for one in artifact(result, "patch")["patches"]] == ["mitigate_failure", "promote_success"]
    taught = json.dumps([body for body in server.requests if stage_of(body)])
    assert ("train 0?" in taught or "train 1?" in taught, "dev " in taught, "test " in taught) == (True, False, False)
    assert files_in(tmp_path / "polite") == own
    assert f"+{HELPFUL}\n" in etude(tmp_path, "skill", "diff")["diff"]

    assert etude(tmp_path, "skill", "apply")["proven"]
    edited = {"SKILL.md": f"{FRONT}Be brief.\n\nKeep to one word.\n\n{HELPFUL}\n".encode()}
    assert files_in(tmp_path / "polite") == files_in(Path(result["skill"])) == own | edited
    assert skills_ref.validate(tmp_path / "polite") == skills_ref.validate(Path(result["skill"])) == []
    assert "nothing to apply" in etude(tmp_path, "skill", "apply", status=2)["error"]

    etude(tmp_path, "skill", "rollback")
    assert files_in(tmp_path / "polite") == own
    history = invoke(tmp_path, "skill", "history").stdout
    assert ("promoted   better" in history, "rolled back" in history) == (True, True)
    assert etude(tmp_path, "policy", "rollback")["id"] == result["improvement"]["baseline"]


def test_an_edit_is_written_from_its_attempts_and_a_harmful_second_one_does_not_sink_the_first(tmp_path):
    def student(system, prompt):
        return "yes" if HELPFUL in system and "Refuse" not in system else "no"

    with ChatServer(Script(HELPFUL, "Refuse it all.", student=student)) as server:
        result = improve(skill_project(tmp_path, server, train={"repair": "reference"}))
    failures, successes = (body["messages"][-1]["content"] for body in server.requests if stage_of(body) == "patch")
    assert ("Assistant: no\nResult: failure" in failures, "A reply that passed: yes" in failures) == (True, True)
    assert ("Result: success" in failures, "Result: success" in successes) == (False, True)
    assert (result["promoted"], result["edits"]) == (True, [HELPFUL])


@pytest.mark.parametrize("edit", [HELPFUL, "Think first."])
def test_a_second_identical_run_makes_no_model_call(tmp_path, edit):
    with ChatServer(Script(edit, "Think twice about it all.")) as server:
        first = improve(skill_project(tmp_path, server), "--rounds", 2)
        second = improve(tmp_path, "--rounds", 2)
    assert (second["model_calls"], recomputed(second), len(server.requests)) == (0, [], first["model_calls"])
    assert (second["promoted"], second["improvement"]["gate"]) == (edit == HELPFUL, first["improvement"]["gate"])
    assert [one["file"] for one in second["stages"]] == [one["file"] for one in first["stages"]]


def test_a_changed_setting_reruns_only_from_its_stage(tmp_path):
    with ChatServer(Script()) as server:
        improve(skill_project(tmp_path, server))
        changes = [
            ({"skill": {"max_edit": 100}}, ["patch"]),
            ({"skill": {"max_tokens": 500}}, ["map", "reduce", "patch"]),
            ({"skill": {"evidence_tokens": 7000}}, ["select"]),
            ({"gate": {"temperature": 0.1}}, ["screen"]),
        ]
        for tables, stages in changes:
            assert recomputed(improve(skill_project(tmp_path, server, **tables))) == stages


def test_damage_to_any_artifact_changes_nothing(tmp_path):
    with ChatServer(Script()) as server:
        clean = improve(skill_project(tmp_path, server, questions(4, dev=6)))
        expected, state = outcome(clean), tmp_path / ".etude"
        assert clean["promoted"]
        files = [path for path in (state / "cache").rglob("*") if path.is_file() and path.name != "lock"]
        harms = [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:1])]
        harms.append(lambda path: path.write_bytes(path.read_bytes()[:-1] + b"!"))
        assert len(files) == 2 * len(STAGES) + 3
        for number, path in enumerate(sorted(files)):
            harms[number % 3](path)
            result = improve(tmp_path)
            assert (outcome(result), recomputed(result)) == (expected, [path.relative_to(state).parts[1]])
            assert result["model_calls"] == 0
        for harm in harms:
            for path in [*files, *state.glob("skills/*/*/SKILL.md"), *state.glob("skills/*.jsonl")]:
                harm(path)
            result = improve(tmp_path)
            assert (outcome(result), recomputed(result)) == (expected, STAGES)


def harmed(system, prompt):
    return "no" if "Edit" in system or prompt == "train 0?" else "yes"


def lucky_on_train(system, prompt):
    return "yes" if ("Edit" in system and prompt.startswith("train")) or prompt < "dev 4" else "no"


def harmed_on_dev(system, prompt):
    return "yes" if ("Edit" in system) == prompt.startswith("train") else "no"


def mixed_on_dev(system, prompt):
    return "yes" if ("Edit" in system) == (prompt.startswith("train") or prompt < "dev 5") else "no"


@pytest.mark.parametrize(
    ("student", "decision", "broken"),
    [
        (harmed, None, None),
        (lambda *_: "no", None, None),
        (lucky_on_train, "not enough evidence", 0),
        (harmed_on_dev, "worse", 8),
        (mixed_on_dev, "not enough evidence", 3),
    ],
    ids=["harmful", "neutral", "neutral, past the screen", "harmful, past the screen", "a higher mean"],
)
def test_harmful_and_neutral_edits_are_rejected(tmp_path, student, decision, broken):
    with ChatServer(Script("Edit.", student=student)) as server:
        result = improve(skill_project(tmp_path, server))
        report = invoke(tmp_path, "skill", "improve").stdout
    gate = result["improvement"]["gate"]
    assert (result["promoted"], gate and gate["decision"], gate and len(gate["dev"]["broken"])) == (
        False,
        decision,
        broken,
    )
    assert ("Broken on dev: dev-" in report) == bool(broken)
    assert etude(tmp_path, "policy", "show")["status"] == "base"


def test_an_edit_that_lost_is_not_proposed_again(tmp_path):
    lost = "Think hard about each of the questions before you reply."
    script = Script(lost, lost.upper(), lost.replace("hard", "long"), "Sleep on it.", lost, HELPFUL)
    with ChatServer(script) as server:
        first = improve(skill_project(tmp_path, server), "--rounds", 2)
        later = improve(tmp_path, "--seed", 1)
    assert (first["promoted"], later["promoted"]) == (False, True)
    assert artifact(later, "patch")["refusals"] == ["mitigate_failure: that edit was tried before, and did not help"]
    tried = [one["training"]["edit"] for one in etude(tmp_path, "skill", "history")["candidates"]]
    assert tried == [lost, "Sleep on it.", HELPFUL]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("The capital is Ouagadougou.", "states the answer"),
        ("word " * 200, "at most 600 characters"),
        ("word " * 30, "may not grow past 200 bytes"),
        ({"old": "Be long.", "new": "Be short."}, "0 times"),
        ({"old": "name: polite", "new": "name: rude"}, "0 times"),
        ("be brief", "say that already"),
        ({"text": "Other keys."}, "new: Field required"),
    ],
)
def test_a_bad_edit_is_refused_with_its_reason_a_bounded_number_of_times(tmp_path, edit, reason):
    rows = [*questions(3), {"prompt": "Burkina Faso?", "reference": "Ouagadougou", "split": "dev"}]
    with ChatServer(Script(edit)) as server:
        result = improve(skill_project(tmp_path, server, rows, skill={"max_size": 200}))
    asked = [body["messages"][-1]["content"] for body in server.requests if stage_of(body) == "patch"]
    assert (result["candidate"], len(asked), reason in asked[-1], reason in result["advice"][0]) == (
        None,
        3,
        True,
        True,
    )


def test_map_runs_in_parallel_and_asks_again_for_json_and_real_evidence(tmp_path):
    script = Script()

    def respond(body):
        wrong = {4: "Sure! Here you go.", 6: '{"pattern": "It makes things up.", "evidence": "never said"}'}
        if stage_of(body) != "map":
            return script(body)
        return wrong.get(len(body["messages"])) or f"```json\n{script(body)}\n```"

    with ChatServer(respond, latency=0.05) as server:
        skill_project(tmp_path, server, model=served(server, skill="polite", concurrency=1))
        result = improve(tmp_path)
    assert (result["promoted"], server.peak_in_flight > 1) == (True, True)
    assert {(len(one["refusals"]), one["patterns"][0]["evidence"]) for one in artifact(result, "map")} == {
        (2, "Assistant:")
    }


def test_a_teacher_that_is_down_is_an_error_and_no_result(tmp_path):
    script = Script()
    with ChatServer(lambda body: Response(500) if stage_of(body) == "reduce" else script(body)) as server:
        skill_project(tmp_path, server)
        assert "500" in etude(tmp_path, "skill", "improve", status=1)["error"]
        server.respond = script
        assert recomputed(improve(tmp_path)) == ["reduce", "patch", "screen"]


def test_the_budget_is_a_hard_cap_and_no_call_is_wasted(tmp_path):
    with ChatServer(Script()) as server:
        whole = improve(skill_project(tmp_path / "whole", server))
        folder, results = skill_project(tmp_path / "parts", server), []
        while not results or results[-1]["budget_spent"]:
            before = len(server.requests)
            results.append(improve(folder, "--budget", 7))
            assert "failed" not in {run["status"] for run in etude(folder, "runs", "list")["runs"]}
            assert 0 < results[-1]["model_calls"] == len(server.requests) - before <= 7
    assert [one["promoted"] for one in results] == [False] * (len(results) - 1) + [True]
    assert sum(one["model_calls"] for one in results) == whole["model_calls"]
    assert "not -1" in etude(folder, "skill", "improve", "--budget", -1, status=2)["error"]


def learns_from_turns(body):
    return "yes" if any(message["role"] == "assistant" for message in body["messages"]) else "no"


def test_without_a_teacher_or_a_skill_worked_examples_become_earlier_turns(tmp_path):
    with ChatServer(learns_from_turns) as server:
        write_project(tmp_path, TASKS, model=served(server), collect={"k": 1}, skill={"examples": 2})
        result = etude(tmp_path, "improve", "--method", "skill")
        assert (result["promoted"], result["test"]["before"], result["test"]["after"]) == (True, 0, 1)
        longest = max((body["messages"] for body in server.requests[-4:]), key=len)
        assert [message["role"] for message in longest] == ["user", "assistant"] * 2 + ["user"]
        server.requests.clear()
        etude(tmp_path, "collect")
    asked = [[message["content"] for message in body["messages"][::2]] for body in server.requests]
    assert sorted(map(len, asked)) == [2, 2, 3, 3, 3, 3, 3]  # no task is shown its own solution
    assert all(len(set(prompts)) == len(prompts) for prompts in asked)

    folder = tmp_path / etude(tmp_path, "skill", "apply")["folder"]
    assert (skills_ref.validate(folder), EXAMPLES in (folder / "SKILL.md").read_text()) == ([], True)
    etude(tmp_path, "skill", "rollback")
    assert files_in(folder) == {}


def test_an_attempt_stores_what_was_sent_and_a_retry_holds_the_skill_once(tmp_path):
    example = json.dumps({"messages": [{"role": "user", "content": "A?"}, {"role": "assistant", "content": "B."}]})
    write_files(tmp_path / "polite", skill(**{EXAMPLES: example.encode()}).files)
    (tmp_path / "own.py").write_text(
        "from etude import Environment, Verdict\n"
        "class Own(Environment):\n"
        "    def grade(self, task, transcript):\n"
        "        return Verdict.failed(details={'saw': [message.text for message in transcript.prompt]})\n"
    )
    with ChatServer(lambda _: "no") as server:
        skill_project(tmp_path, server, questions(1), tasks={"system": "Help.", "env": "own.py:Own"})
        with Project(tmp_path, quiet=True) as project:
            first, retry = project.attempts(project.collect(retries=1).run)
    assert [[*map(to_chat, one.transcript.prompt)] for one in (first, retry)] == [
        one["messages"] for one in server.requests
    ]
    assert [one.text for one in retry.transcript.prompt[:-1]] == ["Help.\n\nBe brief.", "A?", "B.", "train 0?", "no"]
    assert first.verdict.details["saw"] == ["Help.", "train 0?"]


def test_weights_are_trained_on_prompts_with_the_skill_and_keep_it(tmp_path, tiny_folder, monkeypatch):
    rows, pick = [], WeightLearner._rows
    monkeypatch.setattr(WeightLearner, "_rows", lambda *given: rows.extend(pick(*given)) or rows)
    write_files(tmp_path / "polite", skill().files)
    model = {"name": str(tiny_folder), "skill": "polite"}
    write_project(tmp_path, questions(2, dev=1), model=model, collect={"k": 1, "max_tokens": 2}, train={"epochs": 1})
    result = etude(tmp_path, "improve")
    assert {(row[0].origin, row[0].transcript.prompt[0].text) for row in rows} == {("repair", "Be brief.")}
    assert etude(tmp_path, "policy", "promote", result["candidate"])["skill"] == result["skill"] is not None

    write_files(tmp_path / "polite", skill("Be kind.").files)
    current = etude(tmp_path, "policy", "show")
    assert (current["adapter"], files_in(Path(current["skill"]))) == (result["adapter"], skill("Be kind.").files)


def test_a_teacher_in_this_process_that_writes_nonsense_changes_nothing(tmp_path, tiny_folder):
    with ChatServer(Script()) as server:
        skill_project(
            tmp_path, server, questions(2, dev=1), skill={"max_tokens": 4}, teacher={"name": str(tiny_folder)}
        )
        result = improve(tmp_path)
    assert (result["candidate"], result["model_calls"]) == (None, 1 + 3)
    assert "no usable pattern in 3 tries" in result["advice"][0]


def test_the_users_own_edits_win_and_are_never_overwritten(tmp_path):
    with ChatServer(Script()) as server:
        candidate = improve(skill_project(tmp_path, server))["candidate"]
    folder, backup = tmp_path / "polite", shutil.copytree(tmp_path / "polite", tmp_path / "backup")
    write_files(folder, mine := skill("Mine.").files)
    assert files_in(Path(etude(tmp_path, "policy", "show")["skill"])) == files_in(folder)
    assert "no longer applies" in etude(tmp_path, "skill", "apply", candidate, status=2)["error"]
    assert "was not made from" in etude(tmp_path, "policy", "promote", candidate, status=2)["error"]

    write_files(folder, files_in(backup))
    etude(tmp_path, "skill", "apply")
    write_files(folder, mine)
    assert "changes of your own" in etude(tmp_path, "skill", "rollback", status=2)["error"]
    assert (folder / "SKILL.md").read_bytes() == mine["SKILL.md"]


@pytest.mark.parametrize(("folder", "message"), [("missing", "there is no folder"), (".", "holds the project")])
def test_a_wrong_skill_folder_is_named(tmp_path, folder, message):
    write_project(tmp_path, TASKS, model={"name": "unused", "skill": folder})
    assert message in etude(tmp_path, "skill", "improve", status=2)["error"]
