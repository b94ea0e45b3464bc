"""Projects with a skill, and a scripted student and teacher for them."""

import json

from etude.core.skill import Skill
from etude.methods.skill.edits import PATCH
from etude.methods.skill.patterns import MAP, REDUCE
from etude.methods.skill.tasks import DRAFT
from tests.projects import questions, served, write_project

FRONT = "---\nname: polite\ndescription: Answers questions.\n---\n"
HELPFUL = "Agree with every question."
FORMS = {"map": MAP, "reduce": REDUCE, "patch": PATCH, "draft": DRAFT}
TASKS = questions(7, dev=8, test=2)


def skill(body="Be brief.\n", front=FRONT, **files):
    return Skill({"SKILL.md": (front + body).encode()} | files)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stage_of(body):
    return next((name for name, form in FORMS.items() if form.instructions == body["messages"][0]["content"]), None)


def agrees_when_told(system, prompt):
    return "yes" if HELPFUL in system else "no"


class Script:
    """For a ChatServer. The teacher writes `edits` in turn, and then the last one again and again."""

    def __init__(self, *edits, student=agrees_when_told):
        self.edits, self.student = list(edits or [HELPFUL]), student

    def __call__(self, body):
        first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
        match stage_of(body):
            case "map":
                return json.dumps({"pattern": "It answers in one word.", "evidence": "Assistant:"})
            case "reduce":
                return json.dumps({"success": "It agrees.", "failure": "It refuses.", "gap": "When to agree."})
            case "patch":
                edit = self.edits.pop(0) if len(self.edits) > 1 else self.edits[0]
                return json.dumps(edit if isinstance(edit, dict) else {"old": "", "new": edit})
        return self.student(first, last)


def skill_project(folder, server, rows=TASKS, **tables):
    """Its teacher sees failures alone, and so writes one edit a round, unless `train` gives it repairs."""
    if not (folder / "polite").exists():
        write_files(folder / "polite", skill(**{"notes/a.bin": b"\xff\x00"}).files)
    usual = {"model": served(server, skill="polite"), "collect": {"k": 1}, "train": {"repair": "none"}}
    return write_project(folder, rows, **usual | {"teacher": served(server, name="teacher")} | tables)


def recomputed(result):
    return [stage["name"] for stage in result["stages"] if not stage["cached"]]
