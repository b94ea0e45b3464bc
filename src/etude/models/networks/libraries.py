"""Loading the models of third-party libraries, each of which is an extra."""

from dataclasses import dataclass, replace
from typing import Any

from etude.models.loading import pick_device
from etude.models.networks.encoder import EncoderNetwork
from etude.models.networks.loading import Loaded, Weights, load_parts, load_words
from etude.models.networks.sources import extra
from etude.models.networks.vocabulary import HubVocabulary
from etude.models.reading import reading, untrusted


@dataclass(frozen=True, slots=True)
class LibraryModel:
    handle: Any
    """What the library's own interface is called on."""
    vocabulary: HubVocabulary
    window: int
    size: int


def load_gliclass(weights: Weights) -> tuple[Loaded, Any]:
    """The network, which gives a logit for each label marker, and the model's configuration."""
    library, source = extra("gliclass", "gliclass"), weights.source
    with reading(source.location):
        model = library.GLiClassModel.from_pretrained(source.location, revision=source.revision)
        # A padded batch would change a row's mean-pooled text, in the checkpoints that pool so.
        network = EncoderNetwork(model.float().to(pick_device(weights.device)).eval(), batch_size=1)
    vocabulary = HubVocabulary(load_words(replace(weights, trust_remote_code=False)))
    return Loaded(network, vocabulary, _window(weights, model.config.encoder_config), _size(model)), model.config


def load_gliner2(weights: Weights) -> LibraryModel:
    library, source = extra("gliner2.classification", "gliner2"), weights.source
    with reading(source.location):
        revision = {"revision": source.revision} if source.revision else {}
        classifier = library.Classifier.from_pretrained(source.location, device=pick_device(weights.device), **revision)
        model = classifier.eval().model
    return LibraryModel(
        classifier, HubVocabulary(model.processor.tokenizer), _window(weights, model.encoder.config), _size(model)
    )


def load_laya(weights: Weights) -> LibraryModel:
    library, source = extra("laya", "laya"), weights.source
    with reading(source.location):
        agent = library.load(source.location, device=pick_device(weights.device), revision=source.revision)
    return LibraryModel(
        agent, HubVocabulary(agent.tok), weights.window or agent.cfg.get("max_len", 512), _size(agent.model)
    )


def load_own_code(weights: Weights) -> LibraryModel:
    """A causal model whose checkpoint brings its own class."""
    if not weights.trust_remote_code:
        raise untrusted(f"the model {weights.source.location} runs code of its own")
    with reading(weights.source.location):
        model, vocabulary, window = load_parts(weights, "words")
    return LibraryModel(model, vocabulary, window, _size(model))


def _window(weights: Weights, encoder_config: Any) -> int:
    return weights.window or int(encoder_config.max_position_embeddings)


def _size(model: Any) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())
