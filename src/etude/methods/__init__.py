"""The ways to learn. To add one, write a `Method` in a file or folder of its own, and list it in `METHODS`."""

from collections.abc import Callable

from etude.methods.grpo import Grpo
from etude.methods.method import Method, Options
from etude.methods.skill.method import SkillEdits
from etude.methods.weights import SftOrDpo
from etude.project.context import ProjectContext

METHODS: dict[str, Callable[[ProjectContext, Options], Method]] = {
    "sft": SftOrDpo,
    "dpo": SftOrDpo,
    "grpo": Grpo,
    "skill": SkillEdits,
}
