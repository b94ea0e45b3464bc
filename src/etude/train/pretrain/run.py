"""From logs to a model's folder: export, tokenize, train, measure, save."""

import gzip
import hashlib
import lzma
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from transformers import set_seed
from transformers.utils import logging

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import derive_seed, short_id
from etude.core.progress import Progress
from etude.files.cache import Stage, StageCache, folder_digests
from etude.files.writing import check_writable, copy_folder, saving
from etude.logs.documents import END, Markers
from etude.logs.export import export
from etude.logs.settings import ReadSettings, WriteSettings
from etude.logs.summary import Inspection
from etude.train.pretrain.model import documents, earlier_model, new_model, pack
from etude.train.pretrain.settings import SIZES, PretrainSettings
from etude.train.pretrain.steps import train

REPORT = "etude-pretrain.json"

_MOST_TOKENS = 2**16
_COUNTED_AT_ONCE = 2**24
_SAMPLES = 3
_SAMPLE_TOKENS = 64
_VERSION = "1"


@dataclass(frozen=True, slots=True)
class BitsPerByte:
    """All on the same text, the start of the held-out documents. Markers count neither as bits nor as bytes."""

    model: float
    unigram: float
    """The frequencies of the same tokens in the training text, with one added to each count."""
    gzip: float
    xz: float
    bytes: int


@dataclass(frozen=True, slots=True)
class Pretrained:
    id: str
    """A hash of the documents and the settings."""
    read: Inspection
    parameters: int
    vocabulary: int
    corpus_tokens: int
    steps: int
    tokens_seen: int
    bits_per_byte: BitsPerByte
    samples: Sequence[str]
    version: int = 1


_REPORT = TypeAdapter(Pretrained)


def pretrain(
    files: Sequence[Path],
    out: Path,
    reading: ReadSettings,
    writing: WriteSettings,
    settings: PretrainSettings,
    cache: StageCache,
    progress: Progress,
) -> Pretrained:
    """The same documents and settings resume an unfinished run, and return a finished one. Nothing is overwritten."""
    if settings.start and not (settings.start / "config.json").is_file():
        raise InputError(f"--from {settings.start} is no model's folder: it has no config.json")
    out = out.resolve()
    with TemporaryDirectory(prefix="etude-corpus-") as folder:
        corpus, markers = Path(folder), Markers.of(writing.scheme, writing.markers)
        with saving(corpus.parent):
            read = export(files, corpus, reading, writing, progress).read
            _hold_out_something(corpus)
        inputs = (
            _content(corpus / "train.jsonl"),
            _content(corpus / "dev.jsonl"),
            settings.start and folder_digests(settings.start),
        )
        hashed = settings.hashed("size steps minutes context batch_size learning_rate seed", "start checkpoint_seconds")
        stage = Stage("pretrain", _VERSION, inputs, (markers, hashed))
        run = short_id(stage)
        if out.exists() and (out.is_file() or any(out.iterdir())):
            return _finished(out, run)
        check_writable(out, "Name another --out")

        def produce(artifacts: Path, work: Path) -> None:
            report = _make(run, read, corpus, markers, settings, artifacts, work, progress)
            (artifacts / REPORT).write_bytes(_REPORT.dump_json(report, indent=2))

        artifacts = cache.run(stage, produce, lambda artifacts: artifacts).value
    with saving(out.parent):
        copy_folder(artifacts, out)
    shutil.rmtree(artifacts)
    return _finished(out, run)


def _make(
    run: str,
    read: Inspection,
    corpus: Path,
    markers: Markers,
    settings: PretrainSettings,
    artifacts: Path,
    work: Path,
    progress: Progress,
) -> Pretrained:
    logging.disable_progress_bar()
    set_seed(derive_seed(settings.seed, "pretrain"))
    size = SIZES[settings.size]
    if settings.start:
        model, tokenizer = earlier_model(settings.start, settings.context, markers)
    else:
        model, tokenizer = new_model(corpus / "train.jsonl", size, settings.context or size.context, markers)
    trained, held_out = (
        pack(documents(corpus / f"{name}.jsonl"), tokenizer, corpus / name) for name in ("train", "dev")
    )
    progress.note(f"{model.num_parameters():,} parameters, and {len(trained):,} tokens to learn from.")
    if tokenizer.convert_tokens_to_ids(markers.agent) not in trained:
        progress.warn(
            f"No document has {markers.agent}, so the model will not learn to chat. "
            "If the documents have other markers, name them with --scheme and --marker."
        )
    steps, seen = train(model, trained, settings, work, progress)
    quality = bits_per_byte(model, tokenizer, trained, held_out)
    model.config.use_cache = True
    with saving(artifacts):
        model.save_pretrained(artifacts)
        tokenizer.save_pretrained(artifacts)
    counts = model.num_parameters(), len(tokenizer), len(trained), steps, seen
    return Pretrained(run, read, *counts, quality, _samples(model, tokenizer))


@torch.inference_mode()
def bits_per_byte(model: Any, tokenizer: Any, trained: NDArray[np.uint32], held_out: NDArray[np.uint32]) -> BitsPerByte:
    ids = held_out[:_MOST_TOKENS].astype(np.int64)
    special = [id for id, token in tokenizer.added_tokens_decoder.items() if token.special]
    counted = ~np.isin(ids[1:], special)
    text = tokenizer.decode(ids[1:][counted].tolist(), clean_up_tokenization_spaces=False).encode()
    bits = _surprise(model.eval(), torch.tensor(ids, device=model.device))[counted].sum() / math.log(2)
    if not math.isfinite(bits):
        raise EtudeError("training diverged: the loss is not a number. Lower --learning-rate")
    counts = np.ones(len(tokenizer))
    for start in range(0, len(trained), _COUNTED_AT_ONCE):
        counts += np.bincount(trained[start : start + _COUNTED_AT_ONCE], minlength=len(counts))
    counts[special] = 0
    unigram = -np.log2(counts[ids[1:][counted]] / counts.sum()).sum()
    totals = bits, unigram, 8 * len(gzip.compress(text)), 8 * len(lzma.compress(text))
    model_bits, unigram_bits, gzip_bits, xz_bits = (float(total) / max(1, len(text)) for total in totals)
    return BitsPerByte(model_bits, unigram_bits, gzip_bits, xz_bits, len(text))


def _surprise(model: Any, ids: torch.Tensor) -> NDArray[np.float64]:
    """In nats, of every token but the first, each given those before it in its window."""
    context = model.config.max_position_embeddings
    losses = [
        torch.nn.functional.cross_entropy(model(seen[None]).logits[0].float(), wanted, reduction="none")
        for seen, wanted in zip(ids[:-1].split(context), ids[1:].split(context), strict=True)
    ]
    return torch.cat(losses).cpu().double().numpy()


@torch.inference_mode()
def _samples(model: Any, tokenizer: Any) -> list[str]:
    """The beginnings of new documents, markers and all."""
    end = tokenizer.convert_tokens_to_ids(END)
    start = torch.full((_SAMPLES, 1), end, device=model.device)
    length = min(_SAMPLE_TOKENS, model.config.max_position_embeddings - 1)
    options = {"do_sample": True, "temperature": 0.8, "top_k": 50, "eos_token_id": end, "use_cache": True}
    drawn = model.generate(start, attention_mask=torch.ones_like(start), max_new_tokens=length, **options)
    return [tokenizer.decode(ids).replace(END, "") for ids in drawn.tolist()]


def _hold_out_something(corpus: Path) -> None:
    """A few conversations can all hash to one split. Then the last one goes to the other."""
    train_file, dev_file = corpus / "train.jsonl", corpus / "dev.jsonl"
    if train_file.exists() and dev_file.exists():
        return
    lines = (train_file if train_file.exists() else dev_file).read_bytes().splitlines(keepends=True)
    if len(lines) < 2:
        raise InputError("pretraining needs at least two documents, since one is held out. Add more logs")
    train_file.write_bytes(b"".join(lines[:-1]))
    dev_file.write_bytes(lines[-1])


def _content(path: Path) -> str:
    """Of the documents alone, so that logs which were moved still resume their run."""
    content = hashlib.sha256()
    for document in documents(path):
        content.update(document.encode() + b"\xff")
    return content.hexdigest()


def _finished(out: Path, run: str) -> Pretrained:
    with suppress(OSError, ValidationError):
        if (report := _REPORT.validate_json((out / REPORT).read_bytes())).id == run:
            return report
    raise InputError(f"{out} exists, and is not this run's result. Name another --out; to train it further, add --from")
