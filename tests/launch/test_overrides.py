import pytest

from etude import InputError
from etude.launch.overrides import assignments, changed
from etude.project.config import Config

CONFIG = Config.model_validate({"model": {"name": "m"}, "tasks": {"path": "t"}, "env": {"Mode": "a", "hits": 3}})


def given(*settings, env=()):
    return changed(CONFIG, assignments(settings, "--set"), assignments(env, "--env-arg"))


def test_settings_as_people_type_them():
    config = given(
        " Collect.K = 4", "learning-rate=1e-4", "unverified=True", "model.name=org/m", "tasks.system=a = b: {x}",
        "tasks.fields.prompt=Question", "env.hits=5", env=["Mode=b", "weights.cited=0", 'include=["a", "b"]'],
    )  # fmt: skip
    assert (config.collect.k, config.train.learning_rate, config.train.unverified) == (4, 1e-4, True)
    assert (config.model.name, config.tasks.system) == ("org/m", "a = b: {x}")
    assert config.tasks.fields == {"prompt": "Question"}
    assert config.env == {"Mode": "b", "hits": 5, "weights": {"cited": 0}, "include": ["a", "b"]}
    assert CONFIG.env == {"Mode": "a", "hits": 3}


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (["collect.max_token=9"], "no setting collect.max_token. Did you mean collect.max_tokens?"),
        (["train.retries=1"], "no setting train.retries. Did you mean collect.retries?"),
        (["corpus=docs"], "no setting corpus"),
        (["collect=1"], "no setting collect"),
        (["temperature=1"], "Write collect.temperature or gate.temperature"),
        (["lora_alpha=8"], "lora_alpha cannot be set: it is twice train.lora_rank"),
        (["train.max_steps=8"], "train.max_steps cannot be set: it is train.steps"),
        (["gate.k=4"], "gate.k cannot be set"),
        (["seed=1"], "comes from --seed"),
        (["tasks.splits.dev=50"], "tasks.splits.dev cannot be set"),
        (["collect.k=0"], "collect.k: Input should be greater"),
        (["collect.k=many"], "collect.k: Input should be a valid integer"),
        (["collect.k=1\nretries=2"], "collect.k: Input should be a valid integer"),
        (["model.name.first=x"], "name is not a table"),
        (["collect.k"], "takes KEY=VALUE"),
        (["k=1", "collect.k=2"], "collect.k is set twice"),
        (["k=1", "k=2"], "sets k twice"),
    ],
)
def test_what_cannot_be_set_is_refused_by_name(settings, error):
    with pytest.raises(InputError) as refusal:
        given(*settings)
    assert error in str(refusal.value)
