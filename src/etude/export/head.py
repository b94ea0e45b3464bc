"""A head as a model of sentence-transformers, whose last layer gives the labels' logits."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError
from etude.core.words import fenced, literal
from etude.export.check import Check
from etude.files.writing import saving, write_text
from etude.models.embedding import Embedder
from etude.models.encoder import question_of
from etude.models.head import Head
from etude.models.loading import Checkpoint

_LABELS = "labels.json"
_REPLIES = 200
_ROUNDING = 0.01
_USAGE = f"""import json
from sentence_transformers import SentenceTransformer
labels = json.load(open("{_LABELS}", encoding="utf-8"))
logits = SentenceTransformer(".").encode("Your text")
print({{}})"""
_ONE, _SEVERAL = "labels[logits.argmax()]", "[label for label, logit in zip(labels, logits) if logit > 0]"


def write(head: Head, folder: Path) -> None:
    import torch
    from sentence_transformers.base.modules import Dense, Normalize

    model = Embedder(Checkpoint(head.encoder.model.name, head.encoder.model.revision, device="cpu")).model
    if not isinstance(model[-1], Normalize):
        model.append(Normalize())
    weight, bias = torch.tensor(head.weight), torch.tensor(head.bias)
    model.append(Dense(weight.shape[1], len(bias), True, torch.nn.Identity(), weight, bias))
    with saving(folder):
        model.save(str(folder), create_model_card=False)
    write_text(folder / _LABELS, json.dumps(head.labels, indent=2, ensure_ascii=False) + "\n")


def check(head: Head, folder: Path, gated: Sequence[Transcript]) -> Check:
    """Raises unless the folder's logits are the policy's. The replies are compared with the gate's, if it has any."""
    from sentence_transformers import SentenceTransformer

    questions = [question_of(one.prompt) for one in gated[:_REPLIES]] or list(head.labels[:_REPLIES])
    model: Any = SentenceTransformer(str(folder), device="cpu")
    theirs = model.encode([head.encoder.text(question) for question in questions], show_progress_bar=False)
    ours = [head.logits(vector) for vector in head.encoder.embed(questions)]
    if any(abs(one - other).max() > _ROUNDING for one, other in zip(ours, theirs, strict=True)):
        raise EtudeError("nothing was exported, since the export failed its check: its logits are not the policy's")
    wanted = [one.reply for one in gated] or [head.answer(logits)[0] for logits in ours]
    same = sum(head.answer(logits)[0] == reply for logits, reply in zip(theirs, wanted, strict=False))
    return Check("gate" if gated else "policy", len(questions), same, "It was loaded with sentence-transformers.")


def usage(head: Head) -> list[str]:
    return _USAGE.format(_SEVERAL if head.several else _ONE).splitlines()


def paragraphs(head: Head) -> list[str]:
    chances = "A sigmoid of each logit is its label's chance" if head.several else "Their softmax is calibrated"
    cut = [
        f"{end} {literal(text)}"
        for end, text in (("start", head.encoder.prefix), ("end", head.encoder.suffix))
        if text.strip()
    ]
    bare = f" Leave out what all train prompts had: the {' and the '.join(cut)}." if cut else ""
    return [
        "## Running it",
        f"From this folder. It gives a logit for each label. {chances}.{bare}",
        fenced("\n".join(usage(head)), "python"),
    ]
