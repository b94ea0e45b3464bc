import errno

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from etude.core.errors import EtudeError
from etude.files.writing import copy_folder, saving
from tests.full_disk import disk_full_beyond
from tests.tiny import tiny_tokenizer

WRITERS = {
    "safetensors": lambda path: save_file({"w": torch.ones(50_000)}, path),
    "torch": lambda path: torch.save(torch.ones(50_000), path),
    "tokenizers": lambda path: tiny_tokenizer().backend_tokenizer.save(str(path)),
}


@pytest.mark.parametrize(
    "write", [*WRITERS.values(), np.ones(50_000).tofile, lambda path: path.write_bytes(bytes(9000))]
)
def test_a_full_disk_is_one_error_whichever_library_meets_it(write, tmp_path):
    with pytest.raises(EtudeError, match=f"cannot write in {tmp_path}"), disk_full_beyond(4000), saving(tmp_path):
        write(tmp_path / "file")


@pytest.mark.parametrize(
    "error",
    [PermissionError(errno.EACCES, "Permission denied"), Exception("I/O error: Permission denied (os error 13)")],
)
def test_so_is_a_read_only_folder(error, tmp_path):
    """The errors are made up, since no folder is read-only to root."""
    with pytest.raises(EtudeError, match=r"Permission denied\. See .* may write there"), saving(tmp_path):
        raise error


def test_a_copied_folder_gives_the_reason_and_not_a_list_of_files(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "file").write_bytes(bytes(9000))
    with pytest.raises(EtudeError, match=f"{tmp_path}: File too large. See"), disk_full_beyond(4000), saving(tmp_path):
        copy_folder(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("text", ["CUDA out of memory", "No such file or directory (os error 2)"])
def test_other_errors_pass(text, tmp_path):
    with pytest.raises(RuntimeError), saving(tmp_path):
        raise RuntimeError(text)
