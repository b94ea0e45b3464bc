"""What every format is written from: a policy's weights, and the template and stop tokens that it ran with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from etude.core.attempts import Transcript
from etude.models.loading import Checkpoint, context_window, load_outline
from etude.models.template import CALL, QUESTION, RESULT, TOOL

if TYPE_CHECKING:
    from etude.models.chat import ChatFormat


@dataclass(frozen=True, slots=True)
class Source:
    checkpoint: Checkpoint
    outline: Any
    """The base model without its weights."""
    chat: ChatFormat
    template: str
    """With it another engine makes the policy's prompts, and needs no arguments."""
    stop_ids: set[int]

    @classmethod
    def load(cls, checkpoint: Checkpoint, *, tools: bool = False) -> Self:
        from etude.models.chat import ChatFormat
        from etude.models.local import stop_ids

        outline, chat = load_outline(checkpoint), ChatFormat.load(checkpoint)
        template = chat.template_with_tools if tools else chat.template
        return cls(checkpoint, outline, chat, template, stop_ids(outline, chat))

    @property
    def window(self) -> int | None:
        return context_window(self.outline)

    def generation_config(self) -> Any:
        """vLLM and transformers take their default sampling from it, and the gate used none of the base model's."""
        from transformers import GenerationConfig

        own, ends = self.outline.generation_config, sorted(self.stop_ids)
        padding = self.chat.end_of_turn if own.pad_token_id is None else own.pad_token_id
        return GenerationConfig(eos_token_id=ends, bos_token_id=own.bos_token_id, pad_token_id=padding)

    def written_call(self) -> str:
        """A conversation with a tool call, as the model sees it."""
        return str(self.chat.tokenizer.decode(self.chat.prompt([QUESTION, CALL, RESULT], [TOOL])))

    def can_be_asked(self, asked: Transcript) -> bool:
        """Whether the prompt fits, and names no special token. Etude keeps such a name as text, and others do not."""
        if not asked.prompt:
            return False
        special = [token.content for token in self.chat.tokenizer.added_tokens_decoder.values() if token.special]
        fits = not self.window or len(self.chat.prompt(asked.prompt, asked.tools)) < self.window
        return fits and not any(name in message.text for message in asked.prompt for name in special)
