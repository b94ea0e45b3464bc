import pytest

from tests.gating import Comparing
from tests.loopback import ChatServer


@pytest.fixture
def compare(tmp_path):
    with ChatServer(None) as server:
        yield Comparing(tmp_path, server)
