"""The ways to learn. To add one, write a `Method` in a file or folder of its own, and list it in `METHODS`."""

from etude.methods.constrained import ConstrainedDecoding
from etude.methods.examples import NearestExamples
from etude.methods.grpo import Grpo
from etude.methods.head import EncoderHead
from etude.methods.method import Method
from etude.methods.references import References
from etude.methods.skill.method import SkillEdits
from etude.methods.weights import SftOrDpo

METHODS: dict[str, type[Method]] = {
    "head": EncoderHead,
    "constrained": ConstrainedDecoding,
    "examples": NearestExamples,
    "references": References,
    "skill": SkillEdits,
    "sft": SftOrDpo,
    "dpo": SftOrDpo,
    "grpo": Grpo,
}
"""The cheapest first, which is the order of the race."""
