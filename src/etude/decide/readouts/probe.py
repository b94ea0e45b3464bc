"""Candidates scored by a head on a frozen model's hidden state: a probe that `fit` made, or a checkpoint's own."""

import json
from typing import TypeVar

import numpy as np

from etude.decide.heads import Head, Layer
from etude.decide.readouts.candidates import Candidates, CandidateSettings
from etude.decide.settings import Artifact
from etude.models.networks.passes import Array
from etude.models.reading import reading

C = TypeVar("C", bound=CandidateSettings)


class CandidateStates(Candidates[C]):
    """Gives each candidate's hidden state in the place of its logit, for `fit` to learn from."""

    top = "states"

    def scalar(self, values: Array) -> Array:
        return values


class ProbeSettings(CandidateSettings):
    head: Artifact
    head_layers: tuple[Layer, ...] = ()
    head_calibration: bool = False
    """Apply the head's own `cal_A`, `cal_B`, `s_mean` and `s_std`."""
    temperature_file: Artifact | None = None
    temperature_field: str = "temperature"


class Probe(CandidateStates[ProbeSettings]):
    Settings = ProbeSettings

    def __init__(self, settings: ProbeSettings) -> None:
        self._head = Head(settings.head, trusted=settings.trust_remote_code, layers=settings.head_layers)
        self._temperature = 1.0
        if file := settings.temperature_file:
            with reading(path := file.path()):
                self._temperature = float(json.loads(path.read_bytes())[settings.temperature_field])
        super().__init__(settings)

    def scalar(self, values: Array) -> Array:
        head = self._head
        score = head(values)
        if self.settings.head_calibration:
            score = head["cal_A"] * (score - head["s_mean"]) / head["s_std"] + head["cal_B"]
        return np.reshape(score / self._temperature, ())
