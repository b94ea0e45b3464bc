import subprocess
import sys

import pytest
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from etude.core.errors import EtudeError
from etude.models.loading import Checkpoint, load_model
from tests.tiny import tiny_model

# In a new process, since a module is imported once.
WITHOUT_KERNELS = """
import sys, kernels
kernels.get_kernel = lambda name, **_: sys.exit(f"asked the hub for {name}")
from pathlib import Path
from etude.models.loading import Checkpoint, load_model
assert not load_model(Checkpoint(sys.argv[1], adapter=Path(sys.argv[2]))).use_kernels
"""


@pytest.fixture
def adapter(tmp_path):
    get_peft_model(tiny_model(), LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_loading_fetches_no_kernel_and_warns_of_none(tiny_folder, adapter):
    ran = subprocess.run([sys.executable, "-c", WITHOUT_KERNELS, tiny_folder, adapter], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_an_adapter_for_other_layers_is_an_error_and_not_the_base_model(tiny_folder, adapter):
    file = adapter / "adapter_model.safetensors"
    save_file({name.replace(".layers.", ".blocks."): one for name, one in load_file(file).items()}, file)
    with pytest.raises(EtudeError, match="missing adapter keys"):
        load_model(Checkpoint(str(tiny_folder), adapter=adapter))
