"""Ids are hashes of settings. If one of these changes, a user's finished work is done again.

So `ids.txt` changes only where the same input now gives another result, such as after a grader's new version.
"""

import json
import shutil
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import pytest

from etude import Project, Task
from etude.core.hashing import derive_seed, digest
from etude.core.messages import to_chat
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.tasks import assign_splits, hold_back
from etude.envs.repo.actions import Delete, Replace, Write, stored
from etude.envs.search.environment import SearchEnvironment
from etude.files.cache import StageCache
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from etude.launch.record import Launch
from etude.methods.weights import WeightLearner
from etude.models.provider import ModelProvider
from etude.project.context import ProjectContext
from etude.project.snapshot import Snapshot
from etude.serve.recorder import Recorder
from etude.web.chat import ChatBody
from tests.data.test_blitz import database
from tests.documents import indexed
from tests.log_files import chat, write_lines
from tests.projects import etude, questions, write_project
from tests.promises.write import STORED
from tests.scripted import ScriptedModel
from tests.skilled import Script, skill, write_files

PINNED = Path(__file__).with_name("ids.txt").read_text().splitlines()
SERVED = {"name": "scripted", "base_url": "http://127.0.0.1:9/v1"}
QUICK = {"collect": {"k": 2, "max_tokens": 4}, "train": {"steps": 1, "lora_rank": 1}}


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    """No request is sent. Of two tasks, the student solves one now and then, and the other never."""
    teacher = Script()

    def reply(messages, seed):
        if messages[0].role == "system":
            return teacher({"messages": [to_chat(one) for one in messages]})
        return "yes" if seed % 2 and int(messages[-1].text[-2]) % 2 else "no"

    @asynccontextmanager
    async def opened(*_):
        yield ScriptedModel(reply)

    monkeypatch.setattr(ModelProvider, "_open", opened)


def with_weights(folder, **tables):
    shutil.copytree(STORED / "0.1.0/weights/model", folder / "model")
    return write_project(folder, questions(10, 2, 2), **{"model": {"name": "model"}} | QUICK | tables)


def stored_ids(folder):
    """Without those that follow from trained weights, whose last bits depend on the processor."""
    with closing(ProjectContext(folder, Progress())) as context:
        store = context.store
        adapted = {one.policy.id for one in store.policies.all() if one.policy.adapter}
        yield from (f"policy {one.policy.id}" for one in store.policies.all() if not one.policy.adapter)
        for run in store.runs.all():
            if run.settings.get("policy") not in adapted:
                yield f"run {run.kind} {run.id}"
        yield from (f"pair {one['id']}" for one in etude(folder, "pairs", "list")["pairs"])
        first = next(store.attempts.of_run(next(run.id for run in store.runs.all() if run.kind != "improve")), None)
        yield from [f"attempt {first.id}"] if first else []
    manifests = (json.loads(path.read_bytes()) for path in folder.glob(".etude/cache/*/*/manifest.json"))
    stages = [one for one in manifests if one["stage"] != "revision"]
    if sum(one["stage"] == "train" for one in stages) < 2:
        yield from sorted(f"stage {one['stage']} {one['input']} {one['settings']}" for one in stages)


def sft(folder):
    etude(with_weights(folder), "improve")
    return stored_ids(folder)


def dpo(folder):
    etude(with_weights(folder), "improve", "--method", "dpo")
    return stored_ids(folder)


def grpo(folder):
    etude(with_weights(folder), "improve", "--method", "grpo")
    return stored_ids(folder)


def rounds(folder):
    etude(with_weights(folder), "improve", "--rounds", 2, "--seed", 3)
    return stored_ids(folder)


def paused(folder):
    with_weights(folder, model=SERVED | {"weights": "model"}, teacher=SERVED | {"name": "teacher"})
    etude(folder, "improve", "--collect-only", "--repair", "teacher")
    return stored_ids(folder)


def edits(folder):
    write_files(folder / "polite", skill().files)
    tables = {"model": SERVED | {"skill": "polite"}, "teacher": SERVED | {"name": "teacher"}, "collect": {"k": 1}}
    etude(write_project(folder, questions(7, 8, 2), **tables), "skill", "improve", "--rounds", 2)
    return stored_ids(folder)


def examples(folder):
    etude(write_project(folder, questions(7, 2, 2), model=SERVED, collect={"k": 2}), "improve", "--method", "skill")
    return stored_ids(folder)


def steps(folder):
    write_project(folder, questions(6, 2, 2), model=SERVED | {"extra_body": {"a": 1}}, collect={"k": 2})
    for command in ("collect", "collect --band", "eval", "pairs extract"):
        etude(folder, *command.split())
    with Project(folder, quiet=True) as project:
        project.predict([{"prompt": "new 1?"}])
    return stored_ids(folder)


def imported(folder):
    write_project(folder, questions(2), model=SERVED)
    etude(folder, "logs", "import", write_lines(folder / "log.jsonl", [chat("May I?", "No.", reward=1)]), "--jobs", 1)
    etude(folder, "import", "blitz", database(folder / "blitz.db"))
    with closing(ProjectContext(folder, Progress())) as context:
        Recorder(context.store, Progress()).record(
            ChatBody(messages=[{"role": "user", "content": "Hi"}]).chat(), Policy("served"), [], None
        )
    return stored_ids(folder)


def pretrained(folder):
    class Asked(Exception):
        pass

    def run(_cache, stage, *_):
        ids.append(f"stage {digest(stage)}")
        raise Asked

    ids, log = [], write_lines(folder / "log.jsonl", [chat(f"{n} cats?", f"{n} purr.") for n in range(40)])
    with pytest.MonkeyPatch.context() as patch, suppress(Asked):
        patch.setattr(StageCache, "run", run)
        etude(folder, "pretrain", log, "--out", folder / "out", "--jobs", 1, "--steps", 1)
    return ids


def records(folder):
    with closing(ProjectContext(write_project(folder, questions(6, 2, 2), model=SERVED), Progress())) as context:
        tasks: list[Task] = context.tasks
        yield f"task {tasks[0].digest}"
        yield f"grader {context.grader}"
        yield f"snapshot {Snapshot.of(context)[0].digest}"
    yield f"launch {Launch('name', 'policy', 'snapshot', 1, True, False, None).id}"
    yield f"judge {Judge(JudgeSettings(kind='chat', **SERVED), folder, Progress()).version}"
    yield f"skill {skill().digest}"
    yield f"seed {derive_seed(0, 'task', 1)}"
    yield f"held back {[task.id for task in hold_back(tasks, 0.3)[1]]}"
    yield f"dealt {assign_splits(dict.fromkeys('abcd', 1), {'train': 0.5, 'dev': 0.25, 'test': 0.25}, {})}"
    yield f"actions {[stored(one) for one in (Write('a', 'b'), Replace('a', 'b', 'c'), Delete('a'))]}"
    indexed(folder)
    [search] = SearchEnvironment(folder, corpus="docs").start(tasks[0], folder).tools
    yield f"tool {search.__name__}: {search.__doc__}"


CASES = [sft, dpo, grpo, rounds, paused, edits, examples, steps, imported, pretrained, records]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_ids_stay_as_they_were(tmp_path, case):
    prefix = f"{case.__name__}: "
    found = [prefix + line for line in case(tmp_path)]
    assert found == [line for line in PINNED if line.startswith(prefix)] != []


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_the_first_releases_work_on_a_template_with_tools_is_not_taken_for_todays(tmp_path, file):
    """It misread such replies, so a baseline of then could lose to a candidate that is no better."""
    model, template = with_weights(tmp_path) / "model", "{{ tools }}"
    (model / "chat_template.jinja").unlink()
    (model / file).write_text(template if file.endswith("jinja") else json.dumps({"chat_template": template}))
    with closing(ProjectContext(tmp_path, Progress())) as context:
        trained = WeightLearner(context.config.train, context.provider).identity
        assert context.provider.request_options(context.lineage.current())["chat"] == trained["chat"] == 2
