import json
from dataclasses import replace
from pathlib import Path

import pytest

from etude.core.attempts import Score
from etude.core.progress import Progress
from etude.core.sampling import Budget
from etude.files.cache import StageCache, folder_digests
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from etude.methods.skill.episodes import Episode
from etude.methods.skill.examples import select_examples
from etude.methods.skill.scoring import Scorer, select
from etude.methods.skill.stages import Patch, Patched, Stages, patch_stage
from etude.models.spending import Forecast
from tests.records import attempt, chains
from tests.skilled import skill


@pytest.fixture
def stages(tmp_path):
    return Stages(StageCache(tmp_path / "cache"))


def scored(stages, attempts, stored=None):
    episodes = [Episode(one) for one in attempts]
    scorer = Scorer(
        Judge(JudgeSettings(kind="rules"), Path()), Path("unused"), Progress(), Forecast(Budget(), Progress())
    )
    return episodes, scorer.score(stages, episodes, stored or {})


def forge(stages, change):
    """Changes the last stage's result and makes its manifest agree, so that only the content can give it away."""
    path = Path(stages.reports[-1].file)
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    manifest = path.parent.with_name("manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"artifacts": folder_digests(path.parent)}))


def test_rules_come_first_an_error_is_no_zero_and_a_judge_never_overturns_a_verdict(stages):
    attempts = chains(("a", "pass"), ("b", "fail"), ("", "fail"), ("c", "error"), ("d", "pass"), ("e", "fail"))
    stored = {one.id: Score(one.id, "chat:j", "1", value) for one, value in zip(attempts[4:], (0, 1), strict=True)}
    assert [(one.score, one.scorer) for one in scored(stages, attempts, stored)[1]] == [
        *((1, "verdict"), (0, "verdict"), (0, "rule:empty"), (None, "rule:error")),
        *((0.75, "verdict, chat:j"), (0.25, "verdict, chat:j")),
    ]


@pytest.mark.parametrize(
    ("change", "hit"),
    [
        (lambda scores: scores, True),
        (lambda scores: scores[:1], False),
        (lambda scores: [scores[0], *scores], False),
        (lambda scores: [scores[0] | {"score": float("nan")}, scores[1]], False),
    ],
)
def test_scores_are_reused_only_if_each_attempt_has_one_finite_score(stages, change, hit):
    attempts = chains(("a", "pass"), ("b", "fail"))
    clean = scored(stages, attempts)
    forge(stages, change)
    assert (scored(stages, attempts), stages.reports[-1].cached) == (clean, hit)


@pytest.mark.parametrize(
    ("change", "hit"),
    [
        (lambda first, second: [first, second], True),
        (lambda first, second: [first | {"role": second["role"]}, second | {"role": first["role"]}], False),
        (lambda first, second: [first, second | {"candidate": first["candidate"]}], False),
        (lambda first, second: [first, second | {"new": "Other."}], False),
        (lambda first, second: [first | {"skill": "another"}, second], False),
    ],
)
def test_patches_are_reused_only_in_order_and_with_their_hashes(stages, change, hit):
    first = Patch("mitigate_failure", skill().digest, "One.", new="One.")
    second = Patch("promote_success", first.apply(skill()).digest, "Two.", new="Two.")
    clean = patch_stage(stages, skill(), None, None, lambda: Patched([first, second], []))
    forge(stages, lambda patched: patched | {"patches": change(*patched["patches"])})
    assert patch_stage(stages, skill(), None, None, lambda: Patched([first, second], [])) == clean
    assert (stages.reports[-1].cached, clean[1][1].instructions) == (hit, "Be brief.\n\nOne.\n\nTwo.")
    with pytest.raises(ValueError, match="was written for the skill"):
        second.apply(skill())


def test_selection_prefers_both_sides_of_one_task_and_keeps_to_its_budget(stages):
    alone = [attempt("x" * 5000, outcome, task=f"{outcome}{n}") for outcome in ("pass", "fail") for n in range(9)]
    both = chains(("wrong", "fail"), ("right", "pass"), ("down", "error"), task="both")
    chosen = select(stages, *scored(stages, [*alone, *both]), tokens=600, seed=0)
    assert [(one.task, one.success) for one in chosen[:2]] == [("both", False), ("both", True)]
    assert "A reply that passed: right" in chosen[0].text
    assert [one.success for one in chosen[2:4]] == [False, True]
    assert 400 < sum(one.tokens for one in chosen) <= 600


def test_examples_cover_each_kind_of_failure_and_are_verified(stages):
    kinds = {"count": ("how many of", "COUNT", "fail"), "mean": ("the average for", "AVG", "fail")}
    kinds |= {"top": ("what is highest in", "MAX", "pass")}
    attempts = []
    for kind, (asked, reply, outcome) in kinds.items():
        for table in ("cats", "dogs", "owls", "ants"):
            task = {"task": f"{kind} {table}", "prompt": f"{asked} {table}"}
            attempts.append(attempt("no idea" if outcome == "fail" else reply, outcome, **task))
            attempts.append(replace(attempt(reply, run="repair", **task), origin="repair"))
    groups = {one.task_id: one.task_id.split()[1] for one in attempts}

    def sets(lost=(), room=10_000):
        return select_examples(stages, skill(), *scored(stages, attempts), groups, lost, 2, room)

    first = sets()
    assert [sorted(one.example[1].text for one in picked) for picked in first] == [["AVG", "COUNT"]] * 3
    assert first[0] not in sets(lost=[f"Worked examples from {', '.join(sorted(one.task for one in first[0]))}"])
    assert {len(picked) for picked in sets(room=330)} == {1}
