"""Small heads over hidden states, read from a file of arrays, and the readout that is only such a head."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np
from scipy.special import erf, expit

from etude.core.errors import InputError
from etude.core.settings import Settings
from etude.decide.plans import Plan
from etude.decide.questions import Choice, Question
from etude.decide.readouts.base import LocalReadout
from etude.decide.settings import Artifact, LocalSettings
from etude.models.networks.passes import Array, Pass
from etude.models.networks.sources import read_arrays

L = TypeVar("L", bound=LocalSettings)

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "gelu": lambda x: x * (1 + erf(x / np.sqrt(2))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * expit(x),
    "tanh": np.tanh,
}


class Layer(Settings):
    """A linear layer, by the names of its arrays."""

    weight: str
    bias: str | None = None
    activation: Literal["identity", "gelu", "relu", "silu", "tanh"] = "identity"


class Head:
    """The arrays in the file say what kind it is. With `mu` and `sd`, states are standardised first. Then:

    - `anchors`, `alpha`, `med` and `gamma` are a radial basis function;
    - `w` is a vector, or a matrix with a column for each class;
    - else `layers` name the arrays of a perceptron, by default the one layer `weight` and `bias`.
    """

    def __init__(self, file: Artifact, *, trusted: bool, layers: Sequence[Layer] = ()) -> None:
        self._name = file.file
        self._arrays: Mapping[str, Array] = read_arrays(file.path(), trusted=trusted)
        self._layers = layers or [Layer(weight="weight", bias="bias" if self.has("bias") else None)]

    def __call__(self, states: Array) -> Array:
        """Acts on the last axis, and drops it where there is one output."""
        if self.has("mu"):
            self._check_width(states, self["mu"].size)
            states = (states - self["mu"]) / self["sd"]
        if self.has("anchors"):
            distances = ((states[..., None, :] - self["anchors"]) ** 2).sum(axis=-1)
            return np.asarray(np.exp(-distances / (self["med"] * self["gamma"])) @ self["alpha"])
        if self.has("w"):
            self._check_width(states, len(self["w"]))
            return np.asarray(states @ self["w"])
        for layer in self._layers:
            states = _ACTIVATIONS[layer.activation](self.linear(states, layer.weight, layer.bias))
        return states[..., 0]

    def linear(self, states: Array, weight: str, bias: str | None = None) -> Array:
        self._check_width(states, self[weight].shape[-1])
        return states @ self[weight].T + (self[bias] if bias else 0)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def __getitem__(self, name: str) -> Array:
        """An array by its name, or by the end of it, since checkpoints nest theirs."""
        if len(matches := self._matches(name)) != 1:
            raise InputError(f"{self._name} needs one array named {name}, and has: {', '.join(self._arrays)}")
        return self._arrays[matches[0]]

    def _matches(self, name: str) -> list[str]:
        return [name] if name in self._arrays else [known for known in self._arrays if known.endswith(f".{name}")]

    def _check_width(self, states: Array, width: int) -> None:
        if states.shape[-1] != width:
            raise InputError(f"{self._name} is for states of size {width}, and this model's are of {states.shape[-1]}")


class Embedding(LocalReadout[L]):
    """Gives the state's mean hidden state, at unit length, in the place of logits."""

    top = "states"

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        ids = self.vocabulary.encode(self.fill("{state}", state=state), framed=True)
        [[mean]] = yield [self.checked(Pass(ids, spans=((0, len(ids)),)))]
        return np.asarray(mean / np.linalg.norm(mean))


class StateHeadSettings(LocalSettings):
    head: Artifact
    question: Question


class StateHead(Embedding[StateHeadSettings]):
    """What `fit` made for one question: it reads the state once, and has an output for each option.

    Since it never reads a question, it refuses any but its own. A choice may be reworded, and leave options out.
    """

    Settings = StateHeadSettings

    def __init__(self, settings: StateHeadSettings) -> None:
        self._head = Head(settings.head, trusted=settings.trust_remote_code)
        self._outputs = {option.key: index for index, option in enumerate(settings.question.options)}
        super().__init__(settings)

    def plan(self, state: str, question: Question) -> Plan[Pass, Array]:
        own = self.settings.question
        if isinstance(own, Choice) and isinstance(question, Choice):
            if unknown := [name for name in question.criteria if name not in own.criteria]:
                raise InputError(f"this model's head was not fitted for the option {unknown[0]!r}")
        elif question != own:
            raise InputError(f"this model's head answers only the question it was fitted for: {own.model_dump_json()}")
        logits = self._head((yield from super().plan(state, question)))
        return logits[[self._outputs[option.key] for option in question.options]]
