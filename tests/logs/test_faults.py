from concurrent.futures import ThreadPoolExecutor

import pytest

from etude.core.progress import Progress
from etude.logs.export import export
from etude.logs.settings import ReadSettings, WriteSettings
from tests.log_files import chat, etude, read_lines, write_lines
from tests.troubled import FULL_DISK, as_a_user, in_a_child

COMMAND = """
from etude.cli.app import app
app("logs {} new.jsonl --keep-near --jobs 2".split())
"""
AFTER_READING = """
from etude.logs import loader
conversations = loader.Loaded.conversations
def troubled(loaded):
    for number, conversation in enumerate(conversations(loaded)):
        if number == 20:
            exec({!r})
        yield conversation
loader.Loaded.conversations = troubled
"""
AS_WORKERS_START = """
import multiprocessing, os, signal
from concurrent.futures import ProcessPoolExecutor
from etude.logs import loader
start, loader._BATCH_BYTES = ProcessPoolExecutor.map, 500
ProcessPoolExecutor.map = lambda *given: (start(*given), {})[0]
"""
CTRL_C = "import signal; signal.raise_signal(signal.SIGINT)"


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def before(tmp_path, monkeypatch):
    """The files of an earlier export, with a new log beside it."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_lines(tmp_path / "new.jsonl", [chat(f"Question {number}?", "An answer.") for number in range(40)])
    etude("logs", "export", write_lines(tmp_path / "old.jsonl", [chat("a", "b")]), "-o", tmp_path / "export")
    return content(tmp_path / "export")


@pytest.mark.parametrize(
    ("trouble", "status", "says"),
    [
        (FULL_DISK.format(100), 1, "another folder in TMPDIR"),
        (AFTER_READING.format(FULL_DISK.format(2000)), 1, "the disk has room"),
        (AFTER_READING.format(CTRL_C), 130, "interrupted"),
        (AS_WORKERS_START.format("os.killpg(0, signal.SIGINT)"), 130, "interrupted"),
        (AS_WORKERS_START.format("[worker.kill() for worker in multiprocessing.active_children()]"), 1, "fewer --jobs"),
    ],
    ids=["full TMPDIR", "full disk", "Ctrl-C", "Ctrl-C among workers", "killed workers"],
)
def test_a_stopped_export_leaves_the_earlier_one_and_no_scratch(tmp_path, before, trouble, status, says):
    ended, said = in_a_child(tmp_path, trouble + COMMAND.format("export"))
    assert (ended, says in said) == (status, True), said
    assert content(tmp_path / "export") == before
    assert not list(tmp_path.glob("etude-logs-*"))


def test_a_read_only_folder_is_named(tmp_path, before):
    user = as_a_user()
    (tmp_path / "export").chmod(0o555)
    status, said = in_a_child(tmp_path, COMMAND.format("export"), user)
    (tmp_path / "export").chmod(0o755)
    assert (status, "cannot write the export in export" in said, content(tmp_path / "export")) == (1, True, before)


@pytest.mark.parametrize(("trouble", "status"), [(CTRL_C, 130), (FULL_DISK.format(1), 1)], ids=["Ctrl-C", "full disk"])
@pytest.mark.usefixtures("before")
def test_a_stopped_import_keeps_what_it_stored(tmp_path, trouble, status):
    assert in_a_child(tmp_path, AFTER_READING.format(trouble) + COMMAND.format("import"))[0] == status
    done = etude("-C", tmp_path, "logs", "import", tmp_path / "new.jsonl", "--keep-near")
    assert (done["added"], done["attempts"]) == (20, 40)


def test_exports_at_once_leave_one_of_them_whole(tmp_path):
    def run(number):
        log = write_lines(tmp_path / f"{number}.jsonl", [chat(f"Question {n}?", "Yes.") for n in range(30)])
        splits = WriteSettings(dev=number / 10, test=0.3)
        export([log], tmp_path / "out", ReadSettings(near=None), splits, Progress())

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(run, range(6)))
    rows = [row for path in (tmp_path / "out").glob("*.jsonl") for row in read_lines(path)]
    assert (len(rows), len({row["source"].rpartition(":")[0] for row in rows})) == (30, 1)
