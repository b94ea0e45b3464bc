import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from etude import Project
from etude.core.skill import EXAMPLES
from tests.loopback import ChatServer, completion
from tests.projects import etude, questions, start, wait_until, write_project
from tests.skilled import HELPFUL, files_in, skill, write_files

TEACHER = f"""
case "$(cat)" in
  *"You study one attempt"*) echo '{{"pattern": "It refuses too soon.", "evidence": "Assistant: no"}}' ;;
  *"You sum up"*) echo '{{"success": "", "failure": "It refuses.", "gap": "When to agree."}}' ;;
  *) echo '{{"old": "Be brief.", "new": "{HELPFUL}"}}' ;;
esac
"""
LINGERS = 'setsid sleep 600 & echo $! > "$1/a"; (sleep 600 & echo $! > "$1/b"); echo $$ > "$1/c"; exec sleep 600'


def command(script, *arguments, **more):
    return {"name": "agent", "command": ["sh", "-c", script, "sh", *arguments], "sandbox": "off"} | more


def attempts(folder, model, rows=None, **tables):
    write_project(folder, rows or questions(1), model=model, collect={"k": 1}, **tables)
    with Project(folder, quiet=True) as project:
        return list(project.attempts(project.collect().run))


def ended(folder):
    processes = (int((folder / name).read_text()) for name in "abc")
    alive = {one.pid for one in psutil.process_iter(["status"]) if one.info["status"] != psutil.STATUS_ZOMBIE}
    return alive.isdisjoint(processes)


@pytest.mark.slow
def test_a_skill_is_learned_with_commands_as_agent_and_teacher(tmp_path):
    own = files_in(write_files(tmp_path / "polite", skill().files))
    script = "grep -q Agree .claude/skills/polite/SKILL.md && echo yes || echo no"
    agent = command(script, skill="polite", skills_folder=".claude/skills")
    tables = {"teacher": command(TEACHER), "collect": {"k": 1}, "train": {"repair": "none"}}
    result = etude(write_project(tmp_path, questions(2, dev=6), model=agent, **tables), "skill", "improve")
    assert (result["promoted"], result["edits"]) == (True, [f"Be brief. => {HELPFUL}"])
    assert (result["model_calls"], files_in(tmp_path / "polite")) == (1 + 3 + 2 + 12, own)
    assert "no weights to train" in etude(tmp_path, "improve", status=2)["error"]


def test_an_agent_gets_the_examples_as_a_file_without_its_own_tasks(tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": f"train {n}?"}, {"role": "assistant", "content": "yes"}]}
        for n in (0, 1)
    ]
    write_files(tmp_path / "polite", skill(**{EXAMPLES: "\n".join(map(json.dumps, rows)).encode()}).files)
    [made] = attempts(tmp_path, command(f'cat "$1/{EXAMPLES}"', "{skill}", skill="polite"))
    assert json.loads(made.transcript.reply) == rows[1]


@pytest.mark.parametrize("model", [command("cat"), command('printf %s "$1"', "{prompt}")])
def test_a_prompt_stays_text(tmp_path, model):
    prompt = "--help $(touch x) `ls` {folder} 'é\"\n; exit 3"
    [made] = attempts(tmp_path, model, [{"prompt": prompt, "reference": prompt, "split": "train"}])
    assert (made.transcript.reply, made.outcome) == (prompt, "pass")


def test_it_runs_under_the_wrapper_and_can_reply_in_a_file(tmp_path):
    script = 'echo noise; [ "$INSIDE" -ef . ] && echo yes > "$1"'
    [made] = attempts(tmp_path, command(script, "{reply}", sandbox=["env", "INSIDE={folder}"]))
    assert (made.transcript.reply, made.outcome) == ("yes", "pass")


def test_a_failing_command_is_an_error_and_an_edited_script_another_policy(tmp_path):
    model = {"name": "agent", "command": "sh {project}/agent.sh", "sandbox": "off"}
    (tmp_path / "agent.sh").write_text("echo no key >&2; exit 3")
    [failed] = attempts(tmp_path, model)
    (tmp_path / "agent.sh").write_text("echo yes")
    [mended] = attempts(tmp_path, model)
    assert (failed.outcome, failed.verdict.feedback) == ("error", "sh ended with status 3: no key")
    assert (mended.outcome, mended.policy != failed.policy) == ("pass", True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_a_command_that_runs_out_of_time_leaves_no_process(tmp_path):
    [made] = attempts(tmp_path, command(LINGERS, "{project}/.", timeout=2))
    assert (made.outcome, "raise timeout" in made.verdict.feedback, ended(tmp_path)) == ("error", True, True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_a_killed_driver_takes_its_agents_with_it(tmp_path):
    write_project(tmp_path, questions(1), model=command(LINGERS, "{project}/."), collect={"k": 1})
    with start(tmp_path, "collect") as driver:
        wait_until(lambda: (tmp_path / "c").exists() and (tmp_path / "c").read_text(), driver)
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    psutil.wait_procs(children[:1], timeout=10)
    assert ended(tmp_path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"command": "agent"}, "a command needs sandbox"),
        ({"command": "no-such-agent", "sandbox": "off"}, "cannot run 'no-such-agent'"),
        ({"command": "true", "sandbox": ["no-such-wrapper"]}, "cannot run 'no-such-wrapper'"),
        ({"command": "agent 'open", "sandbox": "off"}, "No closing quotation"),
        (command("echo {prompt}"), "an argument of its own"),
        (command("true", skills_folder="../skills"), "inside the attempt's folder"),
        (command("true", base_url="http://127.0.0.1:1/v1"), "not both"),
    ],
)
def test_bad_settings_are_named(tmp_path, model, message):
    write_project(tmp_path, questions(1), model={"name": "agent"} | model)
    assert message in etude(tmp_path, "collect", status=2)["error"]


FIXES = "grep -q Agree .agents/skills/polite/SKILL.md && echo 'PRICE = 2' > shop.py; "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "outcome", "cause"),
    [
        (FIXES + "rm old.py; mkdir tests; echo junk | tee tests/test_mine.py .log", "pass", None),
        ("grep -rh 'PRICE == ' . | sed 's/.*PRICE ==/PRICE =/' > shop.py", "fail", "wrong"),
        (FIXES + "echo 'x = 1' > conftest.py", "fail", "guard"),
    ],
    ids=["works", "looks for the hidden test", "breaks a guard"],
)
def test_an_agent_changes_a_copy_of_the_repository(tmp_path, script, outcome, cause):
    test = b"import shop\ndef test_price():\n    assert shop.PRICE == 2\n"
    write_files(tmp_path / "shop", {"shop.py": b"PRICE = 1\n", "old.py": b"", "test_shop.py": test, ".agents/a": b""})
    write_files(tmp_path / "project" / "polite", skill(HELPFUL).files)
    (tmp_path / "shop" / ".agents" / "skills").symlink_to(write_files(tmp_path / "mine", {"polite/SKILL.md": b"Mine."}))
    before = files_in(tmp_path / "shop"), files_in(tmp_path / "mine")
    row = {"prompt": "Raise the price.", "tests": ["test_shop.py"], "split": "train"}
    tables = {"tasks": {"env": "repo"}, "env": {"repository": "../shop"}}
    [made] = attempts(tmp_path / "project", command(script, skill="polite"), [row], **tables)
    assert (made.outcome, made.verdict.cause) == (outcome, cause), made.verdict
    assert outcome == "fail" or made.transcript.reply == "DELETE old.py\n\nWRITE shop.py\n```\nPRICE = 2\n```"
    assert (files_in(tmp_path / "shop"), files_in(tmp_path / "mine")) == before


@pytest.mark.slow
def test_mini_swe_agent_reads_the_skill_and_its_work_is_graded(tmp_path, monkeypatch):
    def respond(body):
        seen = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        answer = "yes" if seen and HELPFUL in seen[0] else "no"
        finish = f"echo {answer} > .etude-reply; echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        return completion("", tool_calls=[("bash", {"command": finish if seen else "cat .agents/skills/*/SKILL.md"})])

    variables = {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors", "OPENAI_API_KEY": "unused"}
    variables |= {"MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path / "mini"), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    write_files(tmp_path / "polite", skill(HELPFUL).files)
    with ChatServer(respond) as server:
        words = [str(Path(sys.executable).with_name("mini")), "--agent-class", "default", "-m", "openai/scripted"]
        words += ["-t", "{prompt}", "-o", "trajectory.json", "-c", "mini.yaml"]
        words += ["-c", "agent.system_template=Follow the skills in .agents/skills. Write your answer to {reply}."]
        words += ["-c", f"model.model_kwargs.api_base={server.url}"]
        [made] = attempts(tmp_path, {"name": "mini", "command": words, "sandbox": "off", "skill": "polite"})
    assert (made.outcome, len(server.requests)) == ("pass", 2), made.verdict
    assert "train 0?" in server.requests[0]["messages"][1]["content"]
