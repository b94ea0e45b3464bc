import shutil
from dataclasses import replace

import pytest

from etude import Project
from etude.models.loading import Checkpoint, load_model
from etude.train.memory import GB, DeviceMemory, Footprint
from etude.train.settings import TrainSettings
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, quick_learner, served, write_project

TASKS = questions(8, dev=16)


@pytest.fixture
def machine(monkeypatch):
    """Sets how much of the only GPU is free, for a model of 16 GB. The work itself stays on the CPU."""
    measure = Footprint.of
    large = {"weights": 16 * GB, "four_bit_weights": 6 * GB}
    monkeypatch.setattr(Footprint, "of", lambda *arguments: replace(measure(*arguments), **large))

    def machine(free, total=24):
        monkeypatch.setattr(DeviceMemory, "of", lambda *_: DeviceMemory("cuda", free * GB, total * GB, gpus=1))

    return machine


def test_the_estimate_counts_what_a_loaded_model_holds(tiny_folder):
    checkpoint = Checkpoint(str(tiny_folder))
    footprint = Footprint.of(checkpoint, TrainSettings(lora_rank=2))
    assert footprint.weights == sum(weight.nbytes for weight in load_model(checkpoint).parameters())
    sides = 2 * (2 * (32 + 32) + 2 * (32 + 16) + 3 * (32 + 64))  # of the seven linear layers in each of two blocks
    assert (footprint.adapter, footprint.longest_row) == (2 * sides * 16, 1024)


@pytest.mark.slow
def test_a_server_that_holds_the_only_gpu_is_named_and_can_be_stopped_halfway(tmp_path, tiny_folder, machine):
    def respond(body):
        return Response(500, "broken") if body["messages"] == server.requests[0]["messages"] else "yes"

    machine(free=2)
    with ChatServer(respond) as server:
        write_project(tmp_path, TASKS, **quick_learner(tiny_folder, model=served(server, weights=str(tiny_folder))))
        refusal = etude(tmp_path, "improve", status=2)["error"]
        assert all(part in refusal for part in ("17.0 GB", "seems to hold the only GPU", "--collect-only"))
        assert server.requests == []
        collected = etude(tmp_path, "improve", "--collect-only", "--rounds", 2)
        assert (collected["attempts"], collected["errors"]) == (5 + 2, 2)  # only the task that errs gets both chains
    machine(free=24)
    result = etude(tmp_path, "improve", "--rounds", 2)
    assert result["promoted"]
    assert result["rounds"][0]["collection"] == collected


@pytest.mark.slow
@pytest.mark.parametrize(("total", "said"), [(12, "four_bit = true it would take 7.0 GB"), (4, "A smaller model")])
def test_a_model_too_large_for_the_device_is_refused_before_any_sampling(tmp_path, tiny_folder, machine, total, said):
    machine(total, total)
    write_project(tmp_path, TASKS, **quick_learner(tiny_folder))
    assert said in etude(tmp_path, "improve", "--collect-only", status=2)["error"]
    with Project(tmp_path, quiet=True) as project:
        assert project.runs() == []
    assert "Training needs" not in invoke(tmp_path, "improve", "--collect-only", "--no-check").stderr


@pytest.mark.parametrize(
    "damage", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:9000])]
)
def test_weights_that_the_gate_could_not_load_are_found_before_the_server_is_asked(tmp_path, tiny_folder, damage):
    weights = shutil.copytree(tiny_folder, tmp_path / "weights")
    damage(weights / "model.safetensors")
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, TASKS, model=served(server, weights="weights"))
        assert "cannot load the model" in etude(tmp_path, "improve", status=1)["error"]
    assert server.requests == []


@pytest.mark.slow
def test_four_bits_make_runs_of_their_own(tmp_path, tiny_folder):
    pytest.importorskip("bitsandbytes")
    runs = set()
    for four_bit in (False, True):
        write_project(
            tmp_path, TASKS, **quick_learner(tiny_folder, model={"name": str(tiny_folder), "four_bit": four_bit})
        )
        runs.add(etude(tmp_path, "eval", "base")["run"])
    assert len(runs) == 2
    assert etude(tmp_path, "improve")["promoted"]
