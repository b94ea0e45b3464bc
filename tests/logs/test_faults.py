import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from etude.core.progress import Progress
from etude.logs.export import export
from etude.logs.loader import Loaded
from etude.logs.settings import ReadSettings, WriteSettings
from tests.full_disk import disk_full_beyond
from tests.log_files import chat, etude, read_lines, write_lines
from tests.troubled import as_a_user, in_a_child

EXPORT = """
from etude.cli.app import app
app("logs export new.jsonl --keep-near --jobs 2".split())
"""
AS_WORKERS_START = """
import multiprocessing, os, signal
from concurrent.futures import ProcessPoolExecutor
from etude.logs import loader
start, loader._BATCH_BYTES = ProcessPoolExecutor.map, 500
ProcessPoolExecutor.map = lambda *given: (start(*given), {})[0]
"""


@contextmanager
def ctrl_c():
    yield signal.raise_signal(signal.SIGINT)


@contextmanager
def after_twenty(trouble):
    """The trouble begins once the logs are read, and twenty conversations are handed on."""

    def troubled(loaded):
        for number, conversation in enumerate(conversations(loaded)):
            if number == 20:
                stack.enter_context(trouble)
            yield conversation

    conversations = Loaded.conversations
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(Loaded, "conversations", troubled)
        yield


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def before(tmp_path, monkeypatch):
    """The files of an earlier export, with a new log beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_lines(tmp_path / "new.jsonl", [chat(f"Question {number}?", "An answer.") for number in range(40)])
    etude("logs", "export", write_lines(tmp_path / "old.jsonl", [chat("a", "b")]), "-o", tmp_path / "export")
    return content(tmp_path / "export")


@pytest.mark.parametrize(
    ("trouble", "status", "says"),
    [
        (lambda: disk_full_beyond(100), 1, "another folder in TMPDIR"),
        (lambda: after_twenty(disk_full_beyond(2000)), 1, "the disk has room"),
        (lambda: after_twenty(ctrl_c()), 130, "interrupted"),
    ],
    ids=["full TMPDIR", "full disk", "Ctrl-C"],
)
def test_a_stopped_export_leaves_the_earlier_one_and_no_scratch(tmp_path, before, trouble, status, says):
    with trouble():
        said = etude("logs", "export", "new.jsonl", "--keep-near", status=status)
    assert says in said["error"]
    assert content(tmp_path / "export") == before
    assert not list(tmp_path.glob("etude-logs-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "status", "says"),
    [
        ("os.killpg(0, signal.SIGINT)", 130, "interrupted"),
        ("[worker.kill() for worker in multiprocessing.active_children()]", 1, "fewer --jobs"),
    ],
    ids=["Ctrl-C", "killed"],
)
def test_stopped_workers_leave_the_earlier_export_and_no_scratch(tmp_path, before, trouble, status, says):
    ended, said = in_a_child(tmp_path, AS_WORKERS_START.format(trouble) + EXPORT)
    assert (ended, says in said) == (status, True), said
    assert content(tmp_path / "export") == before
    assert not list(tmp_path.glob("etude-logs-*"))


@pytest.mark.slow
def test_a_read_only_folder_is_named(tmp_path, before):
    user = as_a_user()
    (tmp_path / "export").chmod(0o555)
    status, said = in_a_child(tmp_path, EXPORT, user)
    (tmp_path / "export").chmod(0o755)
    assert (status, "cannot write the export in export" in said, content(tmp_path / "export")) == (1, True, before)


@pytest.mark.parametrize(
    ("trouble", "status"), [(ctrl_c, 130), (lambda: disk_full_beyond(1), 1)], ids=["Ctrl-C", "full disk"]
)
@pytest.mark.usefixtures("before")
def test_a_stopped_import_keeps_what_it_stored(trouble, status):
    with after_twenty(trouble()):
        etude("logs", "import", "new.jsonl", "--keep-near", status=status)
    done = etude("logs", "import", "new.jsonl", "--keep-near")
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
