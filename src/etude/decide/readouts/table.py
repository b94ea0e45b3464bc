"""The readouts by name."""

from typing import Any

from etude.decide.readouts.base import Readout
from etude.decide.readouts.candidates import Classifier, Margin, Nli, Probe
from etude.decide.readouts.heads import StateHead
from etude.decide.readouts.labels import LabelLogits, OptionLikelihood
from etude.decide.readouts.libraries import Gliclass, Gliner2, Laya, Predict
from etude.decide.readouts.markers import OptionSpans, Pointer
from etude.decide.readouts.servers import ChatLogprobs, SystemOne

DEFAULT = "label_logits"

READOUTS: dict[str, type[Readout[Any]]] = {
    "label_logits": LabelLogits,
    "option_likelihood": OptionLikelihood,
    "nli": Nli,
    "classifier": Classifier,
    "margin": Margin,
    "probe": Probe,
    "state_head": StateHead,
    "pointer": Pointer,
    "option_spans": OptionSpans,
    "gliclass": Gliclass,
    "gliner2": Gliner2,
    "laya": Laya,
    "predict": Predict,
    "systemone": SystemOne,
    "chat_logprobs": ChatLogprobs,
}
