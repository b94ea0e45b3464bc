"""The race from the command line, on a served model and a tiny encoder."""

import csv
import itertools
import json
import random
import runpy
import shutil
import time
from types import SimpleNamespace

import pytest

from etude import Project
from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task, hold_back
from etude.improve import timing
from etude.methods.examples import NearestExamples
from etude.methods.fitted import MULTILINGUAL_ENCODER
from etude.methods.head import EncoderHead
from etude.methods.references import References
from etude.models.examples import ModelWithExamples
from tests.chatting import chatting, texts
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, quick_learner, served, start, wait_until, write_project
from tests.racing import TOPICS, imitate, message, race_project, tickets
from tests.skilled import Script, skill, skill_project, write_files

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with ChatServer(imitate) as server:
        yield server


@pytest.fixture
def project(tmp_path, server, tiny_encoder):
    return lambda *rows, **settings: race_project(tmp_path / "project", server, tiny_encoder, *rows, **settings)


def rungs(result):
    return {rung["method"]: rung for rung in result["ladder"]}


def asked(server):
    return {body["messages"][-1]["content"] for body in server.requests}


def prompts(split, rows=None):
    return {row["prompt"] for row in rows or tickets() if row["split"] == split}


def test_of_level_methods_the_cheapest_to_run_is_gated_once_and_promoted(project, server):
    result = etude(folder := project(), "improve")
    ladder = rungs(result)
    assert list(ladder) == ["commonest", "head", "constrained", "examples"]
    assert ladder["head"]["rate"] == ladder["examples"]["rate"] == 1 > ladder["constrained"]["rate"] > 0
    assert (result["method"], result["promoted"], result["gate"]["number"]) == ("head", True, 1)
    assert (result["test"]["before"], result["test"]["after"]) == (0, 1)
    assert result["form"] == ladder["constrained"]["rate"]
    assert {"references", "sft", "dpo", "grpo", "skill"} == result["skipped"].keys()
    assert [point["rows"] for point in result["curve"]] == [12, 24, 48]
    assert etude(folder, "policy", "show")["training"]["rows"] == {"repair": 60}  # fitted again on all of train

    server.requests.clear()
    assert etude(folder, "improve")["candidate"] == result["candidate"]
    assert not server.requests


def test_a_head_answers_without_the_model_says_how_sure_it_is_and_can_be_rolled_back(project, server, tmp_path):
    base = etude(folder := project(methods=["head"]), "policy", "show")["id"]
    etude(folder, "improve")
    server.requests.clear()
    (tmp_path / "new.csv").write_text("prompt\nw1 visa hotel\nw2 w3 card loan trip\n")
    etude(folder, "predict", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    clear, mixed = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (list(clear), clear["prediction"]) == (["prompt", "prediction", "confidence"], "travel")
    assert 1 >= float(clear["confidence"]) > float(mixed["confidence"]) > 0
    assert etude(folder, "ask", "w4 debt loan")["answer"] == "loans"
    assert etude(folder, "eval")["pass_at"]["1"]["value"] == 1
    assert not server.requests
    assert etude(folder, "policy", "rollback")["id"] == base


@pytest.mark.parametrize("method", ["head", "examples"])
def test_a_winner_is_served_whole_and_streamed(project, method):
    folder = project(methods=["constrained", method])
    assert etude(folder, "improve")["method"] == method
    with chatting(folder) as client:
        answers = [ask("w1 w2 w3 visa hotel") for ask in (client.ask, client.streamed)]
    assert [*map(texts, answers)] == [["travel"]] * 2


def test_a_launched_race_ranks_by_score_where_the_gate_does(project):
    settings = (folder := project(methods=["head"])) / "etude.toml"
    settings.write_text(settings.read_text() + '[gate]\nmetric = "score"\n')
    with Project(folder, quiet=True) as opened:
        result = opened.wait(opened.launch().run).result
        assert (result["promoted"], result["gate"]["metric"], opened.policy().proven) == (True, "score", True)
        assert opened.ask("w4 debt loan").answer == "loans"


@pytest.mark.real_model
def test_other_languages_get_the_multilingual_encoder(tmp_path, server):
    things = {"tarjetas": ("tarjeta", "tarjeta de crédito"), "préstamos": ("hipoteca", "deuda del préstamo")}
    frames = (
        "¿Dónde está mi {}?",
        "Necesito ayuda con mi {}",
        "Quiero cancelar la {}",
        "¿Cuánto cuesta otra {}?",
        "Háblame de la {}",
    )
    rows = [
        {
            "prompt": frame.format(thing),
            "reference": label,
            "group": frame + thing,
            "split": "dev" if frame == frames[0] else "train",
        }
        for label, own in things.items()
        for thing in own
        for frame in frames
    ]
    write_project(tmp_path, rows, model=served(server), tasks={"choices": list(things)}, env={"match": "choice"})
    head = etude(tmp_path, "improve", "--method", "head", "--no-gate")["candidate"]
    assert etude(tmp_path, "policy", "show", head)["model"] == MULTILINGUAL_ENCODER
    assert etude(tmp_path, "ask", "Meine Kreditkarte ist verschwunden", "--policy", head)["answer"] == "tarjetas"


def run_card(folder, question, monkeypatch):
    code = (folder / "README.md").read_text().split("```python\n")[1].split("```")[0]
    (folder.parent / "card.py").write_text(code.replace("Your text", question))
    monkeypatch.chdir(folder)
    return code, runpy.run_path(str(folder.parent / "card.py"))


def test_a_head_is_exported_for_sentence_transformers_and_has_no_gguf(project, tmp_path, monkeypatch, capsys):
    etude(folder := project(methods=["head"]), "improve")
    refusal = invoke(folder, "policy", "export", tmp_path / "out", "--format", "gguf", status=2).output
    assert ("has no gguf form" in refusal, "[train] methods" in refusal) == (True, True)
    check = etude(folder, "policy", "export", tmp_path / "out")["check"]
    assert (check["against"], check["same"], check["replies"]) == ("gate", 30, 30)
    shutil.rmtree(folder)
    code, _ = run_card(tmp_path / "out", "w1 trip visa", monkeypatch)
    assert (len(code.splitlines()), capsys.readouterr().out) == (5, "travel\n")


def test_several_labels_and_a_rare_one(project):
    dice = random.Random(0)
    sets = [chosen for size in (1, 2) for chosen in itertools.combinations(["cards", "loans"], size)]
    rows = [
        row | {"prompt": message(chosen, dice), "reference": list(chosen)}
        for row, chosen in zip(tickets(), itertools.cycle(sets), strict=False)
    ]
    rows[0] |= {"prompt": "visa trip hotel", "reference": ["travel"]}
    result = etude(folder := project(rows, match="set", methods=["head"]), "improve")
    assert (result["promoted"], result["test"]["after"]) == (True, 1)
    assert etude(folder, "ask", "w1 pin card debt rate")["answer"] == "cards, loans"
    assert "travel" in etude(folder, "ask", "visa trip hotel")["answer"]


def test_a_tuned_encoder_gets_its_round_where_the_first_leaves_errors(project):
    rows = tickets(train=100)
    for row in rows[:100:5]:
        row["reference"] = "cards"
    result = etude(folder := project(rows, methods=["head"]), "improve", "--no-gate")
    heads = [one for one in etude(folder, "policy", "list")["policies"] if one["head"]]
    weights = {(folder / one["head"] / "encoder" / "model.safetensors").read_bytes() for one in heads}
    assert (len(weights), rungs(result)["head"]["note"]) == (2, "")


def test_examples_never_hold_the_task_or_its_group_and_none_is_held_back_or_held_out(project, server):
    rows = tickets()
    for at, row in enumerate(rows[:60]):
        row["group"] = f"pair-{at % 30}"  # the two have one label
    result = etude(folder := project(rows), "improve", "--method", "examples")
    assert (result["promoted"], list(rungs(result))) == (True, ["commonest", "examples"])
    etude(folder, "eval", "--split", "train")
    etude(
        folder,
        "eval",
        etude(folder, "improve", "--method", "examples", "--limit", 30, "--no-gate")["candidate"],
        "--split",
        "train",
    )
    by_prompt, shown = {row["prompt"]: row for row in rows}, 0
    for body in server.requests:
        *examples, question = (by_prompt[one["content"]] for one in body["messages"] if one["role"] == "user")
        assert all(one["split"] == "train" and one["group"] != question["group"] for one in examples)
        shown = max(shown, len(examples))
    assert shown == 5


def test_examples_are_exported_with_the_code_that_retrieves_them(project, tmp_path, monkeypatch):
    etude(folder := project(methods=["examples"]), "improve")
    invoke(folder, "policy", "export", tmp_path / "out", "--format", "merged", status=2)
    assert etude(folder, "policy", "export", tmp_path / "out")["format"] == "prompt"
    *_, last, question = run_card(tmp_path / "out", "w1 loan debt", monkeypatch)[1]["messages"]
    assert (last["content"], question["content"]) == ("loans", "w1 loan debt")


def test_attempts_with_examples_are_graded_again_and_not_asked_again(project, server):
    etude(folder := project(methods=["examples"]), "improve")
    etude(folder, "collect", "-k", 1)
    server.requests.clear()
    project(methods=["examples"], match="exact")
    assert (etude(folder, "collect", "-k", 1)["reused"], server.requests) == (60, [])


def test_without_references_the_examples_are_the_models_own_passes(tmp_path, server, tiny_encoder):
    from etude import Project

    def reward(task, reply):
        return reply in TOPICS and task.prompt.split()[-1] in TOPICS[reply]

    def guess(body):
        return imitate(body) if len(body["messages"]) > 1 else random.Random(body["seed"]).choice(list(TOPICS))

    server.respond, rows = guess, [{"prompt": row["prompt"], "split": row["split"]} for row in tickets()]
    settings = {"train.method": "auto", "train.encoder": tiny_encoder}
    with Project.create(tmp_path, tasks=rows, reward=reward, model="m", base_url=server.url, settings=settings) as made:
        result = made.improve()
        assert (result.method, result.promoted, result.test.after) == ("examples", True, 1)
        assert made.policy().training.rows.keys() == {"collected"}


def test_a_constraint_is_kept_only_where_it_helps(project, server):
    result = etude(project(methods=["constrained", "examples"]), "improve", "--no-gate")
    assert (result["method"], rungs(result)["examples"]["combined"]) == ("examples", [])

    server.respond = lambda body: imitate(body) if "response_format" in body else "I cannot say."
    result = etude(project(tickets(seed=1), methods=["constrained", "examples"]), "improve")
    assert (result["promoted"], rungs(result)["examples"]["combined"]) == (True, ["constrained"])


def test_a_method_that_fails_is_a_line_and_the_race_goes_on(project, server, monkeypatch):
    def exhausted(*_):
        raise MemoryError("no room for the encoder")

    monkeypatch.setattr(EncoderHead, "fit", exhausted)
    server.respond = lambda body: Response(400, "unknown schema") if "response_format" in body else imitate(body)
    result = etude(project(), "improve")
    ladder = rungs(result)
    assert (ladder["head"]["rate"], ladder["head"]["note"]) == (None, "failed: no room for the encoder")
    assert (ladder["constrained"]["rate"], "unknown schema" in ladder["constrained"]["note"]) == (None, True)
    assert (result["method"], result["promoted"]) == ("examples", True)


def test_where_every_method_fails_so_does_the_command(tmp_path, server):
    folder = race_project(tmp_path / "project", server, tmp_path, methods=["head"])
    assert "cannot load" in invoke(folder, "improve", status=1).output


def test_a_dry_run_calls_nothing_and_counts_no_fewer_calls_than_the_race_makes(project, server):
    plan = etude(folder := project(methods=["constrained", "examples"]), "improve", "--dry-run")
    assert (plan["methods"], server.requests, etude(folder, "runs", "list")["runs"]) == (
        ["constrained", "examples"],
        [],
        [],
    )
    etude(folder, "improve")
    assert 0.9 * plan["model_calls"] <= len(server.requests) <= plan["model_calls"]


def test_without_the_gate_no_dev_is_spent_and_gating_later_learns_nothing_again(project, server):
    ladder = etude(folder := project(), "improve", "--no-gate")
    assert (ladder["promoted"], ladder["gate"], ladder["method"]) == (False, None, "head")
    assert asked(server) <= prompts("train")
    server.requests.clear()
    gated = etude(folder, "improve")
    assert (gated["ladder"], gated["promoted"], gated["gate"]["number"]) == (ladder["ladder"], True, 1)
    assert asked(server) == prompts("dev") | prompts("test")


def test_a_limit_samples_train_and_test_and_leaves_dev_whole(project):
    result = etude(folder := project(tickets(test=40), methods=["head"]), "improve", "--limit", 30)
    assert (result["gate"]["dev"]["n"], result["test"]["n"]) == (30, 30)
    assert etude(folder, "policy", "show")["training"]["rows"] == {"repair": 30}


def test_when_the_time_is_up_later_methods_wait_for_a_race_with_more(project, monkeypatch):
    def slow(*arguments):
        nonlocal late
        late += 90
        return fit(*arguments)

    fit, late, now = EncoderHead.fit, 0, time.monotonic
    monkeypatch.setattr(EncoderHead, "fit", slow)
    monkeypatch.setattr(time, "monotonic", lambda: now() + late)
    result = etude(folder := project(), "improve", "--minutes", 1, "--no-gate")
    assert (list(rungs(result)), result["skipped"]["examples"]) == (["commonest", "head"], "the time was up")
    assert etude(folder, "improve", "--minutes", 1, "--no-gate")["ladder"] == result["ladder"]
    longer = etude(folder, "improve", "--minutes", 20, "--no-gate")
    assert (rungs(longer)["head"]["seconds"], rungs(longer)["examples"]["rate"]) == (
        rungs(result)["head"]["seconds"],
        1,
    )


def test_after_kill_9_no_finished_method_runs_again(project, server, monkeypatch):
    def hang_at_examples(body):
        if len(body["messages"]) > 2:
            process.kill()
        return imitate(body)

    server.respond, process = hang_at_examples, start(folder := project(), "improve", "--no-gate")
    wait_until(lambda: any(len(body["messages"]) > 2 for body in server.requests), process)
    process.communicate()
    server.respond, fitted = imitate, []
    server.requests.clear()
    for kind in (EncoderHead, NearestExamples):
        monkeypatch.setattr(
            kind, "fit", lambda *given, fit=kind.fit: fitted.append(len(given[3] + [*given[4]])) or fit(*given)
        )
    assert rungs(etude(folder, "improve", "--no-gate"))["examples"]["rate"] == 1
    assert all(len(body["messages"]) > 2 for body in server.requests)
    assert 48 not in fitted


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_labels_promote_nothing_though_any_label_beats_the_untrained_model(project, seed):
    rows = tickets(dev=60, seed=seed)
    labels = random.Random(seed).sample([row["reference"] for row in rows], len(rows))
    shuffled = [row | {"reference": one} for row, one in zip(rows, labels, strict=True)]
    result = etude(project(shuffled), "improve")
    assert not result["promoted"]
    assert "commonest answer" in result["advice"][0]
    if result["candidate"]:
        etude(project(shuffled), "compare", "current", result["candidate"], "--require", "better", status=3)


def test_the_terminal_and_the_report_show_the_ladder_and_the_curve(project, tmp_path):
    shown = invoke(folder := project(), "improve").stdout
    etude(folder, "report", tmp_path / "report.html")
    for text in (shown, (tmp_path / "report.html").read_text()):
        assert all(word in text for word in ("untrained", "commonest", "constrained", "1,000 answers", "More rows"))
    assert "*  head" in shown
    assert "by the rows that head learned from" in (tmp_path / "report.html").read_text()


def test_methods_that_are_unknown_or_do_not_apply_are_refused_with_the_reason(project):
    assert "not 'heads'" in invoke(project(methods=["heads"]), "improve", status=2).output
    assert "no weights to train" in invoke(project(methods=["references"]), "improve", status=2).output
    assert "do not go with a race" in invoke(project(), "improve", "--method", "auto", "--rounds", 2, status=2).output


def test_references_get_a_trial_without_sampling_and_the_adapter_is_promoted(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.setattr("etude.methods.references.References.trial", 2)
    tables = quick_learner(tiny_folder)
    tables["train"] |= {"method": "auto", "methods": ["references", "sft"], "epochs": 5}
    result = etude(folder := write_project(tmp_path, questions(20, 16, 4), **tables), "improve")
    assert (result["method"], result["promoted"], bool(result["adapter"])) == ("references", True, True)
    assert [one["candidate"]["training"]["rows"] for one in result["rounds"]] == [{"repair": 2}]  # it needed no more
    assert result["skipped"] == {"sft": "the leader left nothing to gain"}
    assert not [run for run in etude(folder, "runs", "list")["runs"] if run["kind"] == "collect"]


@pytest.mark.parametrize(
    ("untrained", "note"), [(1, "it had levelled off"), (3, "it could not catch the untrained model")]
)
def test_the_ladder_says_why_the_best_method_got_no_more_rows(tmp_path, tiny_folder, monkeypatch, untrained, note):
    def measure(self, _policy, label, *_, **__):
        passes = untrained if label == "untrained" else 2
        return timing.Scores(self.tasks, [float(at < passes) for at in range(len(self.tasks))])

    monkeypatch.setattr(timing.HeldBack, "measure", measure)
    folder = write_project(tmp_path, questions(20, 8), **quick_learner(tiny_folder))
    assert rungs(etude(folder, "improve", "--method", "references", "--no-gate"))["references"]["note"] == note


def test_examples_that_are_slow_to_measure_wait_until_after_references(
    tmp_path, tiny_folder, tiny_encoder, monkeypatch
):
    async def slow(*arguments):
        nonlocal late
        late += 80
        return await sample(*arguments)

    sample, late, now = ModelWithExamples.sample, 0, time.monotonic
    monkeypatch.setattr(ModelWithExamples, "sample", slow)
    monkeypatch.setattr("etude.improve.timing.time", SimpleNamespace(monotonic=lambda: now() + late))
    monkeypatch.setattr("etude.methods.references.References.trial", 2)
    tables = quick_learner(tiny_folder)
    tables["train"] |= {"method": "auto", "methods": ["examples", "references"], "encoder": str(tiny_encoder)}
    said = invoke(write_project(tmp_path, questions(60, 16), **tables), "improve", "--no-gate").stderr
    assert said.index("examples, held back") < said.index("references, round 1") < said.index("examples, round 1")


def test_the_curve_of_examples_takes_no_time_from_the_trial_of_references(
    tmp_path, tiny_folder, tiny_encoder, monkeypatch
):
    def taking(seconds, work):
        def slow(*arguments):
            nonlocal late
            late += seconds
            return work(*arguments)

        return slow

    late, now = 0, time.monotonic
    for module in ("improve.timing", "project.progress"):
        monkeypatch.setattr(f"etude.{module}.time", SimpleNamespace(monotonic=lambda: now() + late))
    monkeypatch.setattr(NearestExamples, "fit", taking(200, NearestExamples.fit))
    monkeypatch.setattr(References, "run_round", taking(700, References.run_round))
    tables = quick_learner(tiny_folder)
    tables["train"] |= {"method": "auto", "methods": ["examples", "references"], "encoder": str(tiny_encoder)}
    result = etude(write_project(tmp_path, questions(20, 16), **tables), "improve", "--no-gate")
    assert rungs(result)["references"]["n"] == 4


def test_own_attempts_go_on_from_the_adapter_of_the_references(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.setattr("etude.methods.references.References.trial", 2)
    rows, tables = questions(20, 16, 4), quick_learner(tiny_folder)
    for row in rows[::3]:
        row["reference"] = f"no {row['id']}"
    tables["train"] |= {"method": "auto", "methods": ["references", "sft"]}
    result = etude(folder := write_project(tmp_path, rows, **tables, env={"match": "exact"}), "improve", "--no-gate")
    ladder, policies = rungs(result), {one["id"]: one for one in etude(folder, "policy", "list")["policies"]}
    assert {"repair": 6} in [one["training"]["rows"] for one in policies.values() if one["training"]]
    assert ladder["sft"]["combined"] == ["references"]
    assert policies[ladder["sft"]["policy"]]["training"]["rows"].keys() == {"collected"}
    assert ladder["references"]["policy"] in {one["training"]["parent"] for one in policies.values() if one["training"]}


def test_sft_after_a_head_trains_the_language_model_and_must_beat_the_head(tmp_path, tiny_folder, tiny_encoder):
    tables = quick_learner(tiny_folder, tasks={"choices": list(TOPICS)}, env={"match": "choice"})
    tables["train"] |= {"method": "head", "encoder": str(tiny_encoder), "epochs": 1}
    head = etude(folder := write_project(tmp_path, tickets(train=30), **tables), "improve")
    result = etude(folder, "improve", "--method", "sft")
    assert (result["baseline"], result["promoted"], bool(result["adapter"])) == (head["candidate"], False, True)
    assert json.loads((folder / result["adapter"] / "training.json").read_text())["parent"] == head["baseline"]


@pytest.mark.parametrize("common", [[], ["cards", "loans"]])
def test_the_floor_of_several_labels_is_the_commonest_whole_set(project, common):
    dice = random.Random(0)
    rows = [row | {"reference": common if dice.random() < 0.7 else [dice.choice(list(TOPICS))]} for row in tickets(100)]
    result = etude(project(rows, match="set", methods=["head"]), "improve")
    assert (rungs(result)["commonest"]["rate"] > 0.5, result["promoted"]) == (True, False)


def test_a_method_that_the_time_cut_short_runs_when_it_has_the_time_to_itself(project, server, monkeypatch):
    def slow(body):
        nonlocal late
        late += pause * ("response_format" in body) + (len(body["messages"]) > 2)
        return imitate(body)

    late, pause, now, server.respond = 0, 4.5, time.monotonic, slow
    for module in ("improve.timing", "project.progress"):  # and not the client's, whose connections would time out
        monkeypatch.setattr(f"etude.{module}.time", SimpleNamespace(monotonic=lambda: now() + late))
    arguments = (project(methods=["constrained", "examples"]), "improve", "--minutes", 1, "--no-gate")
    assert rungs(etude(*arguments))["examples"]["note"] == "the time was up"
    assert rungs(etude(*arguments, "--method", "examples"))["examples"]["rate"] == 1


def test_the_constraint_that_ships_has_the_labels_that_only_held_back_rows_had(tmp_path, server, tiny_encoder):
    rows = [row | {"reference": list(TOPICS).index(row["reference"])} for row in tickets(100)]
    [first, *_] = hold_back([Task(row["id"], (), group=row["group"]) for row in rows[:100]], 0.2)[1]
    rows[int(first.id.removeprefix("train-"))]["reference"] = 7
    server.respond = lambda body: imitate(body) if "response_format" in body else "I cannot say."
    settings = {"method": "auto", "methods": ["constrained", "examples"], "encoder": str(tiny_encoder)}
    assert etude(write_project(tmp_path, rows, model=served(server), train=settings), "improve")["promoted"]
    formats = [json.dumps(body["response_format"]) for body in server.requests if "response_format" in body]
    assert ('["0", "1", "2"]' in formats[0], '["0", "1", "2", "7"]' in formats[-1]) == (True, True)


def test_served_replies_to_the_races_held_back_tasks_are_not_learned_from(tmp_path, tiny_folder, monkeypatch):
    rows, tables = questions(10, 8), quick_learner(tiny_folder)
    asking = [Transcript((Message("user", row["prompt"]),), (Message("assistant", "yes"),)) for row in rows[:10]]
    rated = [
        Attempt("served", str(at), None, None, 0, 0, one, Verdict.passed(), "served") for at, one in enumerate(asking)
    ]
    monkeypatch.setattr("etude.data.trainable.Trainable.rated", lambda _: rated)
    result = etude(write_project(tmp_path, rows, **tables), "improve", "--minutes", 5, "--no-gate")
    assert result["rounds"][0]["candidate"]["training"]["rows"]["served"] == 8


def test_a_head_changes_nothing_about_the_users_skill(project):
    folder = project(methods=["head"])
    write_files(folder / "support", skill(front="---\nname: support\ndescription: Helps.\n---\n").files)
    (folder / "etude.toml").write_text(
        (folder / "etude.toml").read_text().replace("[model]", '[model]\nskill = "support"')
    )
    assert etude(folder, "improve")["promoted"]
    assert not etude(folder, "skill", "diff")["diff"]


def test_a_teachers_edits_to_a_skill_take_part(tmp_path):
    with ChatServer(Script()) as server:
        folder = skill_project(tmp_path, server, questions(20, 8, 2), train={"method": "auto", "methods": ["skill"]})
        result = etude(folder, "improve")
    assert (result["method"], result["promoted"], bool(result["skill"])) == ("skill", True, True)


def test_examples_that_are_close_behind_a_head_are_measured_further_only_after_it_is_tuned(project, monkeypatch):
    monkeypatch.setattr(timing.Scores, "is_behind", lambda *_: False)
    rows = tickets(train=400)
    for row in rows[:400:5]:
        row["reference"] = "cards"
    said = invoke(project(rows, methods=["head", "examples"]), "improve", "--no-gate").stderr
    steps = ["examples, held back: 64/64", "head, round 2", "examples, round 1"]
    assert sorted(steps, key=said.index) == steps
