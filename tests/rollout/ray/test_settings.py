import pytest

from etude.rollout.settings import RaySettings, Shape

HEAD = {"node:__internal_head__": 1}
CPUS = [HEAD, {"CPU": 8}, {"CPU": 16}]
GPUS = [{"CPU": 4}, {"CPU": 32, "GPU": 4}]


@pytest.mark.parametrize(
    ("settings", "nodes", "device", "shape"),
    [
        ({}, CPUS, None, Shape(24, 1, 0)),
        ({}, CPUS, "auto", Shape(3, 8, 0)),
        ({}, GPUS, "auto", Shape(4, 1, 1)),
        ({}, GPUS, "cpu", Shape(9, 4, 0)),
        ({}, GPUS, None, Shape(36, 1, 0)),
        ({"gpus": 0.5, "cpus": 2}, GPUS, "auto", Shape(8, 2, 0.5)),
        ({"workers": 5}, [HEAD], "cuda", Shape(5, 1, 1)),
        ({}, [HEAD], "auto", Shape(1, 1, 0)),
    ],
)
def test_workers_fill_the_cluster(settings, nodes, device, shape):
    assert RaySettings(**settings).shape(nodes, device) == shape


@pytest.mark.parametrize(
    ("wanted", "gpus", "place"),
    [(1, 0, ("head", 0, True)), (1, 1, ("other", 1, False)), (1, 4, ("other", 1, True)), (0, 4, ("head", 0, True))],
)
def test_a_job_goes_where_it_can_train(wanted, gpus, place):
    assert RaySettings(driver_gpus=wanted).place_driver({"other": {"GPU": gpus}, "head": HEAD}) == place
