"""Function calling, from a model's first attempt to the exported and served policy."""

import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from etude import InputError, Message, Project, Transcript
from etude.core.messages import ToolCall, for_template
from etude.core.skill import Skill
from etude.envs.call.tools import read_tools
from etude.envs.tools import Toolbox
from etude.models.chat import ChatFormat
from etude.models.tool_tags import read_calls
from etude.models.wrappers import show_skill
from etude.rollout.grading import play
from tests.calling import DIM, LOCK, call, lamp_rows, tags
from tests.chatting import chatting, messages
from tests.gating import Comparing, number
from tests.loopback import ChatServer, completion
from tests.project.test_snapshot import moved
from tests.projects import etude, served, write_project
from tests.tiny import tiny_model, tiny_tokenizer

CALL = {"env": "call"}


def dims(level):
    return completion(None, tool_calls=[("lamp_dim", {"room": "hall", "level": level})], finish_reason="tool_calls")


def attempts(folder):
    with Project(folder, quiet=True) as project:
        return [attempt for run in project.runs() for attempt in project.attempts(run.id)]


@pytest.mark.parametrize("way", ["native", "tags"])
def test_an_attempt_ends_at_its_calls_and_a_retry_sees_them(tmp_path, way):
    def respond(body):
        level = 7 if "Try again" in body["messages"][-1]["content"] else 6
        return dims(level) if way == "native" else tags(call("lamp_dim", room="hall", level=level))

    with ChatServer(respond) as server:
        tables = {"model": served(server, tool_calls=way), "tasks": CALL, "collect": {"k": 1, "retries": 2}}
        etude(write_project(tmp_path, lamp_rows("train", [7]), **tables), "collect")
    first, retry = server.requests
    offered = json.dumps(first["tools"]) if way == "native" else first["messages"][0]["content"]
    assert ('"lamp_dim"' in offered, '"number"' in offered, "float" in offered) == (True, True, False)
    assert '"level": 6' in retry["messages"][-2]["content"]
    assert not any("tool_calls" in message or "7" in message["content"] for message in retry["messages"][-2:])
    assert [(one.outcome, len(one.transcript.turns)) for one in attempts(tmp_path)] == [("fail", 1), ("pass", 1)]


def test_a_described_tool_among_functions_ends_the_attempt_only_when_it_is_called():
    def look() -> str:
        return "dark"

    tools = Toolbox([look, *read_tools([LOCK]).values()])
    assert [tools.ends_attempt([ToolCall("1", name, "")]) for name in ("look", "lokc", "lock")] == [False, False, True]


def test_a_skills_example_that_ends_at_a_call_is_shown_as_text():
    called = read_calls(tags(call("lock", door="back")), 0)
    skill = Skill({"SKILL.md": b"---\nname: doors\ndescription: Doors.\n---\n"})
    *_, shown, _ = show_skill(skill.with_examples([(Message("user", "Lock up."), called)]), [Message("user", "Now?")])
    assert (shown.tool_calls, read_calls(shown.text, 0)) == ((), called)


def test_an_agent_command_is_taught_the_tags(tmp_path):
    script = ["sh", "-c", 'grep -q lamp_dim && echo "$0"', tags(call("lamp_dim", room="hall", level=7))]
    model = {"name": "agent", "command": script, "sandbox": "off"}
    etude(write_project(tmp_path, lamp_rows("train", [7]), model=model, tasks=CALL, collect={"k": 1}), "collect")
    [made] = attempts(tmp_path)
    assert (made.outcome, made.transcript.turns[0].tool_calls[0].name) == ("pass", "lamp_dim")


def test_attempts_are_graded_again_after_a_new_reference_and_made_again_after_new_tools(tmp_path):
    [row] = lamp_rows("train", [7])
    with ChatServer(lambda _: dims(6)) as server:

        def collect(**changes):
            write_project(tmp_path, [row | changes], model=served(server), tasks=CALL, collect={"k": 1})
            run = etude(tmp_path, "collect")["run"]
            return [one.outcome for one in attempts(tmp_path) if one.run == run], len(server.requests)

        assert collect() == (["fail"], 1)
        assert collect(reference=[call("lamp.dim", room="hall", level=6)]) == (["pass"], 1)
        assert collect(tools=[DIM]) == (["fail"], 2)


@pytest.mark.parametrize(
    ("declined", "before", "after", "refused"),
    [
        (range(12), lambda _: dims(99), lambda _: "No.", ["commonest"]),
        (range(30), lambda _: dims(99), lambda _: "No.", ["commonest"]),
        (range(6), lambda task: "No.", dims, []),
        (range(12), lambda _: dims(99), lambda task: "No." if task < 14 else dims(task), []),
    ],
    ids=["always declines", "with nothing to call for", "learns to call", "calls and declines"],
)
def test_always_declining_wins_no_gate(tmp_path, declined, before, after, refused):
    with ChatServer(None) as server:
        rows = lamp_rows("dev", range(30), declined)
        result = Comparing(tmp_path, server)(before, after, rows=rows, tasks=CALL, env={})
    assert (result["p_value"] < 0.01, [one["check"] for one in result["refusals"]]) == (True, refused)
    assert (result["decision"] == "better") == (not refused)


@pytest.mark.slow
def test_a_win_must_not_come_from_always_calling(tmp_path):
    rows = lamp_rows("dev", range(108), declined=range(8))
    with ChatServer(None) as server:
        compare = Comparing(tmp_path, server)
        [refusal] = compare(lambda task: "No." if task < 32 else dims(task), dims, rows=rows, tasks=CALL, env={})[
            "refusals"
        ]
    assert "Mean recall over the 2 labels fell" in refusal["reason"]


def test_a_question_gets_the_tools_that_all_tasks_share(tmp_path):
    rows = lamp_rows("train", [1, 2])
    with ChatServer(lambda body: dims(number(body))) as server:
        write_project(tmp_path, rows, model=served(server), tasks=CALL)
        assert etude(tmp_path, "ask", "Level 4")["answer"] == 'lamp_dim({"room": "hall", "level": 4})'
        write_project(tmp_path, [rows[0] | {"tools": [DIM]}, rows[1]], model=served(server), tasks=CALL)
        with Project(tmp_path, quiet=True) as project, pytest.raises(InputError, match="tasks have different tools"):
            project.ask("Level 4")


def test_on_a_snapshot_the_loss_falls_on_the_call_alone(tmp_path):
    (home := tmp_path / "home").mkdir()
    context = moved(write_project(home / "project", lamp_rows("train", [7]), tasks=CALL))
    [task], tokenizer = context.tasks, tiny_tokenizer()
    transcript, verdict = play(context.environment, task, context.environment.solve(task))
    [tokens] = ChatFormat(tokenizer).training_tokens(transcript)
    learned = tokenizer.decode([token for token, loss in zip(tokens.ids, tokens.loss, strict=True) if loss])
    assert (
        learned
        == '<tool_call>\n{"name": "lamp_dim", "arguments": {"room": "hall", "level": 7}}\n</tool_call><|im_end|>'
    )
    assert (verdict.outcome, "The lock tool." in tokenizer.decode(tokens.ids)) == ("pass", True)


@pytest.mark.parametrize(
    "body", ['{"name": "lock", "arguments": {door}}', '{"name": "lock", "arguments": [1]}', "lock"]
)
def test_a_broken_call_is_rejected_as_it_was_written(body):
    tokenizer, text = tiny_tokenizer(), f"<tool_call>\n{body}\n</tool_call>"
    [tokens] = ChatFormat(tokenizer).training_tokens(Transcript((Message("user", "?"),), (read_calls(text, 0),)))
    assert tokenizer.decode(tokens.ids).endswith(f"assistant\n{text}<|im_end|>")


@pytest.mark.parametrize("system", [[], [Message("system", "Be brief.")]])
@pytest.mark.parametrize("offered", [[], [DIM, LOCK]])
def test_the_exported_template_makes_the_prompts_of_training(system, offered):
    tokenizer, tools = tiny_tokenizer(), list(read_tools(offered).values())
    calls = tuple(ToolCall(door, "lock", json.dumps({"door": door})) for door in ("é</think>", "<b>'"))
    results = [Message("tool", "ok", call_id=one.id) for one in calls]
    chat = [*system, Message("user", "Lock up."), Message("assistant", "Yes.", tool_calls=calls), *results]
    text = tokenizer.apply_chat_template(
        list(for_template(chat)),
        tools=[one.to_chat() for one in tools] or None,
        chat_template=ChatFormat(tokenizer).template_with_tools,
        add_generation_prompt=True,
        tokenize=False,
    )
    assert text == tokenizer.decode(ChatFormat(tokenizer).prompt(chat, tools))


@pytest.mark.slow
def test_a_tiny_model_learns_a_call_and_is_exported_and_served(tmp_path):
    base = tiny_model()
    for name, weights in base.named_parameters():
        weights.data *= 0.1 if "_proj" in name else 1  # at full size they drown what a few steps can teach
    for part in (base, tiny_tokenizer()):
        part.save_pretrained(tmp_path / "base")
    ring = {"name": "ring", "description": "", "parameters": {"type": "object", "properties": {}}}
    rows = [*lamp_rows("train", range(4)), *lamp_rows("dev", range(8)), *lamp_rows("test", range(1))]
    rows = [
        row | {"prompt": f"Bell {at:x}?", "tools": [ring], "reference": [call("ring")]} for at, row in enumerate(rows)
    ]
    train = {"learning_rate": 0.02, "epochs": 16, "batch_size": 1}
    tables = {"model": {"name": str(tmp_path / "base")}, "collect": {"k": 1, "max_tokens": 64}, "train": train}
    folder = write_project(tmp_path / "project", rows, tasks=CALL, **tables)
    assert etude(folder, "improve")["promoted"]

    offered = [{"type": "function", "function": ring}]
    exported = etude(folder, "policy", "export", tmp_path / "out", "--format", "merged")
    assert "--tool-call-parser hermes" in exported["commands"]["vLLM"][-1]
    tokenizer, model = (kind.from_pretrained(tmp_path / "out") for kind in (AutoTokenizer, AutoModelForCausalLM))
    asked = tokenizer.apply_chat_template(
        messages("Bell 0?"), tools=offered, add_generation_prompt=True, return_tensors="pt"
    )
    written = tokenizer.decode(model.generate(**asked, max_new_tokens=64)[0, asked["input_ids"].shape[1] :])
    assert written == '<tool_call>\n{"name": "ring", "arguments": {}}\n</tool_call><|im_end|>'

    with chatting(folder) as client:
        for reply in (client.ask("Bell 0?", tools=offered), client.streamed("Bell 0?", "etude-agent")):
            [choice] = reply.choices
            [made] = choice.message.tool_calls
            assert (choice.finish_reason, made.function.name, made.function.arguments) == ("tool_calls", "ring", "{}")
