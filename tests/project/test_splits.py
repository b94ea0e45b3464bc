"""What was trained on never turns up in dev or test."""

import json
import random
import shutil
import sqlite3
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from etude import InputError
from etude.core.progress import Progress
from etude.core.tasks import assign_splits, hold_back, wording
from etude.data.repairs import repairer
from etude.data.trainable import Trainable
from etude.evaluate.gate import Gate
from etude.launch.overrides import with_eval
from etude.project.context import ProjectContext
from etude.project.progress import TerminalProgress
from etude.project.snapshot import Snapshot, SnapshotContext
from tests.help_desk import requests, with_copies
from tests.loopback import ChatServer
from tests.projects import etude, invoke, read_jsonl, served, write_project

EXACT = {"match": "exact"}
SHARES = {"train": 0.6, "dev": 0.2, "test": 0.2}
IDS = {
    "no ids": lambda rows: rows,
    "ids": lambda rows: [row | {"id": f"k{row['key']}"} for row in rows],
    "row numbers": lambda rows: [row | {"id": number} for number, row in enumerate(rows)],
}


def keyed(rows, start=0):
    """A column by which the tests know a row, and which Etude has no use for."""
    return [row | {"key": key} for key, row in enumerate(rows, start)]


def opened(folder, rows=None, **tasks):
    if rows is not None:
        write_project(folder, rows, env=EXACT, tasks=tasks)
    return closing(ProjectContext(folder, Progress()))


def splits(folder, rows=None, **tasks):
    with opened(folder, rows, **tasks) as context:
        return {task.fields["key"]: task.split for task in context.tasks}


def said(folder, rows):
    return invoke(write_project(folder, rows, env=EXACT), "check").stderr


def clone(folder, target):
    return shutil.copytree(folder, target, ignore=shutil.ignore_patterns(".etude"))


def reworded(row):
    return row | {"prompt": row["prompt"].replace("My", "Our").replace("will not", "refuses to")}


ROWS = keyed(requests(60))
NEW = keyed(requests(30, seed=1), 1000)
EDITS = {
    "a template": ([row | {"shop": "Leeds"} for row in ROWS], {"template": "From {shop}: {prompt}"}),
    "wording": (list(map(reworded, ROWS)), {}),
    "references": ([row | {"reference": "other"} for row in ROWS], {}),
    "a column": ([row | {"note": "seen"} for row in ROWS], {}),
    "order": (random.Random(0).sample(ROWS, 60), {}),
    "rows in front": (NEW + ROWS, {}),
    "rows removed": (ROWS[::2], {}),
    "an insertion and wording": (list(map(reworded, ROWS[:50] + NEW[:1] + ROWS[50:])), {}),
    "order and wording": (list(map(reworded, ROWS[::-1])), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize(("rows", "settings"), EDITS.values(), ids=EDITS)
def test_a_task_keeps_its_split_through_an_edit_in_a_clone(tmp_path, ids, rows, settings):
    before = splits(tmp_path / "mine", ids(ROWS))
    assert Counter(before.values()) == {"train": 36, "dev": 12, "test": 12}
    after = splits(theirs := clone(tmp_path / "mine", tmp_path / "theirs"), ids(rows), **settings)
    assert all(after[key] == before[key] for key in before.keys() & after.keys())
    assert splits(theirs, ids(ROWS)) == before


@pytest.mark.parametrize("ids", ["ids", "row numbers"])
def test_an_id_holds_a_task_that_is_rewritten_beyond_recognition(tmp_path, ids):
    before = splits(tmp_path, IDS[ids](ROWS))
    assert splits(tmp_path, IDS[ids](keyed(requests(60, seed=2)))) == before


def test_sums_without_ids_are_known_by_their_numbers(tmp_path):
    def sums(form):
        pairs = [(a, b) for a in range(2, 12) for b in range(a, 12)]
        return keyed({"prompt": form.format(a, b), "reference": a * b} for a, b in pairs)

    assert splits(tmp_path, sums("What is {} times {}?")) == splits(tmp_path, sums("Multiply {} by {}."))


def test_a_clone_of_a_grown_project_has_its_splits_and_groups_and_writes_nothing(tmp_path):
    rows = keyed(with_copies(requests(30)))
    for count in (20, 70, 150):
        with opened(tmp_path / "mine", rows[:count]) as context:
            mine = [(task.id, task.group, task.split) for task in context.tasks]
    file = clone(tmp_path / "mine", tmp_path / "theirs") / "etude.splits"
    file.write_bytes(with_crlf := file.read_bytes().replace(b"\n", b"\r\n"))
    with opened(tmp_path / "theirs") as context:
        assert [(task.id, task.group, task.split) for task in context.tasks] == mine
    assert file.read_bytes() == with_crlf


def test_the_file_gains_a_line_for_a_row_and_holds_none_of_its_text(tmp_path):
    splits(tmp_path, ROWS)
    before = (tmp_path / "etude.splits").read_text().splitlines()
    splits(tmp_path, NEW[:1] + ROWS)
    after = (tmp_path / "etude.splits").read_text().splitlines()
    assert (len(after), [line for line in after if line in before]) == (len(before) + 1, before)
    assert ROWS[0]["prompt"].split()[1] not in "".join(after)


def test_a_near_copy_of_a_removed_row_takes_its_split(tmp_path):
    before = splits(tmp_path, ROWS)
    splits(tmp_path, NEW)
    after = splits(tmp_path, NEW + [row | {"prompt": f"Hi, {row['prompt']}"} for row in ROWS])
    assert before.items() <= after.items()


def test_a_row_that_bridges_train_and_dev_brings_both_to_train(tmp_path):
    before = splits(tmp_path, rows := [row | {"reference": "login"} for row in ROWS])
    trained, held = (next(row for row in rows if before[row["key"]] == split) for split in ("train", "dev"))
    bridge = {"prompt": f"{trained['prompt']} {held['prompt']}", "reference": "login", "key": -1}
    assert "1 tasks moved from dev to train" in said(tmp_path, [*rows, bridge])
    with opened(tmp_path) as context:
        groups = {task.fields["key"]: task.group for task in context.tasks}
    assert groups[-1] == groups[trained["key"]] == groups[held["key"]]
    assert splits(tmp_path, rows) == before | {held["key"]: "train"}


def test_a_dev_task_that_is_edited_into_a_train_task_leaves_dev(tmp_path):
    before = splits(tmp_path, rows := IDS["ids"](ROWS))
    trained, held = (next(row for row in rows if before[row["key"]] == split) for split in ("train", "dev"))
    rows[held["key"]] = held | {"prompt": f"RE: {trained['prompt']}"}
    assert splits(tmp_path, rows) == before | {held["key"]: "train"}


def test_an_own_group_keeps_its_split_with_new_rows_and_follows_what_was_trained_on(tmp_path):
    before = splits(tmp_path, ROWS)
    after = splits(tmp_path, [row | {"group": row["key"] // 2} for row in ROWS])
    assert all(after[key] == after[key ^ 1] for key in after)
    assert all(after[key] == "train" for key in before if before[key] == "train")
    theirs = clone(tmp_path, tmp_path / "theirs")
    replaced = splits(theirs, [row | {"group": row["key"] - 1000} for row in NEW])
    assert [replaced[1000 + group] for group in range(30)] == [after[2 * group] for group in range(30)]


def test_a_tasks_own_split_takes_its_group_along_and_a_group_in_two_is_refused(tmp_path):
    rows = [row | {"group": "g"} for row in ROWS[:3]]
    assert set(splits(tmp_path, rows).values()) == {"train"}
    assert "3 tasks moved from train to test" in said(tmp_path, [rows[0] | {"split": "test"}, *rows[1:]])
    with pytest.raises(InputError, match="'g' is in two splits"):
        splits(tmp_path, [rows[0] | {"split": "test"}, rows[1] | {"split": "dev"}])


@pytest.mark.parametrize("own", [{}, {"group": "own"}])
def test_near_copies_that_the_file_keeps_apart_are_shown_and_a_free_one_joins_train(tmp_path, capsys, own):
    first, second, free = IDS["ids"](keyed(with_copies(requests(1))))[:3]
    write_project(tmp_path, [first | {"split": "train"} | own, second | {"split": "dev"}], env=EXACT)
    with closing(ProjectContext(tmp_path, TerminalProgress())) as context:
        assert context.learnable == context.learnable == context.split("train")
    assert capsys.readouterr().err.count("1 dev or test tasks have a near copy in train") == 1
    assert etude(tmp_path, "check")["near_copies"] == [["k0", "k1"]]
    assert "Near copies in more than one split: 1\n  k0, k1" in invoke(tmp_path, "check").stdout
    assert splits(tmp_path, [first | {"split": "train"} | own, second | {"split": "dev"}, free])[2] == "train"


@pytest.mark.parametrize("grouped", [False, True])
def test_dev_is_carved_from_train_once(tmp_path, grouped):
    def published(rows):
        return [
            row | {"split": "train" if row["key"] % 3 else "test"} | ({"group": row["key"]} if grouped else {})
            for row in rows
        ]

    before = splits(tmp_path, published(ROWS))
    assert Counter(before.values()) == {"train": 30, "dev": 10, "test": 20}
    assert all((split == "test") == (key % 3 == 0) for key, split in before.items())
    after = splits(clone(tmp_path, tmp_path / "theirs"), published(map(reworded, NEW + ROWS)))
    assert before.items() <= after.items()
    assert Counter(after.values()) == {"train": 45, "dev": 15, "test": 30}


def test_dev_is_carved_from_a_published_layout_by_article(tmp_path):
    rows = [
        {"title": f"T{n // 2}", "context": row["prompt"], "question": "Why?", "answers": {"text": ["so"]}}
        | {"split": "train" if n < 16 else "test"}
        for n, row in enumerate(ROWS[:20])
    ]
    with opened(tmp_path, rows) as context:
        assert Counter(split for _, split in {(t.group, t.split) for t in context.tasks}) == {
            "train": 6, "dev": 2, "test": 2
        }  # fmt: skip


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"<<<<<<< HEAD", "line 4: a merge conflict"),
        (b'{"text": "ab', "line 4: the line is damaged"),
        (b'{"text": "ab", "split": "training"}', "line 4: the line is damaged"),
        (b'{"text": 7, "split": "dev"}', "line 4: the line is damaged"),
        (b"[\xff]", "line 4: the line is damaged"),
        (None, "lists no task"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, line, message):
    splits(tmp_path, ROWS)
    lines = (file := tmp_path / "etude.splits").read_bytes().splitlines()
    file.write_bytes(damaged := b"\n".join([*lines[:3], line, *lines[3:]]) if line else b"")
    with pytest.raises(InputError, match=message):
        splits(tmp_path, ROWS + NEW)
    assert file.read_bytes() == damaged


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_two_branches_that_add_rows_merge_and_their_near_copies_are_noticed(tmp_path):
    splits(base := tmp_path / "base", ROWS)
    copies = [row | {"prompt": f"Hi, {row['prompt']}", "key": -row["key"]} for row in NEW[:10]]
    added = {"mine": NEW[:20], "theirs": copies + NEW[15:]}
    mine, theirs = (splits(clone(base, tmp_path / name), ROWS + rows) for name, rows in added.items())
    files = [tmp_path / name / "etude.splits" for name in ("mine", "base", "theirs")]
    subprocess.run(["git", "merge-file", "--union", *files], check=True)
    merged = splits(tmp_path / "mine", ROWS + NEW + copies)
    for key, split in merged.items():
        assert split == min((one[key] for one in (mine, theirs) if key in one), key=list(SHARES).index)
    apart = sum(merged[row["key"]] != merged[-row["key"]] for row in copies)
    with opened(tmp_path / "mine") as context:
        assert len(context.deal.straddling) == apart > 0


def test_commands_at_once_agree(tmp_path):
    write_project(tmp_path, ROWS, env=EXACT)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(splits, [tmp_path] * 4)
    assert others == [first] * 3


def test_near_copies_are_held_back_together(tmp_path):
    with opened(tmp_path, keyed(with_copies(requests(50)))) as context:
        learn, held = ({task.fields["key"] // 5 for task in part} for part in hold_back(context.split("train"), 0.2))
    assert (len(learn), len(held), learn & held) == (24, 6, set())


@pytest.mark.slow
@pytest.mark.parametrize(("learned", "decision"), [("train", "not enough evidence"), ("all", "better")])
def test_a_candidate_that_only_memorised_train_is_not_promoted_and_a_real_gain_is(tmp_path, learned, decision):
    originals, known = requests(40), {}

    def reply(body):
        asked = body["messages"][0]["content"]
        return next((known[text] for text in known if text in asked and body["model"] == "candidate"), "no")

    with ChatServer(reply) as server:
        models = {"model": served(server), "teacher": served(server, name="candidate")}
        with opened(write_project(tmp_path, keyed(with_copies(originals)), env=EXACT, **models)) as context:
            seen = [originals[task.fields["key"] // 5] for task in context.split(learned)]
            assert Counter(Counter(task.group for task in Gate.of(context).dev).values()) == {5: 8}
        known |= {row["prompt"]: row["reference"] for row in seen}
        assert etude(tmp_path, "compare", "base", "teacher")["decision"] == decision


def test_train_gives_up_near_copies_of_an_eval_file_whose_own_copies_are_grouped(tmp_path):
    with opened(tmp_path, ROWS) as context:
        first, *rest = context.split("train")
        held = with_copies([{"prompt": first.prompt, "reference": first.reference}])[1:]
        (file := tmp_path / "held.jsonl").write_text("\n".join(map(json.dumps, held)))
        tasks = with_eval(context, context.tasks, file)
    assert [task for task in tasks if task.split == "train"] == rest
    assert list(Counter(task.group for task in tasks if task.split == "test").values()) == [4]


def from_before_the_file(folder, rows, collect="train"):
    """A project whose deal is in the database alone, by the wording of each prompt, and that has collected."""
    names = [wording([row["prompt"]]) for row in rows]
    old = assign_splits(Counter(names), {"test": 0.2, "dev": 0.2, "train": 0.6}, {})  # not as it would be dealt today
    with ChatServer(lambda body: "no") as server:
        write_project(folder, rows, env=EXACT, model=served(server))
        with opened(folder) as context:
            context.store.groups.remember(old)
        run = etude(folder, "collect", "-k", 1, "--split", collect)["run"]
    (folder / "etude.splits").unlink()
    return {row["key"]: old[name] for row, name in zip(rows, names, strict=True)}, run


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize("edit", ["a template", "wording", "rows in front", "an insertion and wording"])
def test_an_old_project_keeps_what_it_trained_on_in_train_whatever_is_edited_first(tmp_path, ids, edit):
    before, _ = from_before_the_file(tmp_path, ids(ROWS))
    rows, settings = EDITS[edit]
    after = splits(tmp_path, ids(rows), **settings)
    assert all(after[key] == split for key, split in before.items() if split == "train" or "wording" not in edit)
    assert {"dev", "test"} < set(after.values())


def test_an_old_project_that_collected_every_split_keeps_them_all(tmp_path):
    before, _ = from_before_the_file(tmp_path, ROWS, collect="all")
    assert splits(tmp_path, list(map(reworded, ROWS))) == before != splits(tmp_path / "new", ROWS)


@pytest.mark.slow
def test_old_near_copies_on_both_sides_stay_and_are_not_trained_on_even_from_a_snapshot(tmp_path):
    before, run = from_before_the_file(tmp_path, rows := IDS["ids"](keyed(with_copies(requests(20)))))
    held = {key // 5 for key, split in before.items() if split != "train"}
    leaking = {f"k{key}" for key, split in before.items() if split == "train" and key // 5 in held}
    with opened(tmp_path) as context:
        assert {task.id for task in context.split("train") if task not in context.learnable} == leaking != set()
        trainable = Trainable(context)
        assert {one.task_id for one in context.store.attempts.of_run(run) if trainable.why_not(one)} == leaking
        dev = context.split("dev")
        assert len({task.group for task in dev}) == len({task.fields["key"] // 5 for task in dev}) < len(dev)
        snapshot, bundle = Snapshot.of(context)
    assert splits(tmp_path, [row | {"shop": "Leeds"} for row in rows], template="{shop}: {prompt}") == before

    snapshot.save(saved := tmp_path / "snapshot", bundle)
    (tmp_path / "etude.splits").unlink()
    with closing(SnapshotContext(Snapshot.load(saved), saved / "files", tmp_path, Progress())) as context:
        assert (context.deal.withheld, context.split("dev")) == (leaking, dev)
        assert [task.group for task in context.split("dev")] == [task.group for task in dev]
    assert not (tmp_path / "etude.splits").exists()


def test_no_repair_of_such_a_copy_is_exported(tmp_path):
    from_before_the_file(tmp_path, IDS["ids"](keyed(with_copies(requests(20)))))
    with opened(tmp_path) as context:
        train, withheld = context.split("train"), context.deal.withheld
        context.store.repairs.queue(context.store.runs.all()[0].id, train)
        assert len(repairer(context, 0).solve(train, "reference")) == len(train)
    etude(tmp_path, "pairs", "export", tmp_path / "rows.jsonl", "--format", "sft")
    exported = {row["task_id"] for row in read_jsonl(tmp_path / "rows.jsonl.sources")}
    assert exported == {task.id for task in train} - withheld != {task.id for task in train}


def test_a_lost_file_does_not_free_what_was_trained_on(tmp_path):
    before, _ = from_before_the_file(tmp_path, ROWS)
    with closing(sqlite3.connect(tmp_path / ".etude/etude.db")) as database, database:
        database.execute("DELETE FROM groups")
    after = splits(tmp_path, NEW + ROWS)
    assert all(after[key] == "train" for key in before if before[key] == "train")


def test_the_first_deal_names_groups_as_later_ones_do_so_that_the_same_tasks_are_held_back(tmp_path):
    rows = [row | {"split": "train"} for row in requests(40)]
    rows += [row | {"prompt": row["prompt"] + "!!", "split": "test"} for row in rows[:20]]
    deals = []
    for given in (rows, None):
        with opened(tmp_path, given) as context:
            deals.append([(task.group, task.split) for task in context.tasks])
            assert context.deal.straddling
    assert deals[0] == deals[1]
