import json
import os
import signal
import subprocess
import sys

import httpx2
import pytest
from typer.testing import CliRunner

from etude.cli.app import app
from etude.decide import labelled
from etude.decide.readouts.base import PlannedReadout
from tests.deciders import QUESTIONS, STATE, tiny  # noqa: F401
from tests.projects import url_of


@pytest.fixture
def folder(tiny, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    models = {
        "m": {"model": tiny("llama")},
        "encoder": {"model": tiny("bert")},
        "off": {"model": "a/b", "enabled": False},
    }
    (tmp_path / "registry.json").write_text(json.dumps({"models": models}))
    return tmp_path


def decide(*arguments, status=0, input=None):
    result = CliRunner().invoke(app, ["decide", *arguments, "--registry", "registry.json"], input=input)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_one_state_from_an_option_or_standard_input(folder):
    (folder / "questions.json").write_text(json.dumps(QUESTIONS))
    answers = decide("--state", "-", "--questions", "questions.json", "--json", input=STATE)["answers"]
    assert decide("--state", STATE, "--ask", "Is a refund wanted?", "--json")["answers"]["answer"] == pytest.approx(
        answers["refund"], abs=1e-5
    )
    levels = [word for level in QUESTIONS["anger"]["criteria"] for word in ("--level", level)]
    assert f"answer: {answers['anger']['score']:.2f} of 0 to 2" in decide(
        "--state", STATE, "--ask", "How angry?", *levels
    )


@pytest.mark.parametrize(("data", "times", "cause"), [(b"caf\xe9", 1, "not UTF-8"), (b"x", 20_000_001, "than 20 MB")])
def test_standard_input_must_be_text_within_the_limit(folder, data, times, cause):
    assert cause in decide("--state", "-", "--ask", "?", "--json", input=data * times, status=2)["error"]


def test_a_file_of_states_keeps_its_order_and_its_errors(folder):
    (folder / "states.csv").write_text(f"text\nshort\n{'word ' * 3000}\nshort too\n")
    found = decide("--states", "states.csv", "--column", "text", "--option", "a", "--option", "b", "--json")
    assert ([set(result) == {"error"} for result in found["results"]], found["errors"]) == ([False, True, False], 1)


def test_fit_then_eval_then_ask(folder):
    for name, numbers in (("train", range(1, 21)), ("test", range(21, 26))):
        lines = [f"{f'{word} ' * number}.,{word.title()}" for word in ("money", "card") for number in numbers]
        (folder / f"{name}.csv").write_text("\n".join(["state,label", *lines]))
    assert (
        decide("fit", "train.csv", "--name", "words", "--model", "encoder", "--method", "head", "--json")["rows"] == 40
    )
    found = decide("eval", "test.csv", "--model", "words", "--json")
    assert (found["n"], found["accuracy"], found["auroc"]) == (10, 1, 1)
    assert decide("--model", "words", "--state", "money money money .").startswith("answer: Money (")
    assert "every one of these rows" in decide("eval", "train.csv", "--model", "words", "--json", status=2)["error"]
    assert [one["usable"] for one in decide("models", "--json")["models"]] == [True, True, False, True]


@pytest.mark.parametrize(
    "command",
    [
        ["--states", "rows.csv"],
        ["eval", "rows.csv"],
        ["fit", "rows.csv", "--name", "new"],
        ["fit", "rows.csv", "--name", "new", "--method", "probe"],
    ],
)
def test_after_ctrl_c_the_same_command_reads_only_the_rest(folder, command, monkeypatch):
    (folder / "rows.csv").write_text("state,label\n" + "".join(f"{'word ' * n}.,{n % 2}\n" for n in range(12)))
    arguments, read, sizes = [*command, "--ask", "Is it?", "--json"], PlannedReadout.read, []

    def interrupted_once(readout, requests):
        sizes.append(len(requests))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return read(readout, requests)

    monkeypatch.setattr(labelled, "_BATCH", 8)
    unbroken = decide(*arguments)
    assert not (folder / ".etude").exists()
    monkeypatch.setattr(PlannedReadout, "read", interrupted_once)
    assert "interrupted" in decide(*arguments, status=130)["error"]
    assert (decide(*arguments), sizes) == (unbroken, [8, 4, 4])
    assert not list(folder.rglob("*.npz"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ask", "?"], "--state or --states"),
        (["--state", "s"], "give a question"),
        (["--state", "s", "--option", "a", "--level", "b"], "give one of"),
        (["--state", "s", "--ask", "?", "--model", "nope"], "no model 'nope'"),
        (["--state", "s", "--ask", "?", "--model", "m", "--readout", "nli"], "registry's to name"),
        (["--state", "s", "--questions", "registry.json"], "questions.models"),
    ],
)
def test_bad_usage_exits_with_2(folder, arguments, cause):
    assert cause in decide(*arguments, "--json", status=2)["error"]


@pytest.mark.slow
def test_serve_needs_no_project_takes_its_key_from_the_environment_and_stops_on_ctrl_c(folder):
    command = [sys.executable, "-m", "etude", "serve", "--port", "0", "--registry", "registry.json", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"ETUDE_API_KEY": "a, b"}
    ) as server:
        try:
            url = url_of(server)
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.get("/health").json() == {"status": "ok", "loaded": 0, "waiting": 0}
                assert [
                    client.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code for key in "bc"
                ] == [200, 401]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_serve_refuses_other_machines_without_a_key(monkeypatch):
    monkeypatch.delenv("ETUDE_API_KEY", raising=False)
    result = CliRunner().invoke(app, ["serve", "--host", "0.0.0.0"])
    assert (result.exit_code, "needs an API key" in result.stderr) == (2, True)
