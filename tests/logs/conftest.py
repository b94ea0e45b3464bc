import pytest

from etude.logs.conversation import Roles
from etude.logs.records import Piece, read_piece
from etude.logs.summary import Tally
from tests.log_files import write_lines


@pytest.fixture
def tally():
    return Tally()


@pytest.fixture
def read(tmp_path, tally):
    """The conversations in some records, or in a file's bytes."""

    def read(content, roles=None, name="log.jsonl"):
        path = tmp_path / name
        path.write_bytes(content) if isinstance(content, bytes) else write_lines(path, content)
        return list(read_piece(Piece(path, 0), "log", Roles(roles or {}), tally))

    return read


@pytest.fixture
def said(read):
    """Each conversation as its speakers and their texts."""
    return lambda *given: [[(one.speaker, one.text) for one in found.messages] for found in read(*given)]
