import shutil

import pytest

from etude.viewer.app import viewer_app
from tests.eventful import write_eventful
from tests.projects import etude
from tests.serving import listening


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    return write_eventful(tmp_path_factory.mktemp("eventful"))


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "project <b>")


@pytest.fixture
def runs(folder):
    """The first of each kind."""
    return {run["kind"]: run["id"] for run in reversed(etude(folder, "runs", "list")["runs"])}


@pytest.fixture
def client(folder):
    with listening(viewer_app(folder)) as client:
        yield client
