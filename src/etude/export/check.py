"""Whether an export, loaded as a user would load it, gives the replies that were gated.

Equal text settles it. A reply that differs must still be the policy's own, token by token, but for ties that rounding
can break either way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError
from etude.core.messages import Message, for_template
from etude.export.source import Source
from etude.models.loading import load_model

PROMPTS = 8
TOKENS = 64

_ROUNDING = 0.1  # in logits: more than weights in float16 move them
_GATE_ROUNDING = 0.5  # the gate may have computed in bfloat16, whose steps near a logit of 30 are 0.125


@dataclass(frozen=True, slots=True)
class Check:
    against: Literal["gate", "policy"]
    """The gate's stored replies or, where those are missing, too long or not greedy, the policy's."""
    replies: int
    same: int
    """The others differ by rounding."""
    scope: str
    """What was loaded, and what that leaves unchecked."""

    def sentence(self) -> str:
        theirs = "those stored at the gate" if self.against == "gate" else f"the policy's, up to {TOKENS} tokens"
        rest = " The others differ where two tokens tie within rounding." * (self.same < self.replies)
        return f"{self.same} of {self.replies} greedy replies of the export are {theirs}.{rest} {self.scope}"


@dataclass(frozen=True, slots=True)
class _Reply:
    asked: Transcript
    prompt: tuple[int, ...]
    tokens: list[int]
    message: Message
    margin: float
    """The least by which a token led the next best, in logits."""


def check_export(
    source: Source, read: Callable[[], tuple[Any, Any]], asked: Sequence[Transcript], scope: str, *, binding: bool
) -> Check:
    """Raises unless the model and tokenizer that `read` returns give the policy's replies. One model is held at a time.

    Transcripts with turns are the gate's. Unless they are `binding`, they may differ from the policy's of today.
    """
    stored = [one for one in asked if _is_short(one)]
    replies = _replies(source, *read(), (stored or asked)[:PROMPTS])
    changed = [reply for reply in replies if stored and _said(reply.message) != _said(reply.asked.turns[0])]
    # That two replies are both empty says nothing of their tokens.
    gaps = _gaps(
        source, [reply for reply in replies if not stored or reply in changed or not any(_said(reply.message))]
    )
    if wrong := sum(gap > _ROUNDING for gap in gaps):
        raise _refusal(f"{wrong} of {len(replies)} replies are not the policy's, by more than rounding explains")
    if not stored or (changed and not binding):
        return Check("policy", len(replies), len(replies) - sum(gap > 0 for gap in gaps), scope)
    if clearly := sum(reply.margin > _GATE_ROUNDING for reply in changed):
        raise EtudeError(
            f"nothing was exported: {clearly} of {len(replies)} replies are no longer those stored at the gate, in "
            "the export and in the policy alike. Restore the [model] settings of then, or gate the policy as it runs "
            "now with `etude compare base POLICY`"
        )
    return Check("gate", len(replies), len(replies) - len(changed), scope)


def _is_short(gated: Transcript) -> bool:
    """Whether its first turn is known to end within the tokens that are checked."""
    whole = gated.finish != "length" or len(gated.turns) == 1
    return bool(gated.turns) and whole and 0 < (gated.completion_tokens or 0) <= TOKENS


def _replies(source: Source, model: Any, tokenizer: Any, asked: Sequence[Transcript]) -> list[_Reply]:
    """By the export's own template, stop tokens and sampling defaults."""
    replies = []
    for one in asked:
        tools = [tool.to_chat() for tool in one.tools] or None
        inputs = tokenizer.apply_chat_template(
            [*for_template(one.prompt)], tools=tools, add_generation_prompt=True, return_tensors="pt"
        )
        if (prompt := tuple(inputs["input_ids"][0].tolist())) != source.chat.prompt(one.prompt, one.tools):
            raise _refusal("its chat template and tokenizer do not make the prompts that the policy gets")
        room = (source.window or len(prompt) + TOKENS) - len(prompt)
        limit = min(one.completion_tokens or TOKENS, TOKENS) if one.finish == "length" else min(TOKENS, room)
        made = model.generate(
            inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            max_new_tokens=limit,
            return_dict_in_generate=True,
            output_logits=True,
        )
        tokens = made.sequences[0, len(prompt) :].tolist()
        if source.stop_ids & {*tokens[:-1]} or (len(tokens) < limit and tokens[-1] not in source.stop_ids):
            raise _refusal("its replies do not end where the policy's do")
        best = (logits[0].topk(2).values for logits in made.logits)
        message = source.chat.reply([id for id in tokens if id not in source.stop_ids], one.tools, prompt=prompt)
        replies.append(_Reply(one, prompt, tokens, message, min(float(first - second) for first, second in best)))
    return replies


def _gaps(source: Source, replies: Sequence[_Reply]) -> list[float]:
    """For each reply, the most by which the policy prefers another token anywhere, in logits."""
    import torch

    if not replies:
        return []
    policy, gaps = load_model(source.checkpoint), []
    for reply in replies:
        with torch.inference_mode():
            ids, count = torch.tensor([[*reply.prompt, *reply.tokens[:-1]]]), len(reply.tokens)
            logits = policy(input_ids=ids, logits_to_keep=count).logits[0, -count:]
        gaps.append(float((logits.amax(1) - logits[range(count), reply.tokens]).nan_to_num(torch.inf).max()))
    return gaps


def _said(message: Message) -> tuple[str, list[tuple[str, object]]]:
    """Without the ids of calls, and the spacing that a server may change."""
    calls: list[tuple[str, object]] = [
        (call.name, call.parsed_arguments() or call.arguments) for call in message.tool_calls
    ]
    return message.answer or message.reasoning.strip() or message.text.strip(), calls


def _refusal(why: str) -> EtudeError:
    return EtudeError(f"nothing was exported, since the export failed its check: {why}. Try another --format")
