"""Each family of models through sampling, training, the gate and an export."""

import json
import re
from pathlib import Path

import pytest
from safetensors.torch import load_file

from etude import Project
from tests.projects import etude, questions, write_project
from tests.tiny import FAMILIES, save_family

pytestmark = pytest.mark.slow

UNTRAINED = re.compile(r"vision|visual|projector|expert|router|\.gate\.|mamba\.out_proj|lm_head")


def gated(folder, run):
    with Project(folder, quiet=True) as project:
        return [attempt.transcript.written for attempt in project.attempts(run)]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_export_gives_the_replies_that_were_gated(tmp_path, monkeypatch, family):
    monkeypatch.setattr("etude.evaluate.room._PROBES", 0)  # a random model never ends a reply, whatever room it gets
    save_family(family, tmp_path / "base")
    steps = 60 if family == "gpt-oss" else 8  # its replies are empty until it has learned to name a channel
    write_project(
        tmp_path,
        questions(2, dev=3),
        model={"name": "base"},
        tasks={"system": "Be brief."},
        collect={"k": 1, "max_tokens": 16},
        train={"learning_rate": 0.01, "steps": steps, "batch_size": 1},
    )
    result = etude(tmp_path, "improve")
    candidate, (before, after) = result["candidate"], result["gate"]["dev"]["runs"]
    assert gated(tmp_path, before) != gated(tmp_path, after)

    for format in ("adapter", "merged"):
        check = etude(tmp_path, "policy", "export", tmp_path / format, "--format", format, "--policy", candidate)[
            "check"
        ]
        assert (check["against"], check["same"], check["replies"]) == ("gate", 3, 3)
    weights = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert not any(map(UNTRAINED.search, weights))
    assert all(weight.any() for weight in weights.values())
    assert all(("language_model" in name) == bool(FAMILIES[family].vision) for name in weights)
    base, merged = (json.loads((tmp_path / name / "config.json").read_text()) for name in ("base", "merged"))
    assert merged["architectures"] == base["architectures"]


def test_the_manual_lists_these_families():
    manual = (Path(__file__).parents[2] / "docs/reference/shipping.md").read_text(encoding="utf-8")
    listed = re.search(r"for each of these families:\s(.*?)\.\n", manual, re.DOTALL)[1]
    assert re.split(r",\s|\sand\s", listed) == list(FAMILIES)
