import json
import os
from pathlib import Path

import pytest

from etude.core.progress import Progress
from etude.logs import loader
from etude.logs.settings import ReadSettings
from tests.log_files import chat, etude, write_lines

SAMPLES = Path(os.environ.get("ETUDE_DATA", "no data"), "logs")
EXPECTED = json.loads((SAMPLES / "EXPECTED.json").read_text())["files"] if SAMPLES.is_dir() else {}


@pytest.mark.parametrize("name", EXPECTED)
def test_public_samples_give_their_counts(name):
    expected, found = EXPECTED[name], etude("logs", "inspect", SAMPLES / name)
    keys = expected.keys() & found.keys()
    assert keys >= {"human_turns", "assistant_messages", "tool_calls", "tool_results"}
    assert {key: found[key] for key in keys} == {key: expected[key] for key in keys}
    assert (found["skipped"], found["interruptions"]) == (0, expected.get("interrupts", found["interruptions"]))
    for sender, count in expected.get("by_sender", {}).items():
        assert etude("logs", "inspect", SAMPLES / name, "--role", f"{sender}=agent")["assistant_messages"] == count


def test_files_folders_globs_and_the_home_folder_name_each_file_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a/deep/one.jsonl", "a/notes.txt", "b/[2].log", "c/three.log", "c/unnamed.jsonl"):
        write_lines(tmp_path / name, [chat(name, "b")])
    found = etude("logs", "inspect", "~/a", tmp_path / "a/deep/one.jsonl", tmp_path / "b/[2].log", "~/**/t*.log")
    assert (found["files"], found["conversations"]) == (3, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "matches none"),
        (["empty"], "holds no .json"),
        (["other.json"], "other.json:1: a record of no known format"),
        (["log.jsonl", "--role", "user"], "with = between"),
        (["log.jsonl", "--role", "user=wizard"], "human, agent, env or system"),
        (["log.jsonl", "--near", "3"], "near"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    write_lines(Path("other.json"), [{"a": 1}])
    write_lines(Path("log.jsonl"), [chat("a", "b")])
    assert cause in etude("logs", "inspect", *arguments, status=2)["error"]


def test_tools_that_cannot_be_written_are_located_and_their_conversation_is_kept(tmp_path):
    tools = [{"name": "f", "parameters": {"maximum": 10**30, "default": float("nan")}}]
    found = etude("logs", "inspect", write_lines(tmp_path / "log.jsonl", [chat("a", "b", tools=tools)]))
    assert (found["conversations"], found["skips"][0]["places"][0][-11:]) == (1, "log.jsonl:1")


def test_duplicates_are_found_across_files_and_formats(tmp_path):
    write_lines(tmp_path / "all.jsonl", [chat("a", "b", "c", "d"), chat("a", "b")])
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate("abcd")]
    write_lines(tmp_path / "one.json", [{"conversations": turns}])
    assert etude("logs", "inspect", tmp_path)["duplicates"] == {"exact": 1, "prefix": 1, "near": 0}


@pytest.mark.slow
def test_workers_on_pieces_of_a_file_find_what_one_reader_finds(tmp_path, monkeypatch):
    records = [
        chat(f"question {number % 70}", "see /home/mira") if number % 25 else {"x": 1} for number in range(1, 101)
    ]
    files = [write_lines(tmp_path / "log.jsonl", records)]

    def loaded(jobs):
        with loader.load(files, ReadSettings(jobs=jobs), Progress()) as logs:
            return logs.inspection, list(logs.conversations())

    whole = loaded(1)
    monkeypatch.setattr(loader, "_BATCH_BYTES", 1500)
    assert loaded(2) == whole
    assert [place.rpartition(":")[2] for place in whole[0].skips[0].places] == ["25", "50", "75", "100"]


@pytest.mark.parametrize(("depth", "refused"), [(99, []), (101, ["a list of tools", "openai: a call's arguments"])])
def test_arguments_and_tools_have_a_limit_on_nesting(tmp_path, depth, refused):
    deep = json.loads('{"a":' * depth + "1" + "}" * depth)
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": deep}]}
    records = [chat("a", "b", tools=[{"name": "f", "parameters": deep}]), {"messages": [*chat("c")["messages"], call]}]
    found = etude("-C", tmp_path, "logs", "import", write_lines(tmp_path / "log.jsonl", records))
    assert [skip["reason"] for skip in found["read"]["skips"]] == [f"{what} nested over 100 deep" for what in refused]
    assert etude("-C", tmp_path, "logs", "import", tmp_path / "log.jsonl")["attempts"] == (1 if refused else 2)


@pytest.mark.parametrize(("time", "warnings"), [("01/03/2024 10:00", 1), ("2024-03-01 10:00", 0), (None, 0)])
def test_times_that_cannot_be_read_are_warned_of(tmp_path, heard, time, warnings):
    log = write_lines(tmp_path / "log.jsonl", [{"direction": way, "text": "Hi", "time": time} for way in ("in", "out")])
    assert loader.inspect([log], ReadSettings(), heard).human_turns == 1
    assert ["log.jsonl: a time is neither" in warning for warning in heard.warnings] == [True] * warnings
