"""What `init --from` takes a folder or a name for."""

import json

import pytest

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.files.hub import HubDataset
from etude.project.config import read_config
from etude.scaffold.init import InitOptions, init
from etude.scaffold.starts import holds_documents
from tests.documents import write


@pytest.mark.parametrize(
    ("names", "documents"),
    [
        (["train.jsonl", "test.jsonl", "README.md", "LICENSE.txt", "paper.pdf"], False),
        (["data/train-00000-of-00001.parquet", "README.md"], False),
        (["state.json", "dataset_info.json", "data-00000-of-00001.arrow"], False),
        (["part-0.parquet", "part-1.parquet"], False),
        (["guide.md", "faq.md", "train-times.csv"], True),
        (["train/a.md", "test/b.md"], True),
        (["pages.jsonl"], True),
        (["corpus.jsonl", "queries.jsonl", "qrels/train.tsv", "qrels/test.tsv"], True),
    ],
)
def test_a_data_set_is_told_from_documents(tmp_path, names, documents):
    write(tmp_path, dict.fromkeys(names, ""))
    assert holds_documents(tmp_path) == documents


@pytest.fixture
def sums(tmp_path):
    rows = [json.dumps({"question": f"What is twice {n}?", "answer": 2 * n}) for n in range(1, 9)]
    write(tmp_path / "sums", {"train.jsonl": "\n".join(rows[:6]), "test.jsonl": "\n".join(rows[6:])})
    return tmp_path / "sums"


def test_init_says_what_it_read(tmp_path, sums):
    started = init(tmp_path / "project", InitOptions(source=sums), Progress())
    assert started.tasks == 8
    assert "From sums, Etude reads train.jsonl as train, test.jsonl as test." in started.notes


def test_a_test_split_without_answers_is_left_out(tmp_path, sums):
    write(sums, {"test.jsonl": json.dumps({"question": "What is twice 50?", "answer": None})})
    started = init(tmp_path / "project", InitOptions(source=sums), Progress())
    assert started.tasks == 6
    assert not [note for note in started.notes if "Mend" in note]


def test_the_settings_name_a_data_set_by_its_commit(tmp_path, sums, monkeypatch):
    monkeypatch.setattr(HubDataset, "folder", lambda _: sums)
    assert init(tmp_path / "project", InitOptions(source=f"school/sums@{'a' * 40}"), Progress()).tasks == 8
    assert read_config(tmp_path / "project").tasks.path == f"hf:school/sums@{'a' * 40}"


def test_a_mistyped_path_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.delattr(HubDataset, "pinned")
    with pytest.raises(InputError, match=r"sums\.csv does not exist"):
        init(tmp_path, InitOptions(source="dta/sums.csv"), Progress())
