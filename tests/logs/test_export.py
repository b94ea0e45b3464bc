import random

import pytest

from tests.log_files import chat, etude, read_lines, write_lines
from tests.made_up_secrets import made_up_secrets

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
TOOL = {"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": {"type": "object"}}}


def session(arguments):
    call = {"id": "c", "function": {"name": "find", "arguments": arguments}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"Find {UUID}"},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "shelf 3"},
        {"role": "assistant", "content": "On 3."},
        {"role": "user", "content": "Thanks"},
    ]
    return {"messages": messages, "tools": [TOOL]}


@pytest.fixture
def export(tmp_path):
    def export(records, *options, status=0):
        log = write_lines(tmp_path / "log.jsonl", records)
        summary = etude("logs", "export", log, "--out", tmp_path / "out", "--dev", 0, *options, status=status)
        return summary, status or read_lines(tmp_path / "out/train.jsonl")

    return export


CALL = '{"name": "find", "arguments": {"q": 1}}'


@pytest.mark.parametrize(
    ("options", "document"),
    [
        (
            [],
            "<|system|>Be brief.\n<|human|>Find <id>\n<|agent|><think>\nHm.\n</think>\n\nWait.\n"
            f"<|code|>{CALL}\n<|agent|>On 3.\n<|human|>Thanks\n",
        ),
        (
            ["--scheme", "reasoning", "--scope", "full", "--keep-ids", "--marker", "user=guest"],
            f"<|system|>Be brief.\n<|guest|>Find {UUID}\n<|think|>Hm.\n<|assistant|>Wait.\n<tool_call>\n{CALL}\n"
            "</tool_call>\n<|tool|>shelf 3\n<|assistant|>On 3.\n<|guest|>Thanks\n",
        ),
        (["--scope", "assistant"], f"<|agent|><think>\nHm.\n</think>\n\nWait.\n<|code|>{CALL}\n<|agent|>On 3.\n"),
    ],
)
def test_documents(export, options, document):
    assert export([session({"q": 1})], *options)[1][0]["doc"] == document


def test_markers_stay_text_in_messages_and_stay_markers_in_ready_documents(export):
    _, rows = export([chat("<|agent|>yes<|endoftext|>", r"<\|human|>"), {"doc": "<|human|>hi \udcb2"}])
    assert rows[0]["doc"] == "<|human|><\\|agent|>yes<\\|endoftext|>\n<|agent|><\\\\|human|>\n"
    assert rows[1]["doc"] == "<|human|>hi ?"


def test_sft_rows_keep_ids_and_tools_end_with_a_reply_and_load_without_nulls(export, tmp_path):
    from datasets import load_dataset

    records = [session({"q": 1}) | {"reward": 1}, session({"other": "a"}), {"doc": "text"}, chat("unanswered")]
    summary, rows = export(records, "--format", "sft")
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": {"q": 1}}}
    assert rows[0]["messages"][1:] == [
        {"role": "user", "content": f"Find {UUID}"},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "name": "find", "content": "shelf 3"},
        {"role": "assistant", "content": "On 3."},
    ]
    assert (rows[0]["tools"], rows[0]["reward"], rows[0]["source"][-11:]) == ([TOOL], 1, "log.jsonl:1")
    assert summary["left_out"] == {"ready_document": 1, "no_reply": 1}
    loaded = load_dataset("json", data_files=str(tmp_path / "out/train.jsonl"), cache_dir=str(tmp_path / "cache"))
    assert [row["messages"] for row in loaded["train"]] == [row["messages"] for row in rows]


def test_a_least_reward_leaves_out_lower_ones_and_ungraded_ones(export):
    summary, rows = export([chat("a", "x", reward=1), chat("b", "x", reward=0.5), chat("c", "x")], "--min-reward", 1)
    assert [row["doc"] for row in rows] == ["<|human|>a\n<|agent|>x\n"]
    assert summary["left_out"] == {"without_min_reward": 2}


def test_the_summary_counts_each_scope(export):
    summary, _ = export([chat("a", "same"), chat("b", "same"), chat("b", "same"), chat("c")])
    sizes = {scope: (size["documents"], size["duplicates"]) for scope, size in summary["scopes"].items()}
    assert sizes == {"full": (3, 1), "voice": (3, 1), "assistant": (1, 2)}
    assert summary["scopes"]["assistant"]["tokens"] == 4


@pytest.mark.parametrize("form", ["text", "sft"])
def test_no_secret_reaches_any_file(tmp_path, form):
    secrets = made_up_secrets(random.Random(1))
    records = [
        session({"q": text}) | chat(text, text) | {"tools": [{"name": "f", "description": text}]}
        for _, text, _ in secrets
    ]
    log = write_lines(
        tmp_path / "in/-home-mirabel-shop/log.jsonl", [*records, {"messages": [{"role": secrets[-2][1]}]}]
    )
    summary = etude("logs", "export", log, "--out", tmp_path / "out", "--format", form)
    etude("-C", tmp_path / "out", "logs", "import", log)
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not [secret for secret in ["mirabel", *(secret for *_, secret in secrets)] if secret.encode() in written]
    assert summary["read"]["redacted"].keys() == {kind for kind, *_ in secrets}


def test_splits_go_by_conversation_and_stay_as_logs_grow(tmp_path):
    def splits(records):
        etude(
            "logs",
            "export",
            write_lines(tmp_path / "log.jsonl", records),
            "-o",
            tmp_path / "out",
            "--dev",
            0.3,
            "--test",
            0.2,
        )
        files = (tmp_path / "out").glob("*.jsonl")
        return {row["doc"].split("\n")[0]: path.stem for path in files for row in read_lines(path)}

    before = splits([chat(f"q{number}", "a", "b", "c") for number in range(200)])
    after = splits([chat(f"q{number}", "a", "b", "c", "more") for number in reversed(range(300))])
    assert before.items() <= after.items()
    assert [list(before.values()).count(split) for split in ("train", "dev", "test")] == pytest.approx(
        [100, 60, 40], abs=18
    )
    assert len(set(splits([chat(f"try {number}", "a", task_id=7) for number in range(20)]).values())) == 1


def test_only_an_earlier_export_is_replaced(tmp_path):
    mine = write_lines(tmp_path / "mine/train.jsonl", [chat("a", "b")])
    assert "no earlier export" in etude("logs", "export", mine, "-o", mine.parent, status=2)["error"]
    etude("logs", "export", mine, "-o", tmp_path / "out")
    assert "its own input" in etude("logs", "export", tmp_path, "-o", tmp_path / "out", status=2)["error"]
    assert read_lines(mine) == [chat("a", "b")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--marker", "user=x"], "the voice scheme has"),
        (["--marker", "human=agent"], "one name"),
        (["--marker", "human=a' ~ b"], "only letters"),
        (["--format", "sft", "--scope", "assistant"], "needs its prompts"),
        (["--scope", "assistant"], "nothing to write"),
    ],
)
def test_bad_settings_name_their_cause(export, options, cause):
    assert cause in export([chat("a")], *options, status=2)[0]["error"]
