"""What can be asked of a network, in which tokens, and what comes back. Nothing here imports torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from etude.core.errors import EtudeError, InputError
from etude.core.interrupts import in_threads

Array = NDArray[np.float64]
Ids = tuple[int, ...]
Span = tuple[int, int]
"""Token positions, the end excluded."""
P_contra = TypeVar("P_contra", contravariant=True)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Pass:
    """One input, and at most one of `labels`, `continuation` and `spans`, which say what to read.

    With none of them, a classifier gives its logits, and another network the hidden state that sums up the input.
    """

    ids: Ids
    labels: Ids = ()
    """Read the logit of each as the next token."""
    continuation: Ids = ()
    """Read the log-probability of each of its tokens."""
    spans: tuple[Span, ...] = ()
    """Read the mean hidden state of each."""
    segments: Ids = ()
    """Token types, for the encoders that tell the two texts of a pair apart by them."""
    decoder: Ids = ()
    """What an encoder-decoder model has already written."""
    pool: int = 1
    """The decoder sees the mean of each run of this many encoder states."""
    isolated: tuple[Span, ...] = ()
    """Spans that a causal model hides from each other."""
    positions: Ids = ()
    """With `isolated`: the position of each token, where they do not simply count up."""

    def __len__(self) -> int:
        return len(self.ids) + len(self.continuation) + len(self.decoder)


@dataclass(frozen=True, slots=True)
class Output:
    values: Array
    input_tokens: int | None
    """None where a server or a library did not say."""
    output_tokens: int = 0


class Network(Protocol[P_contra]):
    def run(self, passes: Sequence[P_contra]) -> Sequence[Output | EtudeError]:
        """One result for each pass, in order. None depends on the other passes."""

    def shared(self, passes: Sequence[P_contra]) -> int:
        """How many of the passes' tokens are not read again, since another of them has the same."""


Call = Callable[[], Output]


@dataclass(frozen=True, slots=True)
class Calls:
    """A server or a third-party library in the place of a network: each pass is a function to call."""

    at_once: int = 1

    def run(self, passes: Sequence[Callable[[], T]]) -> list[T | EtudeError]:
        with in_threads(_outcome, passes, self.at_once) as outcomes:
            return list(outcomes)

    def shared(self, passes: Sequence[Call]) -> int:
        return 0


class Vocabulary(ABC):
    def __init__(self, special_names: Iterable[str]) -> None:
        names = sorted((name for name in special_names if len(name) > 1), key=len, reverse=True)
        self._special_names = re.compile("|".join(map(re.escape, names)) or "(?!)")

    @abstractmethod
    def encode(self, text: str, *, framed: bool = False) -> Ids:
        """`framed` adds the tokens that the model expects around a whole input."""

    @abstractmethod
    def chat(self, *turns: str) -> str | None:
        """The user's and the model's turns, in alternation, with thinking off. None without a chat template."""

    def plain(self, text: str) -> str:
        """The text with a space in the name of each special token, so that it is encoded as ordinary text."""
        return self._special_names.sub(lambda name: f"{name[0][0]} {name[0][1:]}", text)

    def prompt(self, text: str, *, chat: bool, answer_prefix: str = "") -> Ids:
        """The tokens after which the model answers."""
        if chat and (rendered := self.chat(text)) is not None:
            return self.encode(rendered + answer_prefix)
        return self.encode(text + answer_prefix, framed=True)

    def spellings(self, label: str) -> Ids:
        """The tokens that each spell the whole label: with or without a space before it, or a capital."""
        texts = (space + word for word in (label, label.capitalize()) for space in ("", " "))
        return tuple(sorted({ids[0] for text in texts if len(ids := self.encode(text)) == 1}))

    def pair(self, first: str, second: str) -> Pass:
        raise InputError("this kind of model cannot read a pair of texts")


class HubVocabulary(Vocabulary):
    """A tokenizer of `transformers`."""

    def __init__(self, tokenizer: Any) -> None:
        # Some markers are not flagged as special, and some added tokens are only runs of white space.
        added = tokenizer.added_tokens_decoder.values()
        super().__init__(token.content for token in added if token.special or token.content.startswith(("<", "[")))
        self._tokenizer = tokenizer

    def encode(self, text: str, *, framed: bool = False) -> Ids:
        return tuple(self._tokenizer.encode(text, add_special_tokens=framed, verbose=False))

    def chat(self, *turns: str) -> str | None:
        if not self._tokenizer.chat_template:
            return None
        text: str = self._tokenizer.apply_chat_template(
            chat_messages(turns), add_generation_prompt=len(turns) % 2 == 1, enable_thinking=False, tokenize=False
        )
        return text

    def spellings(self, label: str) -> Ids:
        # SentencePiece puts a space before any text, but after a line break the model writes the bare token.
        found, bare = super().spellings(label), self._tokenizer.convert_tokens_to_ids(label)
        return tuple(sorted({*found, bare} - {None, self._tokenizer.unk_token_id})) if found else ()

    def pair(self, first: str, second: str) -> Pass:
        encoded = self._tokenizer([first], [second], verbose=False)  # as lists, so an empty second text still counts
        return Pass(tuple(encoded["input_ids"][0]), segments=tuple(encoded.get("token_type_ids", [()])[0]))


def chat_messages(turns: Iterable[str]) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]


def common_prefix(first: Ids, second: Ids) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def shared_prefixes(sequences: Iterable[Ids]) -> int:
    """The tokens saved by reading every common prefix once."""
    return sum(common_prefix(*neighbours) for neighbours in pairwise(sorted(sequences)))


def _outcome(call: Callable[[], T]) -> T | EtudeError:
    try:
        return call()
    except EtudeError as error:
        return error
