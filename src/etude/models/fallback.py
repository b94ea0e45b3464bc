"""A student that answers where it is sure, and hands the rest to its teacher."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter
from safetensors.numpy import load_file, save_file
from scipy.special import expit, logit

from etude.clean.redact import PLACEHOLDER, Redactor
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import ROOM_TO_THINK, Completion, Decoding, Model, Reason
from etude.models.encoder import BatchedEncoder, Encoder, Vectors, question_of
from etude.models.faults import WindowError
from etude.models.sampler.batch import Live
from etude.models.wrappers import Wrapper

_RULE, _VECTORS = "fallback.json", "vectors.safetensors"
_CERTAIN = 1e-7
_REDACTOR = Redactor()


@dataclass(frozen=True, slots=True)
class Rule:
    """Which requests the student may see, and which of its replies stand."""

    teacher: str
    """Its name under `[teacher]`."""
    jobs: tuple[str, ...]
    """The `job_of` each train request."""
    least_likeness: float
    """To the nearest train question."""
    longest: int
    """In characters."""
    redacted: bool
    """Whether the replies that it learned from had secrets or addresses taken out, so that it cannot handle those."""
    decoding: Decoding
    """The student's, as at the gate, whatever a client asks for."""
    threshold: float = 0
    """On the student's own confidence."""
    slope: float = 1
    intercept: float = 0
    handled: float = 0
    """The share of held-back train that the student answered."""

    @classmethod
    def load(cls, folder: Path) -> "Rule":
        return _RULE_JSON.validate_json((folder / _RULE).read_bytes())

    def doubt(self, reply: Message, cut_off: bool, confidence: float | None, tools: bool) -> Reason | None:
        """Where tools are offered only calls were graded, so words are the teacher's to say.

        A placeholder agrees with a recorded reply that was redacted, and never with a real one.
        """
        said = "".join(call.name + call.arguments for call in reply.tool_calls) if tools else reply.answer
        whole = said and not cut_off and not PLACEHOLDER.search(said)
        return None if whole and confidence is not None and confidence >= self.threshold else "unsure"

    def calibrated(self, confidence: float) -> float:
        return float(expit(self.slope * odds_of(confidence) + self.intercept))


_RULE_JSON = TypeAdapter(Rule)


@dataclass(frozen=True, slots=True)
class Router:
    rule: Rule
    encoder: Encoder
    """Never a tuned one, which draws any text towards some label."""
    vectors: Vectors
    """Of the train questions."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(Rule.load(folder), Encoder.load(folder), load_file(folder / _VECTORS)["vectors"])

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        (folder / _RULE).write_bytes(_RULE_JSON.dump_json(self.rule, indent=2))
        save_file({"vectors": self.vectors}, folder / _VECTORS)

    def objection(self, messages: Sequence[Message], tools: Sequence[ToolSpec], vector: Vectors) -> Reason | None:
        rule, question = self.rule, question_of(messages)
        if job_of(messages, tools) not in rule.jobs:
            return "other job"
        private = rule.redacted and PLACEHOLDER.search(_REDACTOR.text(question))
        fits = question.strip() and len(question) <= rule.longest and not private
        return None if fits and (self.vectors @ vector).max() >= rule.least_likeness else "unfamiliar"


@dataclass(frozen=True, slots=True)
class _Teacher(Wrapper):
    """The project's limit on a reply suits the student, so it is raised unless a client set it."""

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        if not isinstance(decoding, Live) or "max_tokens" in decoding.unset:
            decoding = replace(decoding, max_tokens=max(decoding.max_tokens, ROOM_TO_THINK))
        return [replace(one, confidence=None) for one in await self.model.sample(messages, tools, decoding, seeds)]


class FallbackModel:
    """A student's words are not passed on before they are known to stand. The teacher's errors are the caller's."""

    def __init__(self, student: Model, teacher: Model, router: Router) -> None:
        self._student, self.teacher, self._router = student, _Teacher(teacher), router
        self._encoder = BatchedEncoder(router.encoder)

    @property
    def capacity(self) -> int:
        return max(self._student.capacity, self.teacher.capacity)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        own = await self._own(messages, tools, decoding, seeds[0])
        if isinstance(own, Completion):
            return [own] * len(seeds)
        return [replace(one, fallback=own) for one in await self.teacher.sample(messages, tools, decoding, seeds)]

    async def _own(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seed: int
    ) -> Completion | Reason:
        rule = self._router.rule
        if reason := self._router.objection(messages, tools, await self._encoder.embed(question_of(messages))):
            return reason
        limited = replace(rule.decoding, max_tokens=min(rule.decoding.max_tokens, decoding.max_tokens))
        try:
            [made] = await self._student.sample(messages, tools, limited, [seed])
        except WindowError:
            return "unfamiliar"
        if reason := rule.doubt(made.message, made.cut_off, made.confidence, bool(tools)):
            return reason
        if isinstance(decoding, Live) and not _meets(made.message, decoding.options):
            return "other form"
        return replace(made, confidence=rule.calibrated(made.confidence or 0))


def job_of(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
    """A digest of the system text, the tools, and the roles of the turns. Recorded requests were redacted."""
    system = [" ".join(one.text.split()) for one in messages if one.role == "system"]
    offered = sorted(json.dumps(_filled([one.name, one.description, one.parameters]), sort_keys=True) for one in tools)
    roles = sorted({one.role for one in messages}), messages[-1].role
    return digest(_REDACTOR.texts([*system, *offered]), roles)[:16]


def odds_of(confidence: float) -> float:
    """The log-odds, kept finite."""
    return float(logit(min(max(confidence, _CERTAIN), 1 - _CERTAIN)))


def _filled(value: Any) -> Any:
    """Without the empty parts that a schema may have or lack."""
    if isinstance(value, Mapping):
        return {key: kept for key, one in value.items() if (kept := _filled(one)) not in (None, {}, [])}
    return [_filled(one) for one in value] if isinstance(value, list) else value


def _meets(reply: Message, options: Mapping[str, Any]) -> bool:
    """Whether it has the form that a client demands."""
    names = [call.name for call in reply.tool_calls]
    if options.get("logit_bias") or (options.get("parallel_tool_calls") is False and len(names) > 1):
        return False
    if isinstance(choice := options.get("tool_choice"), dict) and [*map(_as_choice, names)] != [choice]:
        return False
    return bool(names) or "response_format" not in options or _has_format(reply.text, options["response_format"])


def _as_choice(name: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


def _has_format(text: str, wanted: Any) -> bool:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    try:
        schema = {"type": "object"} if wanted["type"] == "json_object" else wanted["json_schema"]["schema"]
        # With a registry of its own, no reference in a client's schema is fetched.
        return bool(Draft202012Validator(schema, registry=Registry()).is_valid(json.loads(text)))
    except Exception:  # no JSON, or a format that only the teacher may know
        return False
