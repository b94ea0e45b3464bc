import os

import pytest

from etude import EtudeError
from etude.files import bundle
from etude.files.bundle import Bundle, mirrored
from etude.files.cache import folder_digests
from tests.documents import write


def test_a_mirror_has_the_same_files_from_batches_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "BATCH_BYTES", 4096)
    source = write(tmp_path / "source", {"large": os.urandom(20_000), "empty": "", "a/b/run.sh": "true"})
    (source / "a/b/run.sh").chmod(0o755)
    (source / "link").symlink_to("a/b")
    (source / "bare").mkdir()
    batches = list(Bundle.whole(source).batches())
    for batch in batches * 2:
        batch.unpack(tmp_path / "mirror")
    copy = mirrored(tmp_path / "mirror", source)
    assert folder_digests(copy) == folder_digests(source)
    assert max(sum(len(piece.content) for piece in batch.pieces) for batch in batches) < 2 * 4096
    assert os.access(copy / "link/run.sh", os.X_OK)
    assert (copy / "link").is_symlink()
    assert (copy / "bare").is_dir()


def test_a_file_that_changes_after_it_was_listed_is_not_sent(tmp_path):
    listed = Bundle.whole(write(tmp_path / "source", {"key": "yes"}))
    (tmp_path / "source/key").write_text("never")
    with pytest.raises(EtudeError, match="key changed"):
        listed.copy(tmp_path / "mirror")
