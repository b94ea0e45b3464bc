"""Which tokens carry loss. The replies are scripted through a stand-in for TRL's vLLM engine, or a real model's."""

import json
import shutil
from itertools import count, groupby
from pathlib import Path
from unittest.mock import create_autospec

import pytest
from huggingface_hub import constants
from trl.generation.vllm_generation import VLLMGeneration
from trl.trainer import grpo_trainer

from etude import Message
from etude.core.messages import ToolCall, ToolSpec
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_tokenizer
from etude.models.provider import ModelProvider
from etude.rollout.user import DONE
from etude.train import fit
from etude.train.grpo import trainer
from tests.agents import DELEGATES, agent_project, desk
from tests.documents import indexed
from tests.loopback import ChatServer
from tests.projects import SMOL, questions, served, write_project
from tests.tiny import tiny_tokenizer

pytestmark = pytest.mark.slow

TOKENIZER = tiny_tokenizer()
QUESTION = {"id": "q", "prompt": "Who built Velmar?", "reference": "Ines Okafor", "sources": "a", "split": "train"}
DOCUMENTS = {"a": "Velmar was built by Ines Okafor.", "b": "Ferries leave the north pier hourly."}
ONE_STEP = {"method": "grpo", "steps": 1, "batch_size": 1}


def searching(folder, model, question=QUESTION, **tables):
    indexed(folder, {f"{name}.txt": text for name, text in DOCUMENTS.items()})
    settings = {"model": {"name": str(model)}, "tasks": {"env": "search"}, "env": {"corpus": "docs", "hits": 1}}
    return write_project(folder, [question | {"sources": "a.txt"}], **settings | tables)


def spelled_out(row, tokenizer):
    """The row's stretches of text, each with whether it carries loss."""
    stretches = groupby(zip(row["tokens"], row["gradient"], strict=True), key=lambda pair: pair[1] != 0)
    return [(tokenizer.decode([token for token, _ in stretch]), loss) for loss, stretch in stretches]


@pytest.fixture
def script(monkeypatch):
    """Has the engine answer each prompt with `reply(its text)`."""

    def script(reply):
        def generate(prompts, images, num_generations):
            replies = [TOKENIZER.encode(reply(TOKENIZER.decode(prompt))) for prompt in prompts]
            return prompts, replies, [[[-1.0]] * len(one) for one in replies], None, None

        engine, usual = create_autospec(VLLMGeneration), trainer.vllm_options
        engine.return_value.generate.side_effect = generate
        monkeypatch.setattr(grpo_trainer, "VLLMGeneration", engine)
        monkeypatch.setattr(fit, "find_spec", lambda name: True)
        # Scripted tokens have no likelihood to correct for.
        uncorrected = {"vllm_importance_sampling_correction": False}
        monkeypatch.setattr(trainer, "vllm_options", lambda *arguments: usual(*arguments) | uncorrected)
        return engine.return_value

    return script


def test_loss_falls_on_the_very_tokens_of_the_models_turns_and_never_on_a_search_result(
    tmp_path, tiny_folder, script, grpo, rows, heard
):
    call = '<tool_call>{"name":"search",  "arguments":{"query":"%s"}}</tool_call><|im_end|>'  # not as Etude spaces it
    answer = "<answer>Ines Okafor</answer> [Source: a.txt]<|im_end|>"
    queries = iter(["Velmar", "ferries"])
    engine = script(lambda prompt: answer if "<tool_response>" in prompt else call % next(queries))
    grpo(searching(tmp_path, tiny_folder, collect={"k": 2}, train=ONE_STEP | {"sampler": "vllm"}))

    bad, good = sorted(rows, key=lambda row: row["advantage"])
    result = (
        "\n<|im_start|>user\n<tool_response>\n[Source: %s]\n%s\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    )
    assert spelled_out(good, TOKENIZER) == [
        (call % "Velmar", True),
        (result % ("a.txt", DOCUMENTS["a"]), False),
        (answer, True),
    ]
    assert spelled_out(bad, TOKENIZER) == [
        (call % "ferries", True),
        (result % ("b.txt", DOCUMENTS["b"]), False),
        (answer, True),
    ]
    assert min(good["gradient"]) < 0 < max(bad["gradient"])
    assert (heard.steps[1]["reward/retrieved"], heard.steps[1]["reward/correct"]) == pytest.approx((0.15, 0.5))
    engine.sync_weights.assert_called_once()


def test_the_policys_skill_is_shown_in_training(tmp_path, tiny_folder, script, grpo):
    (tmp_path / "terse").mkdir()
    (tmp_path / "terse/SKILL.md").write_text("---\nname: terse\ndescription: Short answers.\n---\nSay one word.\n")
    replies = iter(["yes", "no"])
    engine = script(lambda prompt: next(replies) + "<|im_end|>")
    model, train = {"name": str(tiny_folder), "skill": "terse"}, ONE_STEP | {"sampler": "vllm"}
    _, attempts = grpo(write_project(tmp_path, questions(1), model=model, collect={"k": 2}, train=train))
    assert "Say one word." in TOKENIZER.decode(engine.generate.call_args.args[0][0])
    assert "Say one word." in attempts[0].transcript.prompt[0].text


def test_vllm_starts_on_the_pinned_revision_and_is_trusted_alike(
    project, curt_folder, script, grpo, monkeypatch, tmp_path
):
    revision = "a" * 40
    pinned = shutil.copytree(curt_folder, tmp_path / "hub/models--org--curt/snapshots" / revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    checkpoint = Checkpoint("org/curt", revision, trust_remote_code=True)
    monkeypatch.setattr(ModelProvider, "checkpoint", lambda *_: checkpoint)
    replies = iter(["", "no"])
    script(lambda prompt: next(replies) + "<|im_end|>")
    grpo(project(tasks=questions(1), collect={"k": 2}, sampler="vllm", **ONE_STEP))
    started = grpo_trainer.VLLMGeneration.call_args.kwargs
    assert (Path(started["model"].name_or_path), started["trust_remote_code"]) == (pinned, True)


def test_an_error_is_not_a_zero(project, script, grpo, rows, heard):
    replies = iter(["", "error", "no", "no", "error", "error", "", ""])
    script(lambda prompt: next(replies) + "<|im_end|>")
    trained, attempts = grpo(project(tasks=questions(1), collect={"k": 8}, sampler="vllm", **ONE_STEP))

    assert (trained.training.rows, trained.training.skipped) == ({"collected": 5}, {"error": 3})
    assert sum(one.outcome == "error" for one in attempts) == 3
    assert heard.steps[1]["pass_rate"] == pytest.approx(3 / 5)
    advantages = sorted(row["advantage"] for row in rows if any(row["gradient"]))
    assert advantages == pytest.approx([-0.6 / 0.3**0.5] * 2 + [0.4 / 0.3**0.5] * 3, abs=1e-3)


def test_a_template_with_tools_of_its_own_writes_the_results():
    template = (
        "{% for tool in tools or [] %}{{ tool.function.description }}{% endfor %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls or [] %}"
        '<tool_call>\n{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n'
        "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )
    tokenizer, ids = tiny_tokenizer(template), count()
    turn = Message("assistant", tool_calls=tuple(ToolCall(str(next(ids)), "f", '{"x": "<|im_end|>"}') for _ in "ab"))
    results = [Message("tool", "one", call_id="0"), Message("tool", "two<|im_end|>", call_id="1")]
    after = ChatFormat(tokenizer).after_turn(turn, results, [ToolSpec("f", "Finds.", {})])
    assert tokenizer.decode(after) == (
        "\n<|im_start|>tool\none<|im_end|>\n<|im_start|>tool\ntwo<|im_end|><|im_end|>\n<|im_start|>assistant\n"
    )
    assert after.count(tokenizer.eos_token_id) == 2  # the one inside a result is plain text


@pytest.mark.real_model
def test_a_real_model_searches_and_is_trained_on_its_own_turns(tmp_path, grpo, rows):
    """Two earlier exchanges show it how to search."""

    def exchange(question, query, source, text, answer):
        call = json.dumps({"name": "search", "arguments": {"query": query}})
        said = [
            question,
            f"<tool_call>{call}</tool_call>",
            f"<tool_response>\n[Source: {source}]\n{text}\n</tool_response>",
        ]
        said.append(f"<answer>{answer}</answer> [Source: {source}]")
        return [{"role": role, "content": one} for role, one in zip(["user", "assistant"] * 2, said, strict=True)]

    prompt = [
        *exchange("Who wrote Orla?", "Orla", "c.txt", "Orla was written by Tom Reed.", "Tom Reed"),
        *exchange("Who runs Brill?", "Brill", "d.txt", "Brill is run by Ana Soto.", "Ana Soto"),
        {"role": "user", "content": QUESTION["prompt"]},
    ]
    collect = {"k": 6, "max_tokens": 28, "max_turns": 2, "temperature": 1}
    _, attempts = grpo(searching(tmp_path, SMOL, QUESTION | {"prompt": prompt}, collect=collect, train=ONE_STEP))

    tokenizer, searched = load_tokenizer(Checkpoint(SMOL)), 0
    for attempt, row in zip(attempts, rows, strict=True):
        own = [index for index, gradient in enumerate(row["gradient"]) if gradient]
        assert len(own) == attempt.transcript.completion_tokens
        assert [row["trainer"][at] for at in own] == pytest.approx([row["sampler"][at] for at in own], abs=1e-3)
        if [turn.role for turn in attempt.transcript.turns] == ["assistant", "tool", "assistant"]:
            searched += 1
            (call, _), masked, _ = spelled_out(row, tokenizer)
            found = f"<tool_response>\n{attempt.transcript.turns[1].text}\n</tool_response>"
            assert "<tool_call>" in call
            assert masked == (f"\n<|im_start|>user\n{found}<|im_end|>\n<|im_start|>assistant\n", False)
    assert searched


def test_in_each_of_an_agents_conversations_loss_falls_on_what_the_model_wrote(
    tmp_path, tiny_folder, script, grpo, rows
):
    plans = iter(["plan", "guess"])
    replies = {"plan": "clue", "guess": "hunch", "Found: clue": "yes", "Found: hunch": "no"}

    def reply(prompt):
        asked = prompt.rpartition("<|im_start|>user\n")[2].partition("<|im_end|>")[0]
        last = "yes" if "So far: yes" in prompt else "never"
        return (next(plans) if asked == "train 0?" else replies.get(asked, last)) + "<|im_end|>"

    script(reply)
    source = DELEGATES.replace(
        "    shortened =", "    if history[-1]['content'] == 'no':\n        return 'no'\n    shortened ="
    )
    tables = {"collect": {"k": 2}, "train": ONE_STEP | {"sampler": "vllm"}}
    grpo(agent_project(tmp_path, source, {"name": str(tiny_folder)}, **tables))

    def written(sign):
        return [spelled_out(row, TOKENIZER) for row in rows if sign * row["advantage"] > 0 and any(row["gradient"])]

    between = "\n<|im_start|>user\nFound: %s<|im_end|>\n<|im_start|>assistant\n"
    assert written(+1) == [
        [("plan<|im_end|>", True), (between % "clue", False), ("yes<|im_end|>", True)],
        [("clue<|im_end|>", True)],
        [("yes<|im_end|>", True)],
    ]
    assert written(-1) == [
        [("guess<|im_end|>", True), (between % "hunch", False), ("no<|im_end|>", True)],
        [("hunch<|im_end|>", True)],
    ]
    # Every token of the step weighs the same, in whichever conversation it is.
    weights = [abs(one / row["advantage"]) for row in rows for one in row["gradient"] if one]
    assert weights == pytest.approx([1 / len(weights)] * len(weights), rel=1e-3)


def test_a_simulated_users_words_carry_no_loss(tmp_path, tiny_folder, script, grpo, rows):
    firsts = iter(["Which?", "No."])
    script(lambda prompt: ("Order 42." if "It is" in prompt else next(firsts)) + "<|im_end|>")
    with ChatServer(lambda body: "It is 42." if body["messages"][-1]["content"] == "Which?" else DONE) as server:
        tables = {"model": {"name": str(tiny_folder)}, "collect": {"k": 2}, "train": ONE_STEP | {"sampler": "vllm"}}
        grpo(desk(tmp_path, server, user=served(server), **tables))
    assert spelled_out(max(rows, key=lambda row: row["advantage"]), TOKENIZER) == [
        ("Which?<|im_end|>", True),
        ("\n<|im_start|>user\nIt is 42.<|im_end|>\n<|im_start|>assistant\n", False),
        ("Order 42.<|im_end|>", True),
    ]
