import gc
import os
import shutil
import signal
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import httpcore2
import pytest
import typer.testing
from hypothesis.internal.conjecture import providers

from etude.core.progress import Progress
from etude.store.store import Store
from tests.forks import fork, parent  # noqa: F401

# Tiny models gain nothing from a second thread, and lose much when another test has the second core.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Typer would build all commands anew for each one that a test runs, and each HTTP client read all certificates anew.
httpcore2.default_ssl_context = cache(httpcore2.default_ssl_context)
typer.testing._get_command = cache(typer.testing._get_command)
# Hypothesis draws on the literals of whatever is imported, so a seeded test would vary with those before it.
providers._get_local_constants = providers.Constants


@pytest.fixture(autouse=True)
def frozen_imports():
    """Loading a model collects garbage, which would otherwise walk all that the libraries made on import."""
    before = len(sys.modules)
    yield
    if len(sys.modules) > before + 20:
        gc.collect()
        gc.freeze()


def pytest_collection_finish():
    gc.freeze()


class Heard(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []
        self.steps = {}
        self.metrics = self.steps.__setitem__
        self.note, self.warn = self.notes.append, self.warnings.append


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / ".etude")) as store:
        yield store


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.racing import save_encoder

    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def improved(tmp_path_factory, tiny_folder):
    from tests.projects import etude, questions, quick_learner, write_project

    folder = write_project(tmp_path_factory.mktemp("improved"), questions(8, 16, 4), **quick_learner(tiny_folder))
    assert etude(folder, "improve")["promoted"]
    return folder


@pytest.fixture
def promoted(improved, tmp_path):
    """A project whose current policy has learned to say `yes`."""
    return shutil.copytree(improved, tmp_path / "promoted")


@pytest.fixture(scope="session")
def public_data():
    if "ETUDE_DATA" not in os.environ:
        pytest.skip("ETUDE_DATA does not name the folder of public data")
    return Path(os.environ["ETUDE_DATA"])
