from contextlib import closing

from etude.core.progress import Progress
from etude.project.context import ProjectContext
from tests.projects import etude, invoke, questions, write_project


def test_training_steps_show_under_the_runs_around_them_while_they_go_on(tmp_path):
    with closing(ProjectContext(write_project(tmp_path, questions()), Progress())) as context:
        runs, progress = context.store.runs, context.provider.progress
        progress.metrics(1, {"loss": 9})  # of no run
        with runs.working_on("improve", {}, print) as outer, runs.working_on("train", {}, print) as inner:
            for step in [*range(1, 46), 2]:
                progress.metrics(step, {"loss": 1 / step, "reward/format": float("nan")})
            [measured] = etude(tmp_path, "runs", "metrics", outer)["runs"]
            lines = invoke(tmp_path, "runs", "metrics", inner).stdout.splitlines()
    assert (measured["run"], measured["status"], len(measured["steps"])) == (inner, "running", 45)
    assert measured["steps"][1] == {"step": 2, "values": {"loss": 0.5, "reward/format": None}}
    assert [lines[1].split(), lines[-1].split()] == [["step", "loss", "reward/format"], ["45", "0.02222", "-"]]
    assert len(lines) == 2 + 15
