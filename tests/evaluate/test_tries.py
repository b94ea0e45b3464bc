import shutil

import pytest

from etude.evaluate.tries import level
from tests.gating import solves
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, served, write_project
from tests.promises.write import STORED

ROWS = questions(0, dev=10)
UNNAMED = [{key: value for key, value in row.items() if key != "id"} for row in ROWS]


def fresh(count):
    return [{"id": f"new-{n}", "prompt": f"new {n}?", "reference": "yes", "split": "dev"} for n in range(count)]


def reworded(rows):
    return [row | {"prompt": f"Tell me about {row['prompt']}"} for row in rows]


def test_all_levels_together_stay_under_five_percent():
    assert 0.0499 < sum(map(level, range(1, 10_000))) < 0.05


@pytest.mark.slow
def test_each_candidate_faces_a_stricter_test(compare):
    """Six fixes have p = 1/64."""
    first, second = (compare(solves(0), solves(6), name=name) for name in ("one", "two"))
    assert (first["number"], first["alpha"], first["decision"]) == (1, 0.025, "better")
    assert (second["number"], second["alpha"], second["decision"]) == (2, 0.05 / 6, "not enough evidence")
    assert compare(solves(0), solves(12), name="three")["decision"] == "better"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "change", "number"),
    [
        (ROWS, {"rows": ROWS[1:] + fresh(1)}, 2),
        (ROWS, {"rows": ROWS + fresh(10)}, 2),
        (ROWS, {"rows": ROWS[:3]}, 2),
        (ROWS, {"rows": reworded(ROWS)}, 2),
        (ROWS, {"rows": [row | {"id": f"renamed {row['id']}"} for row in ROWS]}, 2),
        (ROWS, {"rows": ROWS, "env": {"match": "f1"}}, 2),
        (UNNAMED, {"rows": UNNAMED, "tasks": {"template": "Question: {prompt}"}}, 2),
        (UNNAMED, {"rows": reworded(UNNAMED)}, 2),
        (UNNAMED, {"rows": [row | {"note": "a new column"} for row in UNNAMED]}, 2),
        (ROWS, {"rows": ROWS + fresh(11)}, 1),
        (UNNAMED, {"rows": [row | {"prompt": f"dev {50 + n}?"} for n, row in enumerate(UNNAMED)]}, 1),
    ],
)
def test_the_count_starts_again_only_when_most_dev_tasks_are_new(compare, before, change, number):
    compare(solves(0), solves(0), rows=before)
    assert compare(solves(0), solves(0), "--seed", 1, **change)["number"] == number


def test_it_says_before_the_work_when_no_win_is_attainable(compare):
    """Six groups give p = 1/64 at best, which only the first test accepts."""
    compare.set_up(solves(0), solves(6), dev=6)
    assert "No win" not in compare.again().stderr
    said = compare.again().stderr
    assert said.index("needs a gain in at least 7 groups, and dev has 6. Add dev tasks") < said.index("dev, both sides")


@pytest.mark.slow
def test_it_knows_when_the_baseline_leaves_too_little_to_gain(promoted):
    invoke(promoted, "compare", "current", "base")
    assert "the baseline leaves room for one in 0" in invoke(promoted, "compare", "current", "base").stderr


@pytest.mark.slow
def test_a_served_model_and_its_weights_share_one_count(tmp_path, tiny_folder):
    with ChatServer(lambda _: "no") as server:
        model, collect = served(server, weights=str(tiny_folder)), {"max_tokens": 6}
        write_project(tmp_path, ROWS[:2], model=model, teacher=served(server, name="teacher"), collect=collect)
        on_the_server = etude(tmp_path, "compare", "base", "teacher")
        other = shutil.copytree(tiny_folder, tmp_path / "other")
        write_project(tmp_path, ROWS[:2], model=model, teacher={"name": str(other)}, collect=collect)
        in_process = etude(tmp_path, "compare", "base", "teacher")
    assert (in_process["baseline"] != on_the_server["baseline"], in_process["number"]) == (True, 2)


@pytest.mark.slow
def test_a_test_that_the_first_release_stored_counts(tmp_path):
    folder = shutil.copytree(STORED / "0.1.0" / "weights", tmp_path / "weights")
    tasks = folder / "tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("dev 0?", "dev zero?"))
    result = etude(folder, "compare", "base", "current")
    assert (result["number"], result["alpha"]) == (2, 0.05 / 6)
    assert etude(folder, "compare", "base", "current") == result
