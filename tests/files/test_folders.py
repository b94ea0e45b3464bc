"""Folders of splits, and the features that `datasets` records."""

import json

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from etude.core.errors import InputError
from etude.files.tables import read_rows
from tests.notes import notes_on

MOOD = {"_type": "ClassLabel", "names": ["sad", "glad"]}


def lay_out(folder, names):
    """Each file has one row, which holds its name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"text,label\n{name},a\n" if name.endswith(".csv") else json.dumps({"text": name}))


@pytest.mark.parametrize(
    "splits",
    [
        {"train.csv": "train", "validation.csv": "dev", "test.csv": "test"},
        {"data/train-00000-of-00002.jsonl": "train", "data/train-00001-of-00002.jsonl": "train", "data/val.csv": "dev"},
        {"Training/a.csv": "train", "Training/b.csv": "train", "test/a.csv": "test"},
        {"reviews.train.jsonl": "train", "reviews.eval.jsonl": "dev"},
        {"train.csv": None},
        {"part-0.csv": None, "part-1.csv": None},
    ],
)
def test_the_files_of_a_folder_give_their_splits(tmp_path, splits):
    lay_out(tmp_path, [*splits, "README.md", ".cache/train.csv"])
    assert [(row.values["text"], row.values.get("split")) for row in read_rows(tmp_path)] == list(splits.items())


def test_other_tables_are_left_out_and_named(tmp_path):
    lay_out(tmp_path, ["train.csv", "test.csv", "test-predictions.csv", "contest.csv"])
    assert [row.values["text"] for row in read_rows(tmp_path)] == ["train.csv", "test.csv"]
    assert notes_on(tmp_path)[-1] == "Left out: contest.csv, test-predictions.csv."


def test_a_rows_own_split_wins(tmp_path):
    (tmp_path / "train.csv").write_text("text,Split\na,dev\nb,\n")
    (tmp_path / "test.csv").write_text("text,Split\nc,\n")
    assert [row.values["Split"] for row in read_rows(tmp_path)] == ["dev", "train", "test"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["en/train.csv", "de/train.csv"], "several data sets, in de, en"),
        (["train.csv", "train.jsonl"], "train rows in several formats"),
        (["cats.csv", "dogs.csv"], "Name one file"),
        (["dataset_dict.json"], "damaged"),
    ],
)
def test_a_folder_in_doubt_is_refused(tmp_path, names, cause):
    lay_out(tmp_path, names)
    with pytest.raises(InputError, match=cause):
        list(read_rows(tmp_path))


def test_files_with_no_column_in_common_are_refused(tmp_path):
    (tmp_path / "x_train.csv").write_text("text\na\n")
    (tmp_path / "y_train.csv").write_text("label\nb\n")
    with pytest.raises(InputError, match=r"y_train.csv, line 2: its columns \(label\)"):
        list(read_rows(tmp_path))


def test_what_save_to_disk_wrote(tmp_path):
    import datasets

    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=MOOD["names"]))
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, 0]}, features)
    datasets.DatasetDict(train=rows, validation=rows.take(1), unsupervised=rows).save_to_disk(tmp_path / "all")
    rows.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.load_from_disk(tmp_path / "one").map(lambda _: {"text": "in the cache"})
    plain = [{"text": "a", "label": "glad"}, {"text": "b", "label": "sad"}]
    assert [row.values for row in read_rows(tmp_path / "one")] == plain
    splits = [row | {"split": "train"} for row in plain] + [plain[0] | {"split": "dev"}]
    assert [row.values for row in read_rows(tmp_path / "all")] == splits
    assert notes_on(tmp_path / "all")[-1] == "Left out: unsupervised."


def with_feature(path, feature, value):
    about = {"huggingface": json.dumps({"info": {"features": {"x": feature}}})}
    write = pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.feather.write_feather
    write(pyarrow.table({"x": [value]}, metadata=about), path)
    return next(read_rows(path)).values["x"]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_class_numbers_become_names(tmp_path, name):
    for feature, value, wanted in [
        (MOOD, 1, "glad"),
        (MOOD, -1, None),
        ({"_type": "List", "feature": MOOD}, [0, -1, 1], ["sad", None, "glad"]),
        ({"_type": "Sequence", "feature": {"mood": MOOD}}, {"mood": [1]}, {"mood": ["glad"]}),
        ([{"feature": MOOD, "n": {"_type": "Value"}}], [{"feature": 0, "n": 1}], [{"feature": "sad", "n": 1}]),
        ({"_type": "Json"}, '{"a": [1]}', {"a": [1]}),
    ]:
        assert with_feature(tmp_path / name, feature, value) == wanted
    with pytest.raises(InputError, match="row 1: the label is 2, but the file names only 2"):
        with_feature(tmp_path / name, MOOD, 2)
