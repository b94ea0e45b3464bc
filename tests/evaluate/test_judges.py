"""`judge check`, and the judges that the gate refuses."""

import pytest

from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, served, write_project

LABELS = "Question;Reference;Reply;Acceptable\n" + "".join(
    f"Capital {at}?;Town{at};{f'Town{at}' if at % 3 else 'Nowhere'};{'Yes' if at % 3 else 'NO'}\n" for at in range(30)
)


def keen(body):
    return f"Score: {10 * ('Nowhere' not in body['messages'][-1]['content'])}"


def judged(folder, server, **tables):
    tables |= {"model": served(server), "teacher": served(server, name="other"), "tasks": {"env": "rubric"}}
    (write_project(folder, questions(dev=8), **tables) / "labels.csv").write_text(LABELS)
    return folder / "labels.csv"


@pytest.mark.parametrize(("respond", "agreement", "status"), [(keen, 1, 0), (lambda _: "Score: 10", 2 / 3, 2)])
def test_the_gate_goes_by_a_judge_unless_it_is_no_better_than_one_answer(tmp_path, respond, agreement, status):
    with ChatServer(lambda _: "yes") as model, ChatServer(respond) as judge:
        file = judged(tmp_path, model, judge=served(judge, name="judge"))
        checked = etude(tmp_path, "judge", "check", file)
        assert (checked["n"], checked["sound"], len(judge.requests)) == (30, not status, 30)
        assert (checked["agreement"], checked["baseline"]) == pytest.approx((agreement, 2 / 3))
        assert checked["wrongly_passed"] == round(30 * (1 - agreement))
        assert not any("Acceptable" in str(body) or "NO" in str(body) for body in judge.requests)
        result = etude(tmp_path, "compare", "base", "teacher", status=status)
        assert "Always giving one answer agrees with 66.7%" in invoke(tmp_path, "judge", "check", file).stdout
    assert ("always giving one answer" in result["error"], model.requests) == (True, []) if status else result["judged"]


@pytest.mark.real_model
def test_the_default_judge_is_refused_before_any_call(tmp_path):
    with ChatServer(lambda _: "yes") as model:
        judged(tmp_path, model)
        assert "etude judge check FILE" in etude(tmp_path, "compare", "base", "teacher", status=2)["error"]
    assert model.requests == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,reply\na,b\n", "needs a column named label"),
        ("prompt,reference,reply,label\na,b,b,maybe\n", "line 2: 'maybe' is no label"),
        ("prompt,reference,reply,label\na,b,b,yes\n", "needs both"),
    ],
)
def test_a_file_that_cannot_check_a_judge_is_refused(tmp_path, text, cause):
    with ChatServer(keen) as server:
        judged(tmp_path, server, judge=served(server)).write_text(text)
        assert cause in etude(tmp_path, "judge", "check", tmp_path / "labels.csv", status=2)["error"]
