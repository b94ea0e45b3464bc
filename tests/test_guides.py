"""Each guide's commands, run by a shell as they are written. Only models and ports are swapped for small ones.

The shell hands each `etude` command to this process, which has imported torch already.
"""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from etude.cli.app import app
from tests.calling import call, tags
from tests.deciders import tiny  # noqa: F401
from tests.distilling import requests, strange, teach, topic_of
from tests.documents import write
from tests.log_files import chat, write_lines
from tests.loopback import ChatServer, completion
from tests.manual import ROOT, script_of, shown_in
from tests.projects import SMOL, etude, read_jsonl
from tests.racing import tickets
from tests.skilled import HELPFUL, Script, skill, stage_of, write_files

pytestmark = pytest.mark.slow

SERVER = "http://127.0.0.1:8080/v1"
ETUDE = Path(sys.executable).with_name("etude")
HAND_OVER = r"""
etude() {{ printf '%s\0' "$PWD" "$@" >&{0}; echo >&{0}; read -r status <&{0}; cat '{1}'; return "$status"; }}
trap 'echo >&{0}' EXIT
"""


def swapped(guide, swaps):
    script = script_of(guide)
    for written, used in swaps.items():
        assert written in script
        script = script.replace(written, str(used))
    return script


def follow(guide, folder, swaps):
    env = os.environ | {"PATH": f"{ETUDE.parent}:{os.environ['PATH']}", "NO_PROXY": "127.0.0.1"}
    ours, theirs = socket.socketpair()
    script = HAND_OVER.format(theirs.fileno(), folder / "output.txt") + swapped(guide, swaps)
    with ours, theirs, (folder / "said.txt").open("w") as said:
        streams = {"stdout": said, "stderr": said, "pass_fds": [theirs.fileno()]}
        shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, start_new_session=True, **streams)
        try:
            run_commands(ours, folder / "output.txt")
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, (folder / "said.txt").read_text()
    return (folder / "said.txt").read_text()


def run_commands(shell, output):
    with shell.makefile() as commands:
        while words := commands.readline().split("\0")[:-1]:
            with chdir(words[0]):
                result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            output.write_text(result.output)
            shell.sendall(b"%d\n" % result.exit_code)


def small(project, encoder, model, server=None):
    """Swaps that give a project of `init --from` other models than the default ones."""
    where = f" --base-url {server.url}" if server else ""
    return {
        f"init {project}": f"init {project} --model {model}{where}",
        f"cd {project}": f"cd {project}; echo 'encoder = \"{encoder}\"' >> etude.toml",
    }


def taught(answer):
    """For a ChatServer: gives the answer only after worked examples."""

    def respond(body):
        shown = any(one["role"] == "assistant" for one in body["messages"])
        return answer(body["messages"][-1]["content"]) if shown else "I cannot say."

    return respond


def test_every_guide_has_a_test():
    followed = re.findall(r'(?:follow|swapped)\(\s*"(\w+\.md)"', Path(__file__).read_text())
    assert set(followed) == {guide.name for guide in ROOT.glob("docs/guides/*")}


def test_classifying(tmp_path, tiny_folder, tiny_encoder):
    rows = [f"{number};{row['prompt']};{row['reference']}" for number, row in enumerate(tickets(train=90))]
    write(tmp_path, {"tickets.csv": "\r\n".join(["\ufeffExport;;", ";;", "No.;Message;Queue", *rows, ";;"])})
    write(tmp_path, {"new.csv": "No.;Message\n70;visa hotel\n71;And 71?\n"})
    swaps = small("tickets", tiny_encoder, tiny_folder)
    said = follow("classify.md", tmp_path, swaps)
    assert "from head, was promoted" in said
    assert "The race, on held-back train" in (tmp_path / "tickets/result.html").read_text()
    answered = (tmp_path / "answered.csv").read_text("utf-8-sig")
    assert answered.startswith("No.;Message;prediction;confidence\n70;visa hotel;travel;")
    assert (tmp_path / "tickets/model/labels.json").exists()


def test_extracting(tmp_path, tiny_encoder):
    def fields(text):
        return {"object_name": topic_of(text), "rating_value": text.split()[0]}

    rows = [{"prompt": row["prompt"], "reference": fields(row["prompt"])} for row in tickets(30, 20, 10)]
    write_lines(tmp_path / "reviews.jsonl", [*map(json.loads, shown_in("extract.md", "jsonl")), *rows])
    write_lines(tmp_path / "new.jsonl", [{"prompt": "w5 visa hotel"}])
    with ChatServer(taught(lambda text: json.dumps(fields(text)))) as server:
        said = follow("extract.md", tmp_path, small("ratings", tiny_encoder, "scripted", server))
    assert ("from examples, was promoted" in said, "field on test" in said) == (True, True)
    [answered] = read_jsonl(tmp_path / "answered.jsonl")
    assert json.loads(answered["prediction"]) == {"object_name": "travel", "rating_value": "w5"}


def test_calling_functions(tmp_path, tiny_encoder):
    def calls(text):
        return [] if topic_of(text) == "loans" else [call("get_weather", place=text.split()[-1])]

    [shown] = map(json.loads, shown_in("calls.md", "jsonl"))
    rows = [shown | {"prompt": row["prompt"], "reference": calls(row["prompt"])} for row in tickets(40, 30, 10)]
    write_lines(tmp_path / "calls.jsonl", [shown, *rows])
    with ChatServer(taught(lambda text: tags(*calls(text)) or "No tool fits.")) as server:
        said = follow("calls.md", tmp_path, small("weather", tiny_encoder, "scripted", server))
    assert ("from examples, was promoted" in said, 'get_weather({"place": "Friday?"})' in said) == (True, True)


@pytest.mark.parametrize(("eggs", "ending"), [("12", "Met."), ("6", "exit status 3")])
def test_evaluating_in_ci(tmp_path, eggs, ending):
    answers = {"mugs?": "3", "candles?": "12", "chairs?": "4", "left?": "3", "eggs?": eggs}
    with ChatServer(lambda body: answers[body["messages"][-1]["content"].split()[-1]]) as server:
        said = follow("ci.md", tmp_path, {"init checks": f"init checks --model scripted --base-url {server.url}"})
    assert (f"{ending}\n" in said, "References: 5 of 5 pass" in said) == (True, True)


def test_cutting_a_bill(tmp_path, tiny_folder, tiny_encoder):
    monday, tuesday = ([row["prompt"] for row in requests(count, count, mixed=0)] for count in (450, 20))
    write(tmp_path, {"monday.txt": "\n".join(monday), "tuesday.txt": "\n".join([*tuesday, *strange(20)])})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    student = f"--from proxy --model {tiny_folder}; sed -i '/^method/a encoder = \"{tiny_encoder}\"' student/etude.toml"
    serving = {f"etude -C {name} serve": f"{ETUDE} -C {name} serve" for name in ("proxy", "student")}
    with ChatServer(teach) as server:
        said = follow("bill.md", tmp_path, {SERVER: server.url, "8000": port, "--from proxy": student, **serving})
    assert all(part in said for part in ("was promoted", "Calls to the teacher: 20\n", "DRIFT"))
    answers = re.findall(r"^(\w+) (student|teacher)$", said, re.M)
    assert [label for label, _ in answers] == [topic_of(text) for text in (*tuesday, *strange(20))]
    assert ([by for _, by in answers[:20]].count("student") > 15, {by for _, by in answers[20:]}) == (True, {"teacher"})
    assert "<polyline" in (tmp_path / "savings.html").read_text()


def test_training_an_agent(tmp_path):
    def respond(body):
        if stage_of(body):
            return Script()(body)
        system, question, *rest = body["messages"]
        match [json.loads(one["content"]) for one in rest[1::2]]:
            case _ if HELPFUL not in system["content"]:
                return "I do not know."
            case []:
                call = "get_order", {"order_id": re.search(r"\d+", question["content"])[0]}
            case [order]:
                call = "get_customer", {"customer_id": order["customer_id"]}
            case [_, customer]:
                return customer["city" if "city" in question["content"] else "plan"]
        reply = completion("", tool_calls=[call])
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = call[0]
        return reply

    with ChatServer(respond) as server:
        fewer = "sed -i '5,32d;39,$d' tasks.jsonl; sed -i 's/^k = 2/k = 1/' etude.toml"
        teacher = f'printf \'[teacher]\\nname = "t"\\nbase_url = "{server.url}"\\n\' >> etude.toml'
        swaps = {
            "pip install openai-agents": "",
            "--template agent": f"--template agent --model scripted --base-url {server.url}",
            "etude improve": f"{fewer}; {teacher}; etude improve --method skill",
        }
        said = follow("agent.md", tmp_path, swaps)
    shop = json.loads((tmp_path / "clerk/shop.json").read_text())
    order = shop["orders"][re.search(r"ask .*?(\d+)", script_of("agent.md"))[1]]
    assert ("was promoted" in said, f"\n{shop['customers'][order['customer_id']]['city']}\n" in said) == (True, True)


def test_a_notebook(tmp_path, tiny_folder, capsys):
    _, *cell, _ = swapped("notebook.md", {SMOL: tiny_folder}).splitlines()
    with chdir(tmp_path):
        exec("\n".join(cell), {"__name__": "__main__"})
    assert "[{'question': 'What is 50 plus 7?', 'prediction': " in capsys.readouterr().out
    assert ("improve", "done") in [
        (run["kind"], run["status"]) for run in etude(tmp_path / "sums", "runs", "list")["runs"]
    ]


def test_a_repository(tmp_path):
    def respond(body):
        path, name = re.search(r"in (\w+\.py)", body["messages"][0]["content"])[1], "price"
        code = f"def {name}():\n    return {1 + body['seed'] % 2}\n"
        return f"WRITE {path}\n```\n{code}```"

    for name in ("tea", "milk", "bread"):
        test = f"import {name}\n\ndef test_price():\n    assert {name}.price() == 2\n"
        write(tmp_path / "shop", {f"{name}.py": "def price():\n    return 2\n", f"tests/test_{name}.py": test})
    write(tmp_path / "shop", {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n"})
    with ChatServer(respond) as server:
        follow("repository.md", tmp_path, {SERVER: server.url})
    rows = read_jsonl(tmp_path / "shop-tasks/dpo.jsonl")
    assert {(row["chosen"][0]["content"][-5], row["rejected"][0]["content"][-5]) for row in rows} == {("2", "1")}


def test_documents(tmp_path, tiny_folder):
    def teacher(body):
        passages, _, question = body["messages"][-1]["content"].partition("Question: ")
        codes = dict(re.findall(r"in (Town\d+) lasts (\w+)", passages))
        if question:
            return codes.get(re.search(r"Town\d+", question)[0], "No idea.")
        town, code = next(iter(codes.items()))
        return f"Question: How long is leave in {town}?\nAnswer: {code}"

    write(
        tmp_path / "handbook",
        {f"{n}.md": f"Parental leave in Town{n} lasts w{n}x, by its own rules." for n in range(9)},
    )
    with ChatServer(teacher) as server:
        said = follow(
            "documents.md", tmp_path, {"init helpdesk": f"init helpdesk --model {tiny_folder}", SERVER: server.url}
        )
    train = [row for row in read_jsonl(tmp_path / "helpdesk/tasks.jsonl") if row["split"] == "train"]
    assert (f"SFT on {len(train)} verified rows ({len(train)} repair)" in said, "Gate: " in said) == (True, True)


def test_improving_a_skill(tmp_path):
    def respond(body):
        last = body["messages"][-1]["content"]
        if stage_of(body) == "draft":
            return json.dumps({"prompt": re.search(r"User: /support (.*)", last)[1], "rubric": ["It agrees."]})
        if "Score:" in last:
            return f"Reason: So it is.\nScore: {10 * ('Assistant: yes' in last)}"
        return taught(topic_of)(body) if body["model"] == SMOL else Script()(body)

    write_files(tmp_path / "skills/support", skill(front="---\nname: support\ndescription: Helps.\n---\n").files)
    asked = [chat(f"/support May I have {n} of {n * 7}, or {n * 13}?", "no", "That's wrong.", "yes") for n in range(40)]
    write_lines(tmp_path / "logs/monday.jsonl", asked)
    rows = [f"{row['prompt']},{row['reference']}" for row in tickets(30, 20, 10)]
    write(tmp_path, {"tickets.csv": "\n".join(["Message,Queue", *rows])})
    with ChatServer(respond) as server:
        said = follow("skill.md", tmp_path, {SERVER: server.url, SMOL: f'{SMOL}"\nbase_url = "{server.url}'})
    assert read_jsonl(tmp_path / "support/skills/routing/references/worked-examples.jsonl")
    assert ("NOT GATED" in said, etude(tmp_path, "policy", "show")["proven"]) == (True, True)
    assert HELPFUL in (tmp_path / "skills/support/SKILL.md").read_text()


@pytest.mark.real_model
def test_the_decision_server(tmp_path, tiny):  # noqa: F811
    texts = {"card_arrival": "My card has not come after {} days", "exchange_rate": "What is the rate for {} euros?"}
    for name, numbers in (("train.csv", range(20)), ("test.csv", range(20, 25))):
        with (tmp_path / name).open("w") as file:
            rows = [(text.format(number), label) for number in numbers for label, text in texts.items()]
            csv.writer(file).writerows([("text", "category"), *rows])
    write(tmp_path, {"small.json": json.dumps({"models": {"small": {"model": str(tiny("t5"))}}})})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    said = follow("decisions.md", tmp_path, {"etude serve": f"{ETUDE} serve --registry small.json", "8000": port})
    assert re.search(r"0\.\d+ (billing|technical)\n", said)
    assert ("100.0%" in said, "card_arrival" in said.split("Next: ")[-2]) == (True, True)
