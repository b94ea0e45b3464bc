"""What a policy has learned outside any weights: its examples, and the format that its replies are held to."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from etude.core.policy import Policy
from etude.core.words import fenced
from etude.files.writing import write_text
from etude.models.provider import ModelProvider
from etude.models.wire import response_format
from etude.models.wrappers import read_constraint

_FORMAT, _EXAMPLES = "response_format.json", "examples"
_RETRIEVAL = """import json
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer
rows = [json.loads(line) for line in open("{folder}/{rows}")]
vectors = load_file("{folder}/{vectors}")["vectors"]
question = "Your text"
vector = SentenceTransformer({encoder}).encode(question, normalize_embeddings=True)
nearest = (vectors @ vector).argsort()[-{nearest}:]
messages = [turn for at in nearest for turn in rows[at]["messages"]] + [{{"role": "user", "content": question}}]"""


def write(provider: ModelProvider, policy: Policy, folder: Path) -> Iterator[str]:
    """Yields the card's paragraphs on what it wrote."""
    if policy.examples:
        from etude.models import examples
        from etude.models.encoder import Encoder

        shutil.copytree(provider.learned.verified(policy.examples), folder / _EXAMPLES)
        model = Encoder.load(folder / _EXAMPLES).model
        own = Path(model.name).is_absolute()
        encoder = (
            ascii(Path(model.name).relative_to(folder).as_posix())
            if own
            else f"{model.name!a}, revision={model.revision!a}"
        )
        names = {"folder": _EXAMPLES, "rows": examples.ROWS, "vectors": examples.VECTORS, "nearest": examples.NEAREST}
        yield "## Examples"
        yield (
            f"**`{_EXAMPLES}/` holds your train rows.** The nearest ones go between the system message and each "
            "question. `etude serve` also embeds a question without the `prefix` and `suffix` in its `encoder.json`, "
            f"and keeps the examples within {examples.MOST_CHARACTERS:,} characters."
        )
        yield fenced(_RETRIEVAL.format(encoder=encoder, **names), "python")
    if policy.constraint:
        constraint = read_constraint(provider.learned.verified(policy.constraint))
        yield "## Constraint"
        if constraint.kind == "calls":
            yield "At the gate its calls were held to the tools' schemas. The evidence holds only so."
            return
        write_text(folder / _FORMAT, json.dumps(response_format(constraint), indent=2, ensure_ascii=False) + "\n")
        yield (
            "At the gate its decoding was held to the answers' form, and the evidence holds only so. `etude serve` "
            f"does that. With another server, send `{_FORMAT}` as each request's `response_format`."
            + " A label then comes in an object, which a model in process was not tested with."
            * bool(constraint.labels)
        )
