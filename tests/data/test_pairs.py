import json

import pytest

from etude import Message, Project
from etude.core.attempts import Pair, Score
from etude.core.messages import ToolCall, ToolSpec
from etude.data.dataset import FORMATS, Unwritable
from tests.loopback import ChatServer
from tests.projects import etude, in_turn, invoke, questions, read_jsonl, served, write_project
from tests.records import attempt

ASKED = [{"role": "user", "content": "train 0?"}]
YES, NO = ([{"role": "assistant", "content": text}] for text in ("yes", "nö"))


@pytest.fixture
def folder(tmp_path):
    """One task of each: mixed, many ways wrong, always right, never right; and a mixed one in dev."""
    replies = in_turn(train_0=["yes", "nö"], train_1=["yes", *"abcdefg"], train_2=["yes"], dev_0=["yes", "no"])
    with ChatServer(replies) as server:
        write_project(tmp_path, questions(4, dev=1), model=served(server))
        etude(tmp_path, "collect", "--split", "all")
        yield tmp_path


def exported(folder, *options):
    result = etude(folder, "pairs", "export", folder / "out.jsonl", "--overwrite", *options)
    rows = read_jsonl(folder / "out.jsonl")
    assert result["rows"] == len(rows) == len(read_jsonl(folder / "out.jsonl.sources"))
    return rows


@pytest.mark.slow
def test_extraction_is_capped_and_idempotent_with_or_without_a_run(folder):
    first = etude(folder, "pairs", "extract")
    assert (first["created"], first["existing"], first["over_cap"]) == (5, 0, 3)
    assert first["kinds"] == {"verdict": 5, "ranked": 0, "retry": 0}
    assert first["left_out"] == {"not on today's train tasks": 8}
    other = etude(folder, "collect", "--seed", 1)["run"]
    for options in ((), ("--run", other)):
        again = etude(folder, "pairs", "extract", *options)
        assert (again["created"], again["existing"]) == (0, 5)
    assert etude(folder, "pairs", "extract", "--per-task", 100)["created"] == 3


def test_review_decides_what_is_exported(folder):
    etude(folder, "pairs", "extract")
    one, two, *_ = (pair["id"] for pair in etude(folder, "pairs", "list")["pairs"])
    etude(folder, "pairs", "reject", one[:8])
    etude(folder, "pairs", "approve", two, "nothing", status=2)
    assert exported(folder, "--status", "approved") == []
    assert "is empty" in invoke(folder, "pairs", "export", folder / "none.jsonl", "--status", "approved").stdout
    etude(folder, "pairs", "approve", two)
    assert [len(exported(folder, *options)) for options in ((), ("--status", "Approved"), ("--status", "all"))] == [
        4,
        1,
        5,
    ]
    assert etude(folder, "pairs", "extract")["created"] == 0
    assert "Rejected: attempt" in invoke(folder, "pairs", "show", one).stdout
    assert etude(folder, "pairs", "list", "--limit", 2)["more"]


@pytest.mark.parametrize(
    ("format", "first", "rows"),
    [
        ("trl", {"prompt": ASKED, "chosen": YES, "rejected": NO}, 5),
        ("dpo-jsonl", {"prompt": ASKED, "chosen": "yes", "rejected": "nö"}, 5),
        ("openai", {"input": {"messages": ASKED}, "preferred_output": YES, "non_preferred_output": NO}, 5),
        (
            "sharegpt",
            {"conversations": [{"from": "human", "value": "train 0?"}]}
            | {"chosen": {"from": "gpt", "value": "yes"}, "rejected": {"from": "gpt", "value": "nö"}},
            5,
        ),
        ("kto", {"prompt": ASKED, "completion": YES, "label": True}, 7),
        ("sft", {"prompt": ASKED, "completion": YES}, 2),
    ],
)
def test_formats(folder, format, first, rows):
    etude(folder, "pairs", "extract")
    found = exported(folder, "--format", format)
    assert (found[0], len(found)) == (first, rows)
    card = (folder / "out.jsonl.card.md").read_text()
    assert all(part in card for part in (f"{rows} rows", "scripted", "`collected`", "tasks.jsonl"))


def test_repairs_feed_sft_and_never_pairs(folder):
    assert etude(folder, "repair", "solve")["solved"] == ["train-3"]
    assert etude(folder, "pairs", "extract", "--across-policies")["created"] == 5
    asked = [
        [row["prompt"][0]["content"][6] for row in exported(folder, "--format", "sft", *more)]
        for more in ((), ("--unpaired",))
    ]
    assert asked == [["0", "1", "3"], ["0", "1", "3", "2"]]


def test_a_pair_leaves_the_export_when_its_task_leaves_train_or_its_failure_is_flagged(folder):
    with Project(folder, quiet=True) as project:
        project.extract_pairs()
        flagged = list(project.pairs())[-1].rejected.id
        project._context.store.scores.add([Score(flagged, "judge", "1", 0, environment_fault=True)])
    rows = read_jsonl(folder / "tasks.jsonl")
    rows[0]["split"] = "test"
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = etude(folder, "pairs", "export", folder / "out.jsonl")
    assert (result["rows"], sorted(result["left_out"].values())) == (3, [1, 1])


@pytest.mark.parametrize("arguments", [("tasks.jsonl",), (".",), ("o", "--format", "csv"), ("o", "--status", "done")])
def test_a_bad_export_writes_nothing(folder, monkeypatch, arguments):
    monkeypatch.chdir(folder)
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    etude(folder, "pairs", "export", *arguments, status=2)
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.card.md", "out.jsonl.sources"])
def test_an_export_replaces_a_file_only_when_asked(folder, name):
    etude(folder, "pairs", "extract")
    (mine := folder / name).write_text("mine")
    assert f"{name} exists" in etude(folder, "pairs", "export", folder / "out.jsonl", status=2)["error"]
    assert [path.read_text() for path in folder.glob("*out.jsonl*")] == ["mine"]
    assert exported(folder)
    assert mine.read_text() != "mine"


def test_stats(folder):
    etude(folder, "pairs", "extract")
    [run] = etude(folder, "stats")["runs"]
    assert {task["task_id"]: task["rate"] for task in run["tasks"]} == {
        "dev-0": 0.5, "train-0": 0.5, "train-1": 0.125, "train-2": 1, "train-3": 0,
    }  # fmt: skip
    assert (run["attempts"], run["band"], run["mixed"], run["queue"]) == (40, ["dev-0", "train-0"], 3, 1)
    assert (run["pairs"]["pending"], run["prompt_tokens"]) == (5, None)
    assert "train-1  1/8" in invoke(folder, "stats", run["run"]).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("format", "name"), [("trl", "DPO"), ("kto", "KTO"), ("sft", "SFT")])
def test_trl_trains_on_the_export(folder, tiny_folder, format, name):
    import datasets
    import trl

    etude(folder, "pairs", "extract")
    exported(folder, "--format", format)
    rows = datasets.Dataset.from_json(str(folder / "out.jsonl"), cache_dir=str(folder / "cache"))
    options = {"use_cpu": True, "bf16": False, "max_steps": 1, "per_device_train_batch_size": 2, "report_to": "none"}
    config = getattr(trl, f"{name}Config")(str(folder / "trained"), save_strategy="no", **options)
    trainer = getattr(trl, f"{name}Trainer")(str(tiny_folder), args=config, train_dataset=rows)
    assert len(trainer.train_dataset) == len(rows)
    assert 0 < trainer.train().training_loss < 100


def with_tools(arguments):
    call = Message("assistant", tool_calls=(ToolCall("c", "look", json.dumps(arguments)),))
    turns = [call, Message("tool", "found", call_id="c"), Message("assistant", "yes")]
    tools = (ToolSpec("look", "Look.", {"type": "object", "properties": {key: {} for key in arguments}}),)
    return Pair(attempt(turns, tools=tools), attempt("no", "fail", chain=1, tools=tools))


def test_tool_calls_with_different_keys_load_without_nulls(tmp_path):
    import datasets

    rows = [row for arguments in ({"city": "Oslo"}, {"page": 2}) for row, _ in FORMATS["trl"](with_tools(arguments))]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(datasets.Dataset.from_json(str(tmp_path / "rows.jsonl"), cache_dir=str(tmp_path))) == rows


@pytest.mark.parametrize("format", ["dpo-jsonl", "openai", "sharegpt"])
def test_a_format_of_single_replies_refuses_several_turns(format):
    with pytest.raises(Unwritable, match="several turns"):
        list(FORMATS[format](with_tools({})))
